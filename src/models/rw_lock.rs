//! A writer excludes everybody, readers share, and nobody is left waiting for a free lock.

use crate::harness::{Data, SOON, as_fiber_among, check, check_outcomes, race};
use crate::shim::Arc;
use crate::sync::{Event, READER, RawRwLock, WRITER};
use crate::wait::deadline_after;
use crate::wake::Mailbox;

struct Counter {
    lock: RawRwLock,
    count: Data,
}

impl Counter {
    fn new() -> Counter {
        Counter { lock: RawRwLock::new(), count: Data::new(0) }
    }

    fn write_by(&self, deadline: Option<std::time::Instant>) -> bool {
        let locked = self.lock.acquire(WRITER, || deadline);
        if locked {
            self.count.set(self.count.get() + 1);
            // SAFETY: the lock has been taken, and not yet released.
            unsafe { self.lock.release(WRITER) };
        }
        locked
    }

    fn write(&self) {
        assert!(self.write_by(None));
    }

    /// Runs `f` with the lock held for reading, and gives the count.
    fn read_during(&self, f: impl FnOnce()) -> u32 {
        assert!(self.lock.acquire(READER, || None));
        f();
        let count = self.count.get();
        // SAFETY: the lock has been taken, and not yet released.
        unsafe { self.lock.release(READER) };
        count
    }

    fn read(&self) -> u32 {
        self.read_during(|| ())
    }

    /// A flag that had been left set would keep a new reader out.
    fn assert_free_at(&self, count: u32) {
        assert!(self.lock.try_acquire(READER, false));
        // SAFETY: the lock has been taken, and not yet released.
        unsafe { self.lock.release(READER) };
        assert!(self.lock.try_acquire(WRITER, false));
        assert_eq!(self.count.get(), count);
    }
}

#[test]
fn two_writers_and_a_reader_exclude_each_other() {
    check_outcomes(2, [0, 1, 2], || {
        let counter = Counter::new();
        let write = || counter.write();
        let seen = race(|| counter.read(), &[&write, &write]);
        counter.assert_free_at(2);
        seen
    });
}

#[test]
fn the_last_reader_wakes_the_writer() {
    check(2, || {
        let counter = Counter::new();
        let read = || _ = counter.read();
        race(|| counter.write(), &[&read, &read]);
        counter.assert_free_at(1);
    });
}

/// One reader keeps the lock until the other has had it, so waking only the first of them would be a deadlock.
#[test]
fn a_writer_admits_both_readers_together() {
    check(2, || {
        let (counter, has_read) = (Counter::new(), Event::manual());
        assert!(counter.lock.try_acquire(WRITER, false));
        let write = || {
            counter.count.set(1);
            // SAFETY: the lock has been taken, and not yet released.
            unsafe { counter.lock.release(WRITER) };
        };
        let slow = || assert_eq!(counter.read_during(|| has_read.wait()), 1);
        let quick = || {
            assert_eq!(counter.read(), 1);
            has_read.signal();
        };
        race(write, &[&slow, &quick]);
        counter.assert_free_at(1);
    });
}

/// The first reader is chosen in another way than the rest, so it takes three to show that the rest are all woken. The
/// last has to resume first, so a writer that stopped short of it would leave a deadlock.
#[test]
fn a_writer_admits_three_readers_together() {
    check(3, || {
        let (counter, have_queued) = (Counter::new(), Event::manual());
        assert!(counter.lock.try_acquire(WRITER, false));
        let write = || {
            have_queued.wait();
            counter.count.set(1);
            // SAFETY: the lock has been taken, and not yet released.
            unsafe { counter.lock.release(WRITER) };
        };
        let read = || assert_eq!(counter.read(), 1);
        race(
            || as_fiber_among(&Arc::new(Mailbox::new(false)), &[&read, &read, &|| have_queued.signal()], read),
            &[&write],
        );
        counter.assert_free_at(1);
    });
}

/// The first reader keeps the lock throughout, so only the writer's leaving can admit the second.
#[test]
fn a_writer_that_times_out_admits_the_reader_behind_it() {
    check(4, || {
        let counter = Counter::new();
        let writer = || assert!(!counter.write_by(deadline_after(SOON)));
        counter.read_during(|| race(writer, &[&|| _ = counter.read()]));
        counter.assert_free_at(0);
    });
}

#[test]
fn a_timeout_strands_neither_the_lock_nor_the_next_waiter() {
    check_outcomes(2, [false, true], || {
        let counter = Counter::new();
        let locked = race(|| counter.write_by(deadline_after(SOON)), &[&|| counter.write(), &|| _ = counter.read()]);
        counter.assert_free_at(1 + u32::from(locked));
        locked
    });
}

/// A waiter that is woken and loses again is starving, and is then handed the lock.
#[test]
fn a_starving_waiter_is_handed_the_lock() {
    fn model<const SHARE: usize>() {
        let counter = Counter::new();
        let waiter = || if SHARE == WRITER { counter.write() } else { _ = counter.read() };
        race(|| (0..3).for_each(|_| counter.write()), &[&waiter]);
        counter.assert_free_at(3 + u32::from(SHARE == WRITER));
    }
    check(3, model::<READER>);
    check(3, model::<WRITER>);
}
