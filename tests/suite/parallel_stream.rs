//! `stream`.

use std::cell::Cell;
use std::convert::Infallible;
use std::rc::Rc;

use marline::parallel::stream;
use marline::sync::{Event, WaitGroup};
use marline::task::{self, timeout};

use crate::common::{each_pool, panic_message, watchdog, with_pool};
use crate::support::{BRIEF, Counter, forever, throw, until};

fn discard<T>(_: T) -> Result<(), Infallible> {
    Ok(())
}

#[test]
fn at_most_the_limit_are_in_flight_and_neither_end_has_to_be_send() {
    each_pool(|_| {
        for limit in [1, 3, 16] {
            let (in_flight, sunk) = (Rc::new(Cell::new(0)), Rc::new(Cell::new(0)));
            let items = (0..).inspect(|_| assert!(in_flight.replace(in_flight.get() + 1) < limit));
            let sink = |n| {
                assert_eq!(n, sunk.replace(sunk.get() + 1));
                in_flight.set(in_flight.get() - 1);
                if n == 300 { Err("enough") } else { Ok(()) }
            };
            let item = |n: usize| {
                (0..n % 3).for_each(|_| task::yield_now());
                n
            };
            assert_eq!(stream(items, limit, item, sink), Err("enough"));
        }
    });
}

#[test]
fn as_many_as_the_limit_run_at_once() {
    each_pool(|_| {
        let everyone = WaitGroup::new(20);
        let meet = |_| {
            everyone.done();
            everyone.wait();
        };
        assert_eq!(stream(0..20, 20, meet, discard), Ok(()));
    });
}

#[test]
fn items_start_in_order() {
    with_pool(0, |_| {
        let started = Counter::new();
        let before = started.bump();
        assert_eq!(stream(1..100, 8, |n| assert_eq!(started.bump(), before + n), discard), Ok(()));
    });
}

#[test]
fn finished_results_go_to_the_sink_before_each_next() {
    with_pool(2, |scheduler| {
        let sunk = Cell::new(0);
        // Each `next` lasts until the item before it has finished, so the one before that is in the sink by then.
        let items = (0..20).inspect(|&n: &usize| {
            assert!(sunk.get() >= n.saturating_sub(1));
            until(|| scheduler.metrics().live <= u64::from(n > 0) as _);
        });
        assert_eq!(stream(items, 100, |n| n, |_| discard(sunk.replace(sunk.get() + 1))), Ok(()));
        assert_eq!(sunk.get(), 20);
    });
}

#[test]
fn a_panic_or_a_timeout_cancels_the_items_that_wait() {
    each_pool(|_| {
        let never = Event::manual();
        let item = |n| _ = (n > 0).then(|| never.wait());

        assert_eq!(panic_message(|| stream(0.., 8, item, |()| -> Result<(), ()> { throw("sink") })), "sink");
        assert_eq!(panic_message(|| stream((0..).inspect(|&n| assert!(n < 5, "next")), 8, item, discard)), "next");
        assert_eq!(panic_message(|| stream(0.., 8, |n| if n == 5 { throw("f") } else { item(n) }, discard)), "f");
        assert!(timeout(BRIEF, || stream(0.., 8, item, discard)).is_err());
    });
}

#[test]
fn an_item_that_exits_is_a_panic_and_no_hang() {
    each_pool(|_| {
        let message = panic_message(|| stream(0.., 4, |n| _ = (n == 9).then(|| task::exit()), discard));
        assert!(message.contains("its result is missing"), "{message}");
    });
}

#[test]
fn it_runs_under_isolate() {
    each_pool(|_| {
        let sum = Cell::new(0);
        assert_eq!(task::isolate(|| stream(0..100, 4, |n| n, |n| discard(sum.replace(sum.get() + n)))), Ok(()));
        assert_eq!(sum.get(), 4950);
    });
}

#[test]
fn a_limit_of_zero_is_named() {
    assert!(panic_message(|| stream(0..1, 0, drop, discard)).contains("limit of a stream is 0"));
}

#[test]
fn an_error_lets_the_items_that_have_started_finish() {
    each_pool(|_| {
        let (second_has_started, has_failed, ended) = (Event::manual(), Event::manual(), Counter::new());
        let item = |n| {
            if n == 0 {
                second_has_started.wait()
            } else {
                (second_has_started.signal(), has_failed.wait()).0
            }
            task::yield_now();
            ended.bump();
        };
        assert_eq!(stream(0.., 2, item, |()| (has_failed.signal(), Err(())).1), Err(()));
        assert_eq!(ended.get(), 2);
    });
}

/// Runs `test` as a main task, in a task, under `isolate` and on a plain thread.
fn from_everywhere(test: fn()) {
    each_pool(|_| {
        test();
        marline::spawn(test).join().unwrap();
        task::isolate(test);
        task::with_stack(4 << 20, test);
    });
    watchdog(test);
}

#[test]
fn a_result_reaches_the_sink_while_next_waits() {
    marline::task_local! { static SUNK: Cell<u32> = Cell::new(0); }
    from_everywhere(|| {
        let ((requests, source), caller) = (marline::channel::unbounded(), task::current());
        let mut requests = Some(requests).inspect(|it| it.send(0).unwrap());
        SUNK.with(|it| it.set(0));
        let ask_again = |n| {
            assert!(SUNK.with(|it| it.replace(n + 1)) == n && task::current() == caller);
            task::yield_now();
            discard(if n < 30 {
                requests.as_ref().map(|it| it.send(n + 1).unwrap())
            } else {
                requests.take().map(drop)
            })
        };
        assert_eq!(stream(source, 8, |n| n, ask_again), Ok(()));
        assert_eq!(SUNK.with(Cell::get), 31);
    });
}

#[test]
fn a_sink_that_fails_ends_a_next_that_waits() {
    from_everywhere(|| {
        let items = || [1].into_iter().chain(std::iter::from_fn(|| (forever(), None).1));
        assert_eq!(stream(items(), 8, |n| n, Err), Err(1));
        assert_eq!(panic_message(|| stream(items(), 8, |n| n, |_| -> Result<(), ()> { throw("sink") })), "sink");
        assert!(timeout(BRIEF, || stream(items(), 8, |n| n, |n| (forever(), discard(n)).1)).is_err());
        assert!(!task::is_cancelled());
    });
}
