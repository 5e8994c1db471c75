//! What deep handlers, multi-handlers and generators compute.

use std::cell::{Cell, RefCell};

use marline::effect::{self, Emitter, Handler, Next, Step, perform, provide};

use super::{Ask, Give, Pause, effects, fail, to_end, until_next};
use crate::common::{in_child, message, panic_message};
use crate::support::{Counter, KIB, MIB, below, throw};

effects! {
    AskOutside -> u64;
    IsPrime(u64) -> bool;
}

fn countdown(from: u64) -> u64 {
    effect::scope(|s| {
        let body = s.start(|| {
            while let left @ 1.. = perform(Ask) {
                perform(Give(left - 1));
            }
            perform(Ask)
        });
        Handler::new()
            .on(|_, state, Ask, rest| Next::Resume(state, rest.reply(state)))
            .on(|_, _, Give(state), rest| Next::Resume(state, rest.reply(())))
            .run(from, body.stack_size(64 * KIB))
    })
}

#[test]
fn a_million_tail_resumptions_fit_on_the_smallest_stacks() {
    assert_eq!(countdown(5), 0);
    assert_eq!(effect::scope(|s| to_end(s.start(|| countdown(500_000)).stack_size(64 * KIB))), 0);
}

#[test]
fn an_iterator_sums_what_it_is_given() {
    for (last, expected) in [(5, 15), (100_000, 5_000_050_000)] {
        let mut sum = 0;
        provide(|Give(value)| sum += value, || (0..=last).for_each(|value| perform(Give(value))));
        assert_eq!(sum, expected);
    }
}

#[test]
fn a_generator_walks_a_tree() {
    fn walk(height: u64, out: &Emitter<u64>) {
        if height > 0 {
            walk(height - 1, out);
            out.emit(height);
            walk(height - 1, out);
        }
    }
    effect::scope(|s| {
        assert_eq!(s.generate(|out| walk(3, out)).collect::<Vec<_>>(), [1, 2, 1, 3, 1, 2, 1]);
        assert_eq!(s.generate(|out| walk(5, out)).sum::<u64>(), 57);
        assert_eq!(s.generate(|out| walk(16, out)).sum::<u64>(), 131_054);
    });
}

#[test]
fn nested_generators_keep_their_borrowed_items_apart() {
    let text = String::from("a b c");
    let (mut inner_items, words) = (Vec::new(), text.split(' '));
    let outer_items: Vec<&str> = effect::scope(|s| {
        s.generate(|outer| {
            let body = |inner: &Emitter<_>| words.for_each(|w| if w == "b" { inner.emit(w) } else { outer.emit(w) });
            effect::scope(|s| inner_items.extend(s.generate(body)));
        })
        .collect()
    });
    assert_eq!((outer_items, inner_items), (vec!["a", "c"], vec!["b"]));
}

#[test]
fn a_generator_ends_after_its_panic() {
    effect::scope(|s| {
        let mut items = s.generate(|out| {
            out.emit(1);
            fail("broken");
        });
        assert_eq!(items.next(), Some(1));
        assert_eq!(panic_message(|| items.next()), "broken");
        assert_eq!(items.next(), None);
    });
}

#[test]
fn an_early_answer_skips_the_rest_and_the_return_clause() {
    fn product(factors: &[u64]) -> u64 {
        match factors {
            [] => unreachable!("there is a zero"),
            [0, ..] => perform(Ask),
            [first, others @ ..] => first * product(others),
        }
    }
    let (factors, unwound) = ((0..1000).rev().collect::<Vec<_>>(), Counter::new());
    let total: u64 = effect::scope(|s| {
        let handler = Handler::returning(|(), _| Next::Answer(1)).on(|_, (), Ask, _| Next::Answer(0));
        let body = || {
            let _witness = unwound.bump_on_drop();
            product(&factors)
        };
        (0..5).map(|_| handler.run((), s.start(body))).sum()
    });
    assert_eq!((total, unwound.get()), (0, 5));
}

#[test]
fn the_sieve_nests_a_handler_for_each_prime() {
    type Nest = fn(u64, &mut dyn FnMut() -> u64) -> u64;
    fn sieve(from: u64, limit: u64, nest: Nest) -> u64 {
        let prime = (from..limit).find(|&number| perform(IsPrime(number)));
        prime.map_or(0, |prime| prime + nest(prime, &mut || sieve(prime + 1, limit, nest)))
    }
    let in_place: Nest = |prime, body| provide(|IsPrime(n)| n % prime != 0 && perform(IsPrime(n)), body);
    let deep: Nest = |prime, body| {
        effect::scope(|s| {
            Handler::new()
                .on(|_, (), IsPrime(n), rest| Next::Resume((), rest.reply(n % prime != 0 && perform(IsPrime(n)))))
                .run((), s.start(body).stack_size(64 * KIB))
        })
    };
    for (limit, sum) in [(10, 17), (1000, 76_127)] {
        for nest in [in_place, deep] {
            assert_eq!(provide(|IsPrime(_)| true, || sieve(2, limit, nest)), sum);
        }
    }
}

