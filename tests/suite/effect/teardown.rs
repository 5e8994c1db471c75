//! The end of a computation that never returns.

use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;
use std::{mem, thread};

use marline::effect::{self, Computation, Continuation, perform, provide};
use marline::task;

use super::{Ask, Give, Pause, effects, fail, past_pause, to_end, until_next};
use crate::common::{panic_message, watchdog};
use crate::support::{BRIEF, Counter, Flag, OnDrop, forever, throw};

effects! {
    Swap(Rc<()>) -> Rc<()>;
}

#[test]
fn a_dropped_or_forgotten_continuation_is_unwound_once_from_the_inside() {
    for forget in [false, true] {
        let log = RefCell::new(Vec::new());
        let note = |name| {
            OnDrop::new({
                let log = &log;
                move || log.borrow_mut().push(name)
            })
        };
        effect::scope(|s| {
            let inner = || {
                let _caller = note("inner caller");
                let _callee = note("inner callee");
                perform(Ask);
                let _never = note("never");
            };
            let (Ask, rest) = until_next(s.start(move || {
                let _outer = note("outer");
                to_end(s.start(inner))
            }));
            if forget {
                mem::forget(rest)
            } else {
                drop(rest)
            }
            assert_eq!(log.borrow().is_empty(), forget);
        });
        assert_eq!(*log.borrow(), ["inner callee", "inner caller", "outer"]);
    }
}

#[test]
fn bodies_operations_replies_and_results_are_dropped_once() {
    let shared = Rc::new(());
    effect::scope(|s| {
        let start = || {
            s.start({
                let own = Rc::clone(&shared);
                move || perform(Swap(own))
            })
        };
        drop(start());
        drop(start().step::<Swap>());
        let ends: [fn(Computation<'_, Rc<()>>); 2] = [|it| drop(it), |it| drop(to_end(it))];
        for end in ends {
            let (Swap(own), rest) = until_next(start());
            end(rest.reply(own));
            let (Swap(own), rest) = until_next(start());
            provide(|Swap(own)| own, || end(rest.reperform(Swap(own))));
        }
        assert_eq!(Rc::strong_count(&shared), 1);
        mem::forget(start());
        let (Swap(own), rest) = until_next(start());
        mem::forget(rest.reply(own));
        drop(past_pause(s.start(|| {
            drop(panic::catch_unwind(|| perform(Pause)));
            Rc::clone(&shared)
        })));
    });
    assert_eq!(Rc::strong_count(&shared), 1);
}

#[test]
fn a_teardown_that_is_caught_is_thrown_again() {
    let caught = Cell::new(0);
    let resist = |f: &dyn Fn()| caught.set(caught.get() + u32::from(panic::catch_unwind(AssertUnwindSafe(f)).is_err()));
    let body = || {
        resist(&|| task::shield(|| perform(Pause)));
        resist(&|| perform(Pause));
        resist(&|| _ = perform(Ask));
        resist(&forever);
    };
    // The outer step would take the `Ask`, and with it a stack that has to end now.
    watchdog(|| {
        let outcome = effect::scope(|s| {
            matches!(s.start(|| drop(past_pause(s.start(body)))).step::<Ask>(), effect::Step::Done(()))
        });
        assert!(outcome);
    });
    assert_eq!(caught.get(), 4);
}

#[test]
fn a_generator_that_catches_its_teardown_cannot_emit() {
    let caught = Counter::new();
    effect::scope(|s| {
        let mut items = s.generate(|out| {
            for item in 0..3 {
                panic::catch_unwind(AssertUnwindSafe(|| out.emit(item))).unwrap_or_else(|_| _ = caught.bump());
            }
        });
        assert_eq!(items.next(), Some(0));
    });
    assert_eq!(caught.get(), 3);
}

#[test]
fn destructors_reach_the_providers_around_the_drop() {
    let mut given = Vec::new();
    effect::scope(|s| {
        let rest = past_pause(s.start(|| {
            let _gives = OnDrop::new(|| perform(Give(7)));
            perform(Pause);
        }));
        provide(|Give(value)| given.push(value), || drop(rest));
    });
    assert_eq!(given, [7]);
}

#[test]
fn a_continuation_forgotten_inside_a_thread_scope_is_waited_for() {
    let ended = Flag::default();
    effect::scope(|s| {
        mem::forget(past_pause(s.start(|| {
            thread::scope(|threads| {
                threads.spawn(|| {
                    // The sleep stands for slow work, which must be waited for.
                    thread::sleep(BRIEF);
                    ended.set();
                });
                perform(Pause)
            })
        })));
    });
    assert!(ended.is_set());
}

#[test]
fn forgotten_computations_may_hold_each_others_handles() {
    type Slot<'s> = Rc<Cell<Option<Continuation<'s, u64, u64>>>>;
    let dropped = Counter::new();
    effect::scope(|s| {
        let dropped = &dropped;
        let slots: [Slot; 2] = Default::default();
        for (own, other) in [(0, 1), (1, 0)] {
            let other = Rc::clone(&slots[other]);
            let reply_to_other = OnDrop::new(move || drop(other.take().map(|rest| rest.reply(1))));
            let body = move || {
                let _witness = dropped.bump_on_drop();
                let _reply_to_other = reply_to_other;
                perform(Ask)
            };
            slots[own].set(Some(until_next::<Ask, _>(s.start(body)).1));
        }
    });
    assert_eq!(dropped.get(), 2);
}

#[test]
fn a_step_after_the_scope_has_unwound_the_computation_is_a_panic() {
    let text = RefCell::new(String::new());
    effect::scope(|s| {
        let (older, text) = (past_pause(s.start(|| perform(Pause))), &text);
        let step_older = OnDrop::new(move || _ = text.replace(panic_message(|| to_end(older))));
        mem::forget(past_pause(s.start(move || {
            let _step_older = step_older;
            perform(Pause);
        })));
    });
    assert!(text.borrow().contains("after its scope had unwound it"));
}

#[test]
fn a_panic_during_a_teardown_comes_out_of_the_drop_or_the_scope() {
    let unwound = Counter::new();
    let spiteful = || {
        let _guard = unwound.bump_on_drop();
        drop(panic::catch_unwind(|| perform(Pause)));
        throw("instead")
    };
    effect::scope(|s| assert_eq!(panic_message(|| drop::<Computation<()>>(past_pause(s.start(spiteful)))), "instead"));
    let forget_two = || effect::scope(|s| (0..2).for_each(|_| mem::forget(past_pause(s.start(spiteful)))));
    assert_eq!(panic_message(forget_two), "instead");
    let drop_in_a_panic = || {
        effect::scope(|s| {
            let _suspended = past_pause(s.start(spiteful));
            fail("first");
        })
    };
    assert_eq!(panic_message::<()>(drop_in_a_panic), "first");
    assert_eq!(unwound.get(), 4);
}
