use marline::scope;

fn main() {
    scope(|s| {
        s.spawn(move || {
            let local = 1;
            s.spawn(|| local + 1); // Wrong.
            s.spawn(move || local + 1);
        });
    });
}
