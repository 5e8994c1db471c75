use marline::effect;

fn twice(rest: effect::Continuation<'_, u8, ()>) {
    drop(rest.reply(1));
    drop(rest.reply(2)); // Wrong.
}

fn main() {}
