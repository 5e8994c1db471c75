//! The mutex, alone and with a condition variable.

use crate::context::Region;
use crate::harness::{Data, SOON, check, check_outcomes, race, skip_stale_values, task};
use crate::sync::{ConditionVariable, RawMutex};
use crate::wait::{Miss, Reason, Wait, deadline_after};

struct Counter {
    mutex: RawMutex,
    changed: ConditionVariable,
    count: Data,
}

impl Counter {
    fn new() -> Counter {
        Counter { mutex: RawMutex::new(), changed: ConditionVariable::new(), count: Data::new(0) }
    }

    fn increment_by(&self, deadline: Option<std::time::Instant>, fair: bool) -> bool {
        let locked = self.mutex.acquire(|| deadline);
        if locked {
            self.count.set(self.count.get() + 1);
            // SAFETY: the lock has been taken, and not yet released.
            unsafe { self.mutex.assume_held() }.release(fair);
        }
        locked
    }

    fn increment(&self) {
        assert!(self.increment_by(None, false));
    }

    fn wait_until_nonzero(&self, wait: &Wait) -> Result<(), Miss> {
        self.mutex.acquire(|| None);
        // SAFETY: the lock has just been taken.
        let hold = unsafe { self.mutex.assume_held() };
        let mut result = Ok(());
        while self.count.get() == 0 && result.is_ok() {
            result = self.changed.wait_on(&hold, wait);
        }
        hold.release(false);
        result
    }

    fn assert_free_at(&self, count: u32) {
        assert!(self.mutex.try_acquire());
        assert_eq!(self.count.get(), count);
    }
}

#[test]
fn three_threads_exclude_each_other() {
    check(2, || {
        let counter = Counter::new();
        let increment = || counter.increment();
        race(increment, &[&increment, &increment]);
        counter.assert_free_at(3);
    });
}

/// A waiter that is woken and loses again is starving, and is then handed the lock.
#[test]
fn a_starving_waiter_is_handed_the_lock() {
    check(4, || {
        let counter = Counter::new();
        race(|| (0..3).for_each(|_| counter.increment()), &[&|| counter.increment()]);
        counter.assert_free_at(4);
    });
}

#[test]
fn a_timeout_strands_neither_the_lock_nor_the_next_waiter() {
    fn model<const FAIR: bool>() -> bool {
        let counter = Counter::new();
        let timed = || counter.increment_by(deadline_after(SOON), FAIR);
        let patient = || assert!(counter.increment_by(None, FAIR));
        let locked = race(timed, &[&patient, &patient]);
        counter.assert_free_at(2 + u32::from(locked));
        locked
    }
    check_outcomes(2, [false, true], model::<false>);
    check_outcomes(2, [false, true], model::<true>);
}

#[test]
fn a_notification_is_not_lost_between_unlocking_and_waiting() {
    check(5, || {
        let counter = Counter::new();
        let notifier = || {
            counter.increment();
            counter.changed.notify_one();
        };
        assert_eq!(race(|| counter.wait_until_nonzero(&Wait::begin(Reason::ConditionVariable)), &[&notifier]), Ok(()));
        counter.assert_free_at(1);
    });
}

#[test]
fn notify_all_reaches_two_waiters() {
    check(2, || {
        let counter = Counter::new();
        let waiter = || assert_eq!(counter.wait_until_nonzero(&Wait::begin(Reason::ConditionVariable)), Ok(()));
        let notifier = || {
            counter.increment();
            counter.changed.notify_all();
        };
        race(waiter, &[&waiter, &notifier]);
        counter.assert_free_at(1);
    });
}

#[test]
fn a_wait_holds_the_lock_again_however_it_ends() {
    check_outcomes(2, ["cancelled", "notified", "timed out"], || {
        skip_stale_values();
        let (counter, root) = (Counter::new(), Region::cancel_root());
        let wait = Wait::begin(Reason::ConditionVariable).timeout(SOON);
        let notifier = || {
            counter.increment();
            counter.changed.notify_one();
        };
        let waited = race(|| task(&root, || counter.wait_until_nonzero(&wait)), &[&notifier, &|| root.cancel()]);
        counter.assert_free_at(1);
        match waited.unwrap() {
            Ok(()) => "notified",
            Err(Miss::TimedOut) => "timed out",
            Err(Miss::Cancelled) => "cancelled",
        }
    });
}
