use marline::fiber;

fn main() {
    fiber::scope(|s| {
        let local = 1;
        s.spawn(|| assert_eq!(local, 1)); // Wrong.
        s.spawn(move || assert_eq!(local, 1));
    });
}
