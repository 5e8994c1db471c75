use marline::{scope, task};

fn main() {
    let mut kept = None;
    scope(|s| {
        let child = s.spawn(|| 1);
        kept = Some(child); // Wrong.
    });
    kept = None::<task::ScopedJoinHandle<'_, i32>>;
}
