//! A cancellation finds every wait below its region, while regions link themselves, wait and end.

use crate::context::{self, Region, cancel};
use crate::harness::{Data, SOON, as_fiber, check, check_outcomes, race, skip_stale_values, task};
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
                let fiber = || as_fiber(&Arc::new(Mailbox::new()), || task(scope, sleep_for_ever));
                assert_eq!(race(fiber, &[&|| root.cancel(), &|| scope.cancel()]), None);
            });
        });
    });
}

#[test]
fn a_poll_never_caches_a_cancelled_region_as_clean() {
    check(5, || {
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
