use std::rc::Rc;

use marline::spawn;

fn main() {
    spawn(|| *Rc::new(1));
    spawn(|| Rc::new(1)); // Wrong.
}
