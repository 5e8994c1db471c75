use marline::scope;

fn main() {
    let mut total = 0;
    scope(|s| {
        s.spawn(|| total += 1);
        s.spawn(|| total += 1); // Wrong.
    });
}