#[test]
fn a_deep_resumption_puts_the_handler_back_inside_the_clauses_own() {
    let reads = effect::scope(|s| {
        Handler::new()
            .on(|this, (), Ask, rest| Next::Answer(provide(|Ask| 42, || this.run((), rest.reply(40)))))
            .on(|_, (), AskOutside, rest| Next::Resume((), rest.reply(perform(Ask))))
            .run((), s.start(|| [perform(Ask), perform(Ask), perform(Ask), perform(AskOutside)]))
    });
    assert_eq!(reads, [40, 40, 40, 42]);
}

#[test]
fn a_clause_goes_on_after_a_resumption_that_is_not_in_tail_position() {
    let trace = effect::scope(|s| {
        Handler::returning(|depth, value| Next::Answer(format!("{value} at {depth}")))
            .on(|this, depth, Give(n), rest| Next::Answer(format!("{n}({})", this.run(depth + 1, rest.reply(())))))
            .run(0, s.start(|| (1..=3).map(|n| perform(Give(n))).count()))
    });
    assert_eq!(trace, "1(2(3(3 at 3)))");
}

#[test]
fn the_exception_clause_takes_the_bodys_panics_and_no_clauses() {
    effect::scope(|s| {
        let handler = Handler::returning(|(), ()| Next::Answer("returned".to_owned()))
            .on(|_, (), Ask, rest| Next::Resume((), rest.throw(Box::new("thrown in"))))
            .on(|_, (), Pause, _| throw("from the clause"))
            .on_panic(|(), payload| Next::Answer(message(payload)));
        assert_eq!(handler.run((), s.start(|| throw("from the body"))), "from the body");
        assert_eq!(handler.run((), s.start(|| _ = perform(Ask))), "thrown in");
        assert_eq!(handler.run((), s.start(|| assert_eq!(panic_message(|| perform(Ask)), "thrown in"))), "returned");
        assert_eq!(panic_message(|| handler.run((), s.start(|| perform(Pause)))), "from the clause");
    });
}

#[test]
fn a_second_clause_for_one_effect_is_refused() {
    let once = || Handler::new().on(|_, (), Ask, _| Next::Answer(0));
    let text = panic_message(|| once().on(|_, (), Ask, _| Next::Answer(1)));
    assert!(text.contains("two clauses") && text.contains("Ask"), "{text}");
}

#[test]
fn a_multi_handler_steps_from_left_to_right_and_then_decides() {
    let log = RefCell::new(String::new());
    effect::scope(|s| {
        let log = &log;
        let player = |name| {
            s.start(move || {
                loop {
                    log.borrow_mut().push(name);
                    perform(Pause);
                }
            })
        };
        effect::multi(2, vec![player('a'), player('b'), player('c')], |rounds, outcomes: Vec<Step<Pause, ()>>| {
            log.borrow_mut().push('|');
            let resume = |step| if let Step::Performed(Pause, rest) = step { Some(rest.reply(())) } else { None };
            match rounds {
                0 => Next::Answer(()),
                _ => Next::Resume(rounds - 1, outcomes.into_iter().filter_map(resume).skip(1).collect()),
            }
        })
    });
    assert_eq!(*log.borrow(), "abc|bc|c|");
}

#[test]
fn a_multi_handler_holds_one_side_still_and_unwinds_the_producer() {
    let (unwound, made) = (Counter::new(), Cell::new(0));
    let taken = effect::scope(|s| {
        let producer = s.start(|| {
            let _guard = unwound.bump_on_drop();
            (1..u64::MAX).for_each(|number| perform(Give(made.replace(number) + 1)))
        });
        let consumer = s.start(|| [perform(Ask), perform(Ask)]).stack_size(64 * KIB);
        let taken = effect::multi((), (producer, consumer), |(), outcomes| match outcomes {
            (Step::Performed(Give(n), giver), Step::Performed(Ask, taker)) => {
                let taker = if n % 10_000 == 0 { taker.reply(n) } else { taker.reperform(Ask) };
                Next::Resume((), (giver.reply(()), taker))
            }
            (_, Step::Done(taken)) => Next::Answer(taken),
            (Step::Done(()), _) => unreachable!("the producer is endless"),
        });
        assert_eq!(unwound.get(), 1);
        taken
    });
    assert_eq!((taken, made.get()), ([10_000, 20_000], 20_001));
}

#[test]
fn an_operation_can_be_performed_again_as_another() {
    effect::scope(|s| {
        let (Ask, rest) = until_next(s.start(|| perform(Ask) + 1));
        assert_eq!(provide(|AskOutside| 6, || to_end(rest.reperform(AskOutside))), 7);
    });
}

#[test]
fn each_computation_has_the_stack_that_it_asked_for() {
    effect::scope(|s| {
        assert_eq!(to_end(s.start(|| below(4 * MIB, || 1)).stack_size(4 * MIB)), 1);
        assert_eq!(s.generate(|out| below(2 * MIB, || out.emit(2))).stack_size(2 * MIB).next(), Some(2));
        let (Ask, rest) = until_next(s.start(|| perform(Ask)));
        assert!(panic_message(|| rest.reply(0).stack_size(MIB)).contains("started"));
        assert!(panic_message(|| s.start(|| ()).stack_size(usize::MAX)).contains("1 GiB"));
    });
}

#[test]
fn an_overflow_in_a_computation_aborts_with_its_size() {
    in_child(|| effect::scope(|s| to_end(s.start(|| below(MIB, || ())).stack_size(64 * KIB))))
        .assert_aborted_with(&["overflowed its stack of 65536 bytes"]);
}
