use marline::effect;

fn main() {
    effect::scope(|s| {
        drop(s.generate(|out| {
            let local = String::new();
            out.emit(local.as_str()); // Wrong.
            out.emit(<&str>::default());
        }))
    });
}
