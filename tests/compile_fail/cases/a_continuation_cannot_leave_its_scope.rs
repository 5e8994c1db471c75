use marline::effect;

fn main() {
    struct Ask;
    impl effect::Effect for Ask {
        type Reply = u8;
    }
    let mut kept = None::<effect::Continuation<'_, u8, u8>>;
    effect::scope(|s| {
        let effect::Step::Performed(Ask, rest) = s.start(|| effect::perform(Ask)).step() else { return };
        kept = Some(rest); // Wrong.
    });
}
