//! `Once` and `OnceLock`.

use std::time::Duration;

use marline::sync::{Event, Once, OnceLock};

use crate::common::{each_pool, panic_message, watchdog};
use crate::support::*;

#[test]
fn one_caller_runs_an_initialiser_that_waits_and_the_rest_wait_for_it() {
    each_pool(|scheduler| {
        let (once, runs, winners) = (Once::new(), Counter::new(), Counter::new());
        let call = || {
            let won = once.call_once(|| {
                until_parked(scheduler, 19);
                runs.bump();
            });
            won.then(|| winners.bump());
            assert!(once.is_completed() && runs.get() == 1);
        };
        marline::scope(|s| (0..20).for_each(|_| _ = s.spawn(call)));
        assert_eq!((runs.get(), winners.get()), (1, 1));
    });
}

#[test]
fn an_initialiser_that_panics_or_is_cancelled_lets_the_next_caller_try() {
    for panics in [true, false] {
        each_pool(|scheduler| {
            let (cell, fail) = (OnceLock::new(), Event::manual());
            marline::scope(|s| {
                let first = s.spawn(|| *cell.get_or_init(|| throw(fail.wait_timeout(AMPLE))));
                until_parked(scheduler, 1);
                let (watcher, second) = (s.spawn(|| *cell.wait()), s.spawn(|| *cell.get_or_init(|| 2)));
                until_parked(scheduler, 3);
                if panics {
                    fail.signal()
                } else {
                    first.cancel()
                }
                assert_eq!(first.join().unwrap_err().is_panic(), panics);
                assert_eq!((watcher.join().unwrap(), second.join().unwrap()), (2, 2));
            });
        });
    }
}

#[test]
fn a_call_from_inside_the_initialiser_or_its_children_gives_false_at_once() {
    let test = || {
        let (once, other) = (Once::new(), Once::new());
        let again = || once.call_once(|| panic!("a second initialiser ran"));
        assert!(once.call_once(|| {
            assert!(!again());
            assert!(other.call_once(|| assert!(!again())));
            assert_eq!(marline::join(again, again), (false, false));
            assert!(!marline::scope(|s| s.spawn(|| marline::task::shield(again)).join().unwrap()));
            assert!(!once.is_completed());
        }));
    };
    each_pool(|_| test());
    watchdog(test);
}

#[test]
fn the_other_side_of_a_join_around_the_initialiser_is_not_inside_it() {
    each_pool(|scheduler| {
        let (once, started, calling) = (Once::new(), Event::manual(), Flag::default());
        let first = || {
            once.call_once(|| {
                started.signal();
                until(|| calling.is_set());
                until_parked(scheduler, 1);
            })
        };
        let second = || {
            started.wait();
            calling.set();
            (once.call_once(|| ()), once.is_completed())
        };
        assert_eq!(marline::join(first, second), (true, (false, true)));
    });
}

#[test]
fn reentrant_initialisation_of_a_cell_panics_with_the_reason_and_leaves_it_empty() {
    let reentries: [fn(&OnceLock<u8>) -> u8; 4] = [
        |cell| *cell.get_or_init(|| 2),
        |cell| cell.set(2).unwrap_err(),
        |cell| *cell.wait(),
        |cell| marline::join(|| 0, || *cell.get_or_init(|| 2)).1,
    ];
    each_pool(|_| {
        let cell = OnceLock::new();
        for reenter in reentries {
            assert!(panic_message(|| cell.get_or_init(|| reenter(&cell))).contains("wait for itself"));
            assert_eq!(cell.get(), None);
        }
        assert_eq!(cell.set(3), Ok(()));
    });
}

#[test]
fn one_of_many_sets_wins_and_each_value_is_dropped_once() {
    each_pool(|_| {
        let (drops, winners) = (Counter::new(), Counter::new());
        let cell = OnceLock::new();
        marline::scope(|s| (0..20).for_each(|_| _ = s.spawn(|| cell.set(vec![()]).is_ok().then(|| winners.bump()))));
        assert_eq!(winners.get(), 1);
        let cell = OnceLock::from(drops.bump_on_drop());
        assert!(cell.set(drops.bump_on_drop()).is_err());
        assert_eq!(drops.get(), 1);
        drop(cell);
        assert_eq!(drops.get(), 2);
    });
}

#[test]
fn a_cell_that_was_emptied_can_be_set_again() {
    let mut cell = OnceLock::from(1);
    *cell.get_mut().unwrap() += 1;
    assert_eq!(cell.clone(), OnceLock::from(2));
    assert_eq!((cell.take(), cell.wait_timeout(Duration::ZERO)), (Some(2), None));
    assert_eq!((cell.set(3), cell.set(4)), (Ok(()), Err(4)));
    assert_eq!(cell.into_inner(), Some(3));
}

#[test]
fn after_an_initialiser_fails_a_caller_that_was_waiting_runs_its_own() {
    each_pool(|_| {
        let (cell, tries, failures) = (OnceLock::new(), Counter::new(), Counter::new());
        let initialise = || {
            marline::yield_now();
            let earlier = tries.bump();
            if earlier < 3 { Err(earlier) } else { Ok(earlier) }
        };
        marline::scope(|s| {
            s.spawn(|| assert_eq!(cell.wait(), &3));
            for _ in 0..10 {
                s.spawn(|| match cell.get_or_try_init(initialise) {
                    Ok(value) => assert_eq!(value, &3),
                    Err(_) => _ = failures.bump(),
                });
            }
        });
        assert_eq!((tries.get(), failures.get()), (4, 3));
    });
}

#[test]
fn a_fallible_initialiser_that_reenters_panics_with_the_reason() {
    each_pool(|_| {
        let cell = OnceLock::new();
        let reenter = || cell.get_or_try_init(|| Ok::<_, ()>(2)).copied();
        assert!(panic_message(|| cell.get_or_try_init(reenter)).contains("wait for itself"));
        assert_eq!(cell.get(), None);
    });
}
