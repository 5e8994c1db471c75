use marline::effect;

fn copy(rest: effect::Continuation<'_, u8, ()>) {
    drop(rest.clone()); // Wrong.
}

fn main() {}
