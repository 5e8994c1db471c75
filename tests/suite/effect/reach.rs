//! Which handler an operation reaches, and where it reaches none.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use marline::effect::{self, Step, perform, provide};
use marline::{fiber, task};

use super::{Ask, Give, Pause, fail, past_pause, to_end, until_next};
use crate::common::{panic_message, with_pool};
use crate::support::{KIB, OnDrop, throw};

#[track_caller]
fn assert_unhandled() {
    let text = panic_message(|| perform(Ask));
    assert!(text.contains("no handler") && text.contains("effect::Ask"), "{text}");
}

#[test]
fn an_unhandled_operation_is_a_panic_that_names_its_type() {
    assert_unhandled();
    provide(|Pause| (), assert_unhandled);
    effect::scope(|s| to_end(s.start(assert_unhandled)));
    assert_eq!(provide(|Ask| 1, || perform(Ask)), 1);
    assert_unhandled();
}

#[test]
fn a_clause_sees_only_the_handlers_outside_its_own() {
    let inner = || provide(|Ask| perform(Ask) + 10, || [perform(Ask), perform(Ask)]);
    assert_eq!(provide(|Ask| 1, inner), [11, 11]);
    provide(|Pause| assert_unhandled(), || provide(|Ask| 1, || perform(Pause)));
}

#[test]
fn a_clause_that_panics_stays_installed() {
    let mut calls = 0;
    let clause = |Ask| {
        calls += 1;
        if calls == 1 { throw("first") } else { calls }
    };
    provide(clause, || assert_eq!((panic_message(|| perform(Ask)).as_str(), perform(Ask)), ("first", 2)));
}

#[test]
fn a_clause_that_answers_in_place_can_be_suspended_from_outside() {
    effect::scope(|s| {
        let inner = || effect::scope(|s| to_end(s.start(|| perform(Ask) + perform(Ask))));
        let clause = |Ask| {
            perform(Pause);
            4
        };
        let outer = s.start(move || provide(clause, inner));
        assert_eq!(to_end(past_pause(past_pause(outer))), 8);
    });
}

#[test]
fn a_continuation_takes_on_the_handlers_of_whoever_resumes_it() {
    effect::scope(|s| {
        let ask_and_pause = || {
            let answer = perform(Ask);
            perform(Pause);
            answer
        };
        let body = s.start(move || provide(|Give(_)| (), || task::shield(|| [ask_and_pause(), ask_and_pause()])));
        let body = provide(|Ask| 1, || past_pause(body));
        let body = provide(|Ask| 2, || past_pause(body));
        assert_eq!(to_end(body), [1, 2]);
    });
}

#[test]
fn a_shallow_handler_is_gone_after_its_step() {
    effect::scope(|s| {
        let (Ask, rest) = until_next(s.start(|| {
            let answer = perform(Ask);
            assert_unhandled();
            answer
        }));
        assert_eq!(to_end(rest.reply(3)), 3);
    });
}

#[test]
fn an_operation_passes_many_steps_and_resumes_none_of_them() {
    fn nest(depth: u32, returned: &Cell<u32>) -> u64 {
        if depth == 0 {
            return perform(Ask) + perform(Ask);
        }
        let value = effect::scope(|s| to_end(s.start(|| nest(depth - 1, returned)).stack_size(64 * KIB)));
        returned.set(returned.get() + 1);
        value
    }
    let returned = Cell::new(0);
    effect::scope(|s| {
        let (Ask, rest) = until_next(s.start(|| nest(500, &returned)));
        let (Ask, rest) = until_next(rest.reply(40));
        assert_eq!(returned.get(), 0);
        assert_eq!((to_end(rest.reply(2)), returned.get()), (42, 500));
    });
}

#[test]
fn tasks_join_sides_fibers_and_isolate_are_barriers() {
    for workers in [0, 1] {
        with_pool(workers, |_| {
            let behind_barriers = || {
                marline::scope(|s| drop(s.spawn(assert_unhandled)));
                marline::join(assert_unhandled, assert_unhandled);
                task::isolate(assert_unhandled);
                task::isolate(|| assert_eq!(provide(|Ask| 2, || perform(Ask)), 2));
                fiber::scope(|s| s.spawn(assert_unhandled).switch_to());
                let in_timeout = task::timeout(Duration::MAX, || fiber::scope(|_| marline::scope(|_| perform(Ask))));
                in_timeout.unwrap()
            };
            assert_eq!(provide(|Ask| 1, behind_barriers), 1);
            effect::scope(|s| assert_eq!(to_end(until_next::<Ask, _>(s.start(behind_barriers)).1.reply(1)), 1));
        });
    }
}

#[test]
fn an_emitter_does_not_pass_a_barrier() {
    let emitted = effect::scope(|s| {
        s.generate(|out| out.emit(panic_message(|| task::isolate(|| out.emit(String::new()))))).next()
    });
    assert!(emitted.unwrap().contains("cannot reach its generator"));
}

#[test]
fn an_unwinding_stack_is_never_captured() {
    let refusals = RefCell::new(Vec::new());
    let refused = || refusals.borrow_mut().push(panic_message(|| perform(Pause)));
    let destructor = || {
        refused();
        task::timeout(Duration::MAX, refused).unwrap();
        effect::scope(|s| {
            // A computation inside the destructor is not unwinding, and can be suspended up to its own step.
            let pausing = s.start(|| {
                perform(Pause);
                1
            });
            assert_eq!(to_end(past_pause(pausing)), 1);
            assert!(matches!(s.start(refused).step::<Ask>(), Step::Done(())));
            assert!(matches!(s.start(|| perform(Give(0))).step::<Ask>(), Step::Done(())));
        });
    };
    let unwind = || {
        let _guard = OnDrop::new(destructor);
        fail("first");
    };
    let body = || provide(|Give(_)| refused(), unwind);
    assert_eq!(panic_message(|| effect::scope(|s| to_end::<()>(s.start(body)))), "first");
    let refusals = refusals.into_inner();
    assert_eq!(refusals.len(), 4);
    assert!(
        refusals.iter().all(|text| text.contains("Pause` cannot suspend a stack that is unwinding")),
        "{refusals:?}"
    );
}
