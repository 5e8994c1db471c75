use std::rc::Rc;

use marline::join;

fn main() {
    join(|| (), || *Rc::new(1));
    join(|| (), || Rc::new(1)); // Wrong.
}
