use marline::{scope, task};

fn main() {
    scope(|s| {
        let local = 1;
        task::Builder::new().spawn_scoped(s, || local + 1); // Wrong.
        task::Builder::new().spawn_scoped(s, move || local + 1);
    });
}
