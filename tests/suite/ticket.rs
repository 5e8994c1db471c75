//! `TicketQueue` and `Ticket`.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use marline::sync::{Mutex, TicketQueue};

use crate::common::{Rng, each_pool, watchdog};
use crate::support::*;

#[test]
fn a_thousand_tasks_compute_in_parallel_and_emit_in_ticket_order() {
    each_pool(|scheduler| {
        let (queue, emitted) = (TicketQueue::new(), &Mutex::new(Vec::new()));
        let mut rng = Rng::new(scheduler.workers() as u64);
        let mut tickets: Vec<_> = (0..1000).map(|n| (n, queue.take())).collect();
        rng.shuffle(&mut tickets);
        marline::scope(|s| {
            for (n, ticket) in tickets {
                let work = Duration::from_micros(rng.below(30) as u64);
                s.spawn(move || {
                    spin_for(work);
                    ticket.wait();
                    emitted.lock().push(n);
                    ticket.done();
                });
            }
        });
        assert!(emitted.lock().iter().copied().eq(0..1000));
    });
}

#[test]
fn a_ticket_finished_early_dropped_or_lost_to_a_panic_neither_blocks_nor_reorders_the_rest() {
    each_pool(|scheduler| {
        let (queue, emitted) = (TicketQueue::new(), &Mutex::new(Vec::new()));
        let mut tickets: Vec<_> = (0..400).map(|n| (n, queue.take())).collect();
        Rng::new(scheduler.workers() as u64).shuffle(&mut tickets);
        let panicked = marline::scope(|s| {
            let spawn_one = |(n, ticket): (usize, marline::sync::Ticket)| {
                s.spawn(move || match n % 4 {
                    0 => ticket.done(),
                    1 => drop(ticket),
                    2 => throw("holder"),
                    _ => {
                        ticket.wait();
                        emitted.lock().push(n);
                    }
                })
            };
            let tasks: Vec<_> = tickets.into_iter().map(spawn_one).collect();
            tasks.into_iter().filter_map(|task| task.join().err()).count()
        });
        assert_eq!(panicked, 100);
        assert!(emitted.lock().iter().copied().eq((3..400).step_by(4)));
    });
}

#[test]
fn a_ticket_done_ahead_of_its_turn_does_not_let_the_next_overtake() {
    each_pool(|scheduler| {
        let queue = TicketQueue::new();
        let [first, second, third] = [(); 3].map(|()| queue.take());
        let last = marline::spawn(move || third.wait());
        until_parked(scheduler, 1);
        second.done();
        // This only gives a fault the time to show.
        marline::sleep(BRIEF);
        assert!(!last.is_finished());
        first.done();
        last.join().unwrap();
    });
}

#[test]
fn calls_run_in_order_and_hold_no_stack_until_their_turn() {
    each_pool(|scheduler| {
        let (queue, emitted) = (TicketQueue::new(), Arc::new(Mutex::new(Vec::new())));
        let first = queue.take();
        for n in 0..1000 {
            let emitted = Arc::clone(&emitted);
            queue.take().on_call(move || {
                marline::yield_now();
                emitted.lock().push(n);
            });
        }
        // This only gives a fault the time to show.
        marline::sleep(BRIEF);
        let (stacks, early) = (scheduler.metrics().stacks, emitted.lock().len());
        first.done();
        queue.take().wait();
        assert!(early == 0 && stacks <= scheduler.workers() + 4, "{early} ran early, on {stacks} stacks");
        assert!(emitted.lock().iter().copied().eq(0..1000));
    });
}

#[test]
fn a_call_that_panics_passes_the_turn_on() {
    each_pool(|_| {
        let (queue, ran) = (TicketQueue::new(), Arc::new(Flag::default()));
        let seen = Arc::clone(&ran);
        queue.take().on_call(|| throw("call"));
        queue.take().on_call(move || seen.set());
        queue.take().wait();
        assert!(ran.is_set());
    });
}

#[test]
fn tickets_outlive_their_queue_and_order_plain_threads() {
    let (queue, emitted) = (TicketQueue::new(), &Mutex::new(Vec::new()));
    let tickets: Vec<_> = (0..8).map(|n| (n, queue.take())).collect();
    drop(queue);
    watchdog(|| {
        thread::scope(|s| {
            for (n, ticket) in tickets.into_iter().rev() {
                s.spawn(move || {
                    ticket.wait();
                    ticket.wait();
                    emitted.lock().push(n);
                });
            }
        })
    });
    assert!(emitted.lock().iter().copied().eq(0..8));
}

#[test]
fn a_long_run_of_tickets_done_early_is_passed_without_recursion() {
    watchdog(|| {
        let queue = TicketQueue::new();
        let first = queue.take();
        (0..200_000).for_each(|_| queue.take().done());
        let last = queue.take();
        first.done();
        last.wait();
    });
}

#[test]
fn tickets_that_are_done_early_in_any_order_are_skipped() {
    for order in [[1, 2, 3], [1, 3, 2], [2, 1, 3], [2, 3, 1], [3, 1, 2], [3, 2, 1]] {
        let queue = TicketQueue::new();
        let mut tickets = [(); 6].map(|()| Some(queue.take()));
        order.into_iter().for_each(|number| tickets[number] = None);
        assert_eq!(format!("{queue:?}"), "TicketQueue { outstanding: 3 }");
        let [first, .., next, last] = tickets;
        let (next, last) = (next.unwrap(), last.unwrap());
        assert!(!next.try_wait());
        drop(first);
        assert!(next.try_wait() && !last.try_wait());
    }
}
