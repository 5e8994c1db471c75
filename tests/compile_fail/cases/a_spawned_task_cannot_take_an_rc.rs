use std::rc::Rc;

use marline::spawn;

fn main() {
    let shared = Rc::new(1);
    spawn(move || *shared); // Wrong.
}
