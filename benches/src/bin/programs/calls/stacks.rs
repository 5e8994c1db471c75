//! Generators, effects, fibers and new stacks. corosensei reuses one stack wherever its user could.

use std::cell::Cell;
use std::hint::black_box;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use marline::effect::{self, Effect, Handler, Next, perform};
use marline::{fiber, task};

struct Echo(u64);

impl Effect for Echo {
    type Reply = u64;
}

tokio::task_local!(static CLAUSE: fn(u64) -> u64);

/// Starts a coroutine on the spare stack, and takes one item. Then it lets the coroutine finish, or unwinds it.
fn one_item(spare: &mut Option<DefaultStack>, item: u64, finishes: bool) -> bool {
    let mut coroutine =
        Coroutine::with_stack(spare.take().unwrap(), move |out: &Yielder<(), u64>, ()| out.suspend(item));
    let is_right = coroutine.resume(()) == CoroutineResult::Yield(item);
    if finishes {
        coroutine.resume(());
    } else {
        coroutine.force_unwind();
    }
    *spare = Some(coroutine.into_stack());
    is_right
}

const SWITCH: (&str, super::Peer) = plain!("corosensei", [
    let mut counter = Coroutine::<(), u64, ()>::new(|out, ()| (0..u64::MAX).for_each(|i| out.suspend(i)))
] i => counter.resume(()) == CoroutineResult::Yield(i));

const START: (&str, super::Peer) =
    plain!("corosensei", [let mut spare = Some(DefaultStack::default())] i => one_item(&mut spare, i, true));

pub const ROWS: &[super::Row] = &[
    row!("generator, each item", STACKFUL;
        |n| effect::scope(|s| {
            let mut items = s.generate(|out| (0..u64::MAX).for_each(|i| out.emit(i)));
            timed!(n, i => items.next() == Some(i))
        });
        SWITCH),
    row!("generator, start and end", STACKFUL;
        |n| effect::scope(|s| timed!(n, i => s.generate(move |out| out.emit(i)).eq([i])));
        START),
    row!("generator, in a new scope", STACKFUL;
        calls!([] i => effect::scope(|s| s.generate(|out| out.emit(i)).eq([i])));
        START),
    row!("generator, dropped early", STACKFUL;
        |n| effect::scope(|s| timed!(n, i => s.generate(move |out| out.emit(i)).next() == Some(i)));
        plain!("corosensei", [let mut spare = Some(DefaultStack::default())] i => one_item(&mut spare, i, false))),
    row!("Handler, each effect", STACKFUL;
        |n| effect::scope(|s| {
            let handler = Handler::new().on(|_, (), Echo(i), rest| Next::Resume((), rest.reply(i)));
            handler.run((), s.start(move || timed!(n, i => perform(Echo(i)) == i)))
        });
        SWITCH),
    row!("provide and perform", STACKFUL;
        calls!([] i => effect::provide(|Echo(i)| i, || perform(Echo(i))) == i);
        plain!("tokio", [] i => CLAUSE.sync_scope(|i| i, || black_box(&CLAUSE).get()(i)) == i)),
    row!("fiber, there and back", STACKFUL;
        |n| {
            let count = &Cell::new(0);
            fiber::scope(|s| {
                let counter = s.spawn(move || loop { count.set(count.get() + 1); s.root().switch_to() });
                timed!(n, i => { counter.switch_to(); count.get() == i + 1 })
            })
        };
        SWITCH),
    row!("fiber, in a new scope", STACKFUL;
        calls!([let seen = Cell::new(None)] i =>
            { fiber::scope(|s| s.spawn(|| seen.set(Some(i))).switch_to()); seen.get() == Some(i) });
        START),
    row!("with_stack, with room", LEVEL;
        calls!([] i => task::with_stack(32 << 10, || i) == i);
        plain!("stacker", [] i => stacker::maybe_grow(32 << 10, 1 << 20, || i) == i)),
    row!("with_stack, growing", LEVEL;
        calls!([] i => task::with_stack(16 << 20, || i) == i);
        plain!("stacker", [] i => stacker::maybe_grow(16 << 20, 32 << 20, || i) == i)),
];
