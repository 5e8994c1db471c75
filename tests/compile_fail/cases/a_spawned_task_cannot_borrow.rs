use marline::spawn;

fn main() {
    let local = 1;
    spawn(|| local + 1); // Wrong.
    spawn(move || local + 1);
}
