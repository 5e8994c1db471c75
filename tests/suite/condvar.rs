//! `ConditionVariable`.

use std::thread;
use std::time::{Duration, Instant};

use marline::sync::{ConditionVariable, Mutex};

use crate::common::{each_pool, watchdog};
use crate::support::*;

/// Two players who take turns, each waking the other.
#[derive(Default)]
struct Rally {
    strokes: Mutex<usize>,
    played: ConditionVariable,
}

impl Rally {
    const TURNS: usize = 100;

    fn play(&self, side: usize) {
        for _ in 0..Rally::TURNS {
            let mut strokes = self.strokes.lock();
            self.played.wait_while(&mut strokes, |strokes| *strokes % 2 != side);
            *strokes += 1;
            self.played.notify_one();
        }
    }
}

#[test]
fn a_task_wakes_a_task() {
    each_pool(|_| {
        let rally = &Rally::default();
        marline::scope(|s| (0..2).for_each(|side| _ = s.spawn(move || rally.play(side))));
        assert_eq!(*rally.strokes.lock(), 2 * Rally::TURNS);
    });
}

#[test]
fn a_task_wakes_a_thread_and_a_thread_wakes_a_task() {
    each_pool(|_| {
        let rally = Rally::default();
        thread::scope(|threads| {
            threads.spawn(|| rally.play(0));
            marline::scope(|s| _ = s.spawn(|| rally.play(1)));
        });
        assert_eq!(*rally.strokes.lock(), 2 * Rally::TURNS);
    });
}

#[test]
fn a_thread_wakes_a_thread() {
    let rally = &Rally::default();
    watchdog(|| thread::scope(|s| (0..2).for_each(|side| _ = s.spawn(move || rally.play(side)))));
    assert_eq!(*rally.strokes.lock(), 2 * Rally::TURNS);
}

#[test]
fn notify_one_wakes_one_and_notify_all_the_rest() {
    each_pool(|_| {
        let (waiting, changed, woken) = (Mutex::new(0), ConditionVariable::new(), Counter::new());
        marline::scope(|s| {
            for _ in 0..50 {
                s.spawn(|| {
                    let mut waiting = waiting.lock();
                    *waiting += 1;
                    changed.wait(&mut waiting);
                    woken.bump();
                });
            }
            until(|| *waiting.lock() == 50);
            for notified in 1..=3 {
                changed.notify_one();
                until(|| woken.get() >= notified);
                // This only gives a fault the time to show.
                marline::sleep(BRIEF / 5);
                assert_eq!(woken.get(), notified);
            }
            changed.notify_all();
        });
        assert_eq!(woken.get(), 50);
    });
}

#[test]
fn a_timed_wait_ends_no_earlier_than_asked_and_earlier_notifications_are_not_kept() {
    let time_out = |duration| {
        let (lock, changed) = (Mutex::new(()), ConditionVariable::new());
        changed.notify_one();
        changed.notify_all();
        let start = Instant::now();
        assert!(!changed.wait_timeout(&mut lock.lock(), duration));
        assert!(start.elapsed() >= duration);
    };
    watchdog(|| time_out(BRIEF));
    each_pool(|_| marline::scope(|s| (0..100).for_each(|n| _ = s.spawn(move || time_out(BRIEF * n / 100)))));
}

#[test]
fn a_wait_for_the_longest_duration_ends_when_notified() {
    each_pool(|_| {
        let (lock, changed) = (Mutex::new(()), ConditionVariable::new());
        marline::scope(|s| {
            let mut held = lock.lock();
            s.spawn(|| {
                drop(lock.lock());
                changed.notify_one();
            });
            assert!(changed.wait_timeout(&mut held, Duration::MAX));
        });
    });
}

#[test]
fn a_wait_holds_the_lock_again_after_a_notification_or_a_timeout_while_a_rival_wants_it() {
    each_pool(|_| {
        for notified in [true, false] {
            let (rival_inside, changed, rival_came) = (Mutex::new(false), ConditionVariable::new(), Flag::default());
            let rival = || {
                let mut inside = rival_inside.lock();
                *inside = true;
                rival_came.set();
                if notified {
                    changed.notify_one();
                }
                // The sleep only keeps this held while the others try.
                marline::sleep(BRIEF);
                *inside = false;
            };
            let waiter = || {
                marline::scope(|s| {
                    let mut inside = rival_inside.lock();
                    s.spawn(rival);
                    while !rival_came.is_set() {
                        assert_eq!(
                            changed.wait_timeout(&mut inside, if notified { AMPLE } else { BRIEF / 5 }),
                            notified
                        );
                        assert!(!*inside && rival_inside.try_lock().is_none());
                    }
                })
            };
            marline::scope(|s| _ = s.spawn(waiter));
        }
    });
}

#[test]
fn a_bounded_queue_delivers_every_item_once() {
    each_pool(|_| {
        let (queue, received) = (&Mutex::new(Vec::new()), &Mutex::new(Vec::new()));
        let (not_full, not_empty) = (&ConditionVariable::new(), &ConditionVariable::new());
        let send = move |item| {
            let mut queue = queue.lock();
            not_full.wait_while(&mut queue, |queue| queue.len() == 2);
            queue.push(item);
            not_empty.notify_one();
        };
        let receive = move |_| {
            let mut queue = queue.lock();
            not_empty.wait_while(&mut queue, |queue| queue.is_empty());
            received.lock().push(queue.remove(0));
            not_full.notify_one();
        };
        marline::scope(|s| {
            for first in (0..800).step_by(100) {
                s.spawn(move || (first..first + 100).for_each(send));
                s.spawn(move || (0..100).for_each(receive));
            }
        });
        received.lock().sort();
        assert!(received.lock().iter().copied().eq(0..800));
    });
}
