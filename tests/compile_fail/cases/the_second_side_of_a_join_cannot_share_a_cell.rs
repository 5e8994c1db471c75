use std::cell::Cell;

use marline::join;

fn main() {
    let cell = Cell::new(1);
    join(|| (), || cell.set(2)); // Wrong.
}
