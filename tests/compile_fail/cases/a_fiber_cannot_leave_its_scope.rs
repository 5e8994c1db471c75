use marline::fiber;

fn main() {
    let mut kept = None::<fiber::Fiber<'_>>;
    fiber::scope(|s| {
        let fiber = s.spawn(|| ());
        kept = Some(fiber); // Wrong.
    });
}
