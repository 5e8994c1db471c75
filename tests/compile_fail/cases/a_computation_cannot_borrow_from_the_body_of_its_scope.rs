use marline::effect;

fn main() {
    effect::scope(|s| {
        let local = 1;
        drop(s.start(|| local + 1)); // Wrong.
        drop(s.start(move || local + 1));
    });
}
