use std::rc::Rc;

use marline::scope;
use marline::sync::Mutex;

fn main() {
    let shared = Mutex::new(Rc::new(1));
    scope(|s| {
        s.spawn(|| drop(shared.lock())); // Wrong.
    });
}
