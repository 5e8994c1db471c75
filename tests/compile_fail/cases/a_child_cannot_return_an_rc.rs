use std::rc::Rc;

use marline::scope;

fn main() {
    scope(|s| {
        s.spawn(|| *Rc::new(1));
        s.spawn(|| Rc::new(1)); // Wrong.
    });
}
