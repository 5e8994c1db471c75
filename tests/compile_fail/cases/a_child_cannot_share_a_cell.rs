use std::cell::Cell;

use marline::scope;

fn main() {
    let cell = Cell::new(1);
    scope(|s| {
        s.spawn(|| cell.set(2)); // Wrong.
    });
}
