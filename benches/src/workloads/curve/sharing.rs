//! Shapes whose tasks meet at a lock, a barrier, a semaphore or a queue of tickets.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use marline::sync::{Semaphore, TicketQueue};

use super::{MICROSECOND, job, on_a_task_each, on_marline, on_threads, on_tokio, require, work};
use crate::{Bench, pools};

/// The libraries' locks have the same methods, so each shape is written once.
macro_rules! locks {
    ($mutex:ident, $rwlock:ident, $($module:ident)::+, $on:ident) => {
        /// The items' numbers come from under the lock, so a lost update changes the answer.
        pub fn $mutex(bench: Bench) {
            let numbers = $($module)::+::Mutex::new((0..bench.n).cycle());
            $on(bench, |ids: Range<u64>| {
                for _ in ids {
                    let id = numbers.lock().next().unwrap();
                    job(id);
                }
            });
        }

        pub fn $rwlock(bench: Bench) {
            let setting = $($module)::+::RwLock::new(bench.n);
            $on(bench, |ids: Range<u64>| {
                for id in ids {
                    require(id < *setting.read());
                    job(id);
                }
            });
        }
    };
}

locks!(marline_mutex, marline_rwlock, marline::sync, on_a_task_each);
locks!(parking_lot_mutex, parking_lot_rwlock, parking_lot, on_threads);

/// `wait` says whether the caller is the round's leader. Only the leader counts, to keep the check from being a
/// second point of contention.
fn in_step(ids: Range<u64>, rounds_led: &AtomicU64, wait: impl Fn() -> bool) {
    let rounds = ids.end - ids.start;
    for (round, id) in (0..).zip(ids) {
        work(id, 50 * MICROSECOND);
        if wait() {
            require(rounds_led.fetch_add(1, Relaxed) % rounds == round);
        }
    }
}

pub fn marline_barrier(bench: Bench) {
    let (barrier, led) = (marline::sync::Barrier::new(bench.workers), AtomicU64::new(0));
    on_a_task_each(bench, |ids| in_step(ids, &led, || barrier.wait().is_leader()));
}

pub fn std_barrier(bench: Bench) {
    let (barrier, led) = (std::sync::Barrier::new(bench.workers), AtomicU64::new(0));
    on_threads(bench, |ids| in_step(ids, &led, || barrier.wait().is_leader()));
}

pub fn marline_permits(permits: usize, job: fn(u64), bench: Bench) {
    let permits = Semaphore::new(permits);
    on_marline(bench, 4, |ids| {
        for id in ids {
            let _permit = permits.acquire();
            job(id);
        }
    });
}

pub fn tokio_permits(permits: usize, job: fn(u64), bench: Bench) {
    let permits = pools::leak(tokio::sync::Semaphore::new(permits));
    on_tokio(pools::tokio(bench.workers), bench, 4, move |ids| async move {
        for id in ids {
            let _permit = permits.acquire().await.unwrap();
            job(id);
        }
    });
}

/// With jobs of unequal length and a permit too few, it matters in which order the workers have filled the queue.
pub fn uneven(id: u64) {
    work(id, (100 + id * 7919 % 200) * MICROSECOND);
}

fn ticketed(id: u64) {
    work(id, 100 * MICROSECOND);
}

pub fn marline_tickets(n: u64, _workers: u64) {
    let (queue, ended) = (TicketQueue::new(), &AtomicU64::new(0));
    marline::scope(|s| {
        for id in 0..n {
            let ticket = queue.take();
            s.spawn(move || {
                ticketed(id);
                ticket.wait();
                require(ended.fetch_add(1, Relaxed) == id);
            });
        }
    });
}

/// It is measured rather than worked out, since cores slow down when their neighbours are busy.
pub fn ideal_tickets(bench: Bench) {
    on_threads(bench, |ids| ids.for_each(ticketed));
}
