//! `scope` and `join`.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use marline::sync::Event;

use crate::common::{each_pool, with_pool};
use crate::support::*;

/// Runs `test` in the main task and again in an ordinary one, whose children may run in place.
fn in_both_kinds_of_task(test: fn()) {
    each_pool(|_| {
        test();
        marline::spawn(test).join().unwrap();
    });
}

#[test]
fn children_borrow_and_wait() {
    in_both_kinds_of_task(|| {
        let (loaded, mut pixels) = (Event::manual(), vec![0u8; 100 * 64]);
        marline::scope(|s| {
            for row in pixels.chunks_mut(64) {
                s.spawn(|| {
                    loaded.wait();
                    row.fill(255);
                });
            }
            s.spawn(|| loaded.signal());
        });
        assert!(pixels.iter().all(|&pixel| pixel == 255));
    });
}

#[test]
fn a_scope_waits_for_what_its_children_spawn_on_it() {
    in_both_kinds_of_task(|| {
        let ran = Counter::new();
        marline::scope(|s| {
            for _ in 0..20 {
                s.spawn(|| {
                    s.spawn(|| {
                        // The sleep stands for slow work, which must be waited for.
                        marline::sleep(BRIEF);
                        ran.bump();
                    });
                });
            }
        });
        assert_eq!(ran.get(), 20);
    });
}

#[test]
fn closures_and_unclaimed_results_are_dropped_before_the_scope_returns() {
    in_both_kinds_of_task(|| {
        let dropped = Counter::new();
        let slow_to_drop = || {
            OnDrop::new(|| {
                // The sleep stands for slow work, which must be waited for.
                marline::sleep(BRIEF / 10);
                dropped.bump();
            })
        };
        marline::scope(|s| {
            for _ in 0..20 {
                let captured = slow_to_drop();
                s.spawn(move || {
                    let _captured = &captured;
                    slow_to_drop()
                });
            }
        });
        assert_eq!(dropped.get(), 40);
    });
}

#[test]
fn a_scope_waits_for_a_child_whose_handle_was_forgotten() {
    in_both_kinds_of_task(|| {
        let mut written = false;
        marline::scope(|s| {
            std::mem::forget(s.spawn(|| {
                // The sleep stands for slow work, which must be waited for.
                marline::sleep(BRIEF);
                written = true;
            }))
        });
        assert!(written);
    });
}

#[test]
fn a_child_may_wait_for_a_sibling_or_for_what_its_parent_does_after_another_wait() {
    in_both_kinds_of_task(|| {
        let (from_sibling, from_parent) = (Event::manual(), Event::manual());
        marline::scope(|s| {
            let first = s.spawn(|| from_sibling.signal());
            s.spawn(|| assert!(from_sibling.wait_timeout(AMPLE)));
            s.spawn(|| assert!(from_parent.wait_timeout(AMPLE)));
            first.join().unwrap();
            from_parent.signal();
        });
    });
}

#[test]
fn join_computes_a_tree() {
    fn fibonacci(n: u64) -> u64 {
        if n < 2 {
            return n;
        }
        let (a, b) = marline::join(|| fibonacci(n - 1), || fibonacci(n - 2));
        a + b
    }
    in_both_kinds_of_task(|| assert_eq!(fibonacci(20), 6765));
}

#[test]
fn either_side_of_a_join_may_wait_for_the_other() {
    in_both_kinds_of_task(|| {
        let (left, right) = (Event::auto(), Event::auto());
        assert!(marline::join(|| left.wait_timeout(AMPLE), || left.signal()).0);
        assert!(marline::join(|| right.signal(), || right.wait_timeout(AMPLE)).1);
        let serve = || {
            (0..50).all(|_| {
                left.signal();
                right.wait_timeout(AMPLE)
            })
        };
        let reply = || {
            (0..50).all(|_| {
                let is_served = left.wait_timeout(AMPLE);
                right.signal();
                is_served
            })
        };
        assert_eq!(marline::join(serve, reply), (true, true));
    });
}

#[test]
fn a_tree_of_scopes_holds_few_stacks() {
    fn sum(first: usize, count: usize, peak: &AtomicUsize) -> usize {
        if count == 1 {
            if first.is_multiple_of(100) {
                peak.fetch_max(marline::scheduler::current().metrics().stacks, Relaxed);
            }
            return first;
        }
        let mut sums = [0; 10];
        marline::scope(|s| {
            for (index, slot) in sums.iter_mut().enumerate() {
                s.spawn(move || *slot = sum(first + index * count / 10, count / 10, peak));
            }
        });
        sums.iter().sum()
    }
    for workers in [0, 1, 2, 8] {
        with_pool(workers, |_| {
            let peak = AtomicUsize::new(0);
            assert_eq!(sum(0, 100_000, &peak), 4_999_950_000);
            // Breadth first would hold one for each of the 11,111 inner nodes.
            assert!(peak.load(Relaxed) < 2000, "{peak:?} stacks");
        });
    }
}

#[test]
fn twenty_thousand_tasks_that_each_open_a_scope_hold_few_stacks() {
    for workers in [0, 1, 2, 8] {
        with_pool(workers, |scheduler| {
            let (ran, peak) = (Counter::new(), AtomicUsize::new(0));
            let inner = || {
                if ran.bump().is_multiple_of(100) {
                    peak.fetch_max(scheduler.metrics().stacks, Relaxed);
                }
            };
            // Outer tasks that ran on top of each other's waits would overflow a stack.
            let outer = || marline::scope(|s| (0..2).for_each(|_| _ = s.spawn(inner)));
            marline::scope(|s| (0..20_000).for_each(|_| _ = s.spawn(outer)));
            assert_eq!(ran.get(), 40_000);
            assert!(peak.load(Relaxed) < 400, "{peak:?} stacks");
        });
    }
}
