use marline::fiber;

fn main() {
    fiber::scope(|outer| {
        fiber::scope(|inner| {
            let (short, long) = (inner.root(), outer.root());
            outer.spawn(move || short.switch_to()); // Wrong.
            inner.spawn(move || long.switch_to());
        })
    });
}
