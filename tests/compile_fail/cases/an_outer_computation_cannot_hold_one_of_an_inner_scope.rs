use marline::effect;

fn main() {
    effect::scope(|outer| {
        effect::scope(|inner| {
            let (short, long) = (inner.start(|| ()), outer.start(|| ()));
            drop(outer.start(move || drop(short))); // Wrong.
            drop(inner.start(move || drop(long)));
        })
    });
}
