use marline::{scope, spawn};

fn main() {
    scope(|s| {
        let use_it = move || drop(s.spawn(|| ()));
        spawn(use_it); // Wrong.
    });
}
