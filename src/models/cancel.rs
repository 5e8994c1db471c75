//! A cancellation finds every wait below its region, while regions link themselves, wait and end.

use crate::context::{self, Region, cancel, unwind};
use crate::harness::{
    Data, SOON, as_fiber, check, check_outcomes, race, skip_stale_values, task, task_in, tell_sibling_during,
};
use crate::shim::Arc;
use crate::wait::{self, Reason, Wait};
use crate::wake::Mailbox;

fn sleep_for_ever() {
    wait::sleep(&Wait::begin(Reason::Sleep));
}

fn nap() {
    wait::sleep(&Wait::begin(Reason::Sleep).timeout(SOON));
}

#[test]
fn a_first_wait_two_regions_down_is_reached() {
    check(2, || {
        let (root, reason) = (Region::cancel_root(), Data::new(0));
        let sleeper = || {
            assert_eq!(task(&root, || context::with_current(|outer| task(outer, sleep_for_ever))), Some(None));
            assert_eq!(reason.get(), 1);
        };
        let canceller = || {
            reason.set(1);
            root.cancel();
        };
        race(sleeper, &[&canceller]);
    });
}

/// The second wait finds its path linked, so it takes no lock and only the slot orders it with the canceller.
#[test]
fn a_later_wait_is_reached() {
    check(2, || {
        let root = Region::cancel_root();
        let sleeper = || {
            nap();
            sleep_for_ever();
        };
        assert_eq!(race(|| task(&root, sleeper), &[&|| root.cancel()]), None);
    });
}

#[test]
fn a_wait_and_its_region_may_end_under_the_canceller() {
    check_outcomes(2, [None, Some(())], || {
        let root = Region::cancel_root();
        race(|| task(&root, nap), &[&|| root.cancel()])
    });
}

#[test]
fn a_wait_is_reached_while_a_sibling_links_itself() {
    check(3, || {
        skip_stale_values();
        let root = Region::cancel_root();
        let sibling = || {
            task(&root, || {
                nap();
                root.cancel();
            });
        };
        assert_eq!(race(|| task(&root, sleep_for_ever), &[&sibling]), None);
    });
}

#[test]
fn a_wait_is_reached_after_a_sibling_has_left() {
    check(3, || {
        skip_stale_values();
        let root = Region::cancel_root();
        let sibling = || {
            task(&root, nap);
            root.cancel();
        };
        assert_eq!(race(|| task(&root, sleep_for_ever), &[&sibling]), None);
    });
}

#[test]
fn two_cancellers_wake_a_fiber_once() {
    check(2, || {
        skip_stale_values();
        let root = Region::cancel_root();
        task(&root, || {
            context::with_current(|scope| {
                let fiber = || as_fiber(&Arc::new(Mailbox::new(false)), || task(scope, sleep_for_ever));
                assert_eq!(race(fiber, &[&|| root.cancel(), &|| scope.cancel()]), None);
            });
        });
    });
}

#[test]
fn a_poll_never_caches_a_cancelled_region_as_clean() {
    check(3, || {
        let (root, reason) = (Region::cancel_root(), Data::new(0));
        let poll = || {
            if context::with_current(Region::is_cancelled) {
                assert_eq!(reason.get(), 1);
            }
        };
        let canceller = || {
            reason.set(1);
            root.cancel();
        };
        let polled = task(&root, || {
            race(|| (0..2).for_each(|_| poll()), &[&canceller]);
            cancel::checkpoint();
        });
        assert_eq!(polled, None);
    });
}

#[test]
fn a_shield_holds_the_cancellation_back() {
    check(2, || {
        let (root, napped) = (Region::cancel_root(), Data::new(0));
        let sleeper = || {
            cancel::shield(|| context::with_current(|shield| task(shield, nap))).inspect(|()| napped.set(1));
            sleep_for_ever();
        };
        assert_eq!(race(|| task(&root, sleeper), &[&|| root.cancel()]), None);
        assert_eq!(napped.get(), 1);
    });
}

/// The sibling remembers that it was not cancelled, so only the epoch can tell it. The other task finds the flags of
/// the cancellation, which are set before the epoch advances.
#[test]
fn a_sibling_sees_the_cancellation_that_a_task_was_told_of() {
    check_outcomes(3, [false, true], || {
        let root = Region::cancel_root();
        tell_sibling_during(&root, || root.cancel())
    });
}

/// The first cancellation has left its marks in the root, and they must not let the task skip its wait for the second.
#[test]
fn a_sibling_sees_a_cancellation_that_follows_a_withdrawn_one() {
    check_outcomes(3, [false, true], || {
        let root = Region::cancel_root();
        root.cancel();
        assert_eq!(task(&root, nap), None);
        root.withdraw_cancellation();
        tell_sibling_during(&root, || root.cancel())
    });
}

/// A task that starts during the withdrawal may be cancelled or not, but it cannot leave a mark that a later one sees.
#[test]
fn a_withdrawal_leaves_nothing_cancelled() {
    check_outcomes(4, [false, true], || {
        skip_stale_values();
        let root = Region::cancel_root();
        root.with_child(|scope| {
            // The wait links the scope, so that the withdrawal has a mark to clear below the root.
            assert_eq!(task(scope, nap), Some(()));
            root.cancel();
            // This is not `task`, since the region may have stopped being cancelled by the time of the catch.
            let start = || task_in(scope, |_| unwind::catch(nap).is_ok());
            let has_napped = race(start, &[&|| root.withdraw_cancellation()]);
            assert_eq!(task(scope, nap), Some(()));
            has_napped
        })
    });
}

/// The root of a scope is below other regions, and one of those is cancelled while `cancel_all` ends.
#[test]
fn a_withdrawal_keeps_a_cancellation_from_above() {
    check(3, || {
        let outer = Region::cancel_root();
        outer.with_child(|root| {
            assert_eq!(task(root, nap), Some(()));
            root.cancel();
            race(|| root.withdraw_cancellation(), &[&|| outer.cancel()]);
            assert_eq!(task(root, sleep_for_ever), None);
        });
    });
}
