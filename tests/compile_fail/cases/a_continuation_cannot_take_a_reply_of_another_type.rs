use marline::effect;

fn widen<'s>(rest: effect::Continuation<'s, fn(&u8), ()>) {
    let _: effect::Continuation<'s, fn(&'static u8), ()> = rest; // Wrong.
}

fn main() {}
