//! A lock or channel still serves its other waiters when its one wake goes to a fiber whose thread is shut or busy.
//!
//! The fiber is always first in the queue. Its thread stays that way until the other waiter has been served, so relying
//! on the fiber shows as a deadlock. The fiber must then be served too, once its thread is free.

use std::cell::Cell;
use std::ptr::{self, NonNull};

use crate::channel::{Receiver, Sender, bounded};
use crate::context::{isolate, shut_out_others};
use crate::harness::{
    Data, SOON, as_fiber, as_fiber_among, check, check_outcomes, fiber_waiter, next_ready, race, with_ready_queue,
};
use crate::shim::{self, Arc};
use crate::sync::{Event, READER, RawMutex, RawRwLock, Semaphore, WRITER};
use crate::wake::{Mailbox, Outcome, PendingWake, ReadyQueue, Waiter};

/// Something that one waiter can have at a time.
trait Resource {
    /// Whether the fiber first loses until it is starving, so that it is served directly.
    const STARVES: bool = false;

    /// A resource that is not to be had until `free` is called.
    fn taken() -> Self;

    fn take(&self);

    fn free(&self);

    /// Checks that the resource is to be had, and that no more than one waiter could have it.
    fn assert_free(&self);

    /// What the waiter behind the fiber does.
    fn use_as_other(&self) {
        self.take();
        self.free();
    }
}

/// A `FAIR` release hands the mutex over even to a waiter that is not starving.
struct Mutex<const FAIR: bool, const STARVES: bool>(RawMutex, Data);

impl<const FAIR: bool, const STARVES: bool> Resource for Mutex<FAIR, STARVES> {
    const STARVES: bool = STARVES;

    fn taken() -> Self {
        let mutex = Mutex(RawMutex::new(), Data::new(0));
        mutex.take();
        mutex
    }

    fn take(&self) {
        assert!(self.0.acquire(|| None));
        assert!(!self.0.try_acquire(), "a waiter has kept a mutex that was taken back");
        assert_eq!(self.1.replace(1), 0);
    }

    fn free(&self) {
        self.1.set(0);
        // SAFETY: the lock has been taken, and not yet released.
        unsafe { self.0.assume_held() }.release(FAIR);
    }

    fn assert_free(&self) {
        assert!(self.0.try_acquire());
    }
}

/// The fiber is a writer, and the waiter behind it asks for the share `OTHER`.
struct RwLock<const OTHER: usize, const STARVES: bool>(RawRwLock, Data);

impl<const OTHER: usize, const STARVES: bool> Resource for RwLock<OTHER, STARVES> {
    const STARVES: bool = STARVES;

    fn taken() -> Self {
        let lock = RwLock(RawRwLock::new(), Data::new(0));
        lock.take();
        lock
    }

    fn take(&self) {
        assert!(self.0.acquire(WRITER, || None));
        assert!(!self.0.try_acquire(WRITER, false), "a waiter has kept a lock that was taken back");
        assert_eq!(self.1.replace(1), 0);
    }

    fn free(&self) {
        self.1.set(0);
        // SAFETY: the lock has been taken, and not yet released.
        unsafe { self.0.release(WRITER) };
    }

    fn assert_free(&self) {
        // A flag that had been left set would keep a new reader out.
        assert!(self.0.try_acquire(READER, false));
        // SAFETY: the lock has been taken, and not yet released.
        unsafe { self.0.release(READER) };
        assert!(self.0.try_acquire(WRITER, false));
    }

    fn use_as_other(&self) {
        assert!(self.0.acquire(OTHER, || None));
        assert_eq!(self.1.get(), 0);
        if OTHER == WRITER {
            self.free();
        } else {
            // SAFETY: the lock has been taken, and not yet released.
            unsafe { self.0.release(READER) };
        }
    }
}

/// The one message of a channel, for which receivers wait.
struct Message(Sender<()>, Receiver<()>);

impl Resource for Message {
    fn taken() -> Self {
        let (sender, receiver) = bounded(1);
        Message(sender, receiver)
    }

    fn take(&self) {
        self.1.recv().unwrap();
    }

    fn free(&self) {
        self.0.try_send(()).unwrap();
    }

    fn assert_free(&self) {
        self.1.try_recv().unwrap();
    }
}

/// The room for one message in a channel, for which senders wait.
struct Room(Sender<()>, Receiver<()>);

impl Resource for Room {
    fn taken() -> Self {
        let (sender, receiver) = bounded(1);
        sender.try_send(()).unwrap();
        Room(sender, receiver)
    }

    fn take(&self) {
        self.0.send(()).unwrap();
    }

    fn free(&self) {
        self.1.try_recv().unwrap();
    }

    fn assert_free(&self) {
        self.0.try_send(()).unwrap();
    }
}

/// The one permit of a semaphore.
struct Permit(Semaphore);

impl Resource for Permit {
    fn taken() -> Self {
        Permit(Semaphore::new(0))
    }

    fn take(&self) {
        self.0.acquire().forget();
    }

    fn free(&self) {
        self.0.add_permits(1);
    }

    fn assert_free(&self) {
        assert_eq!(self.0.available_permits(), 1);
    }
}

/// The signal of an auto event.
struct Signal(Event);

impl Resource for Signal {
    fn taken() -> Self {
        Signal(Event::auto())
    }

    fn take(&self) {
        self.0.wait();
    }

    fn free(&self) {
        self.0.signal();
    }

    fn assert_free(&self) {
        assert!(self.0.try_wait() && !self.0.try_wait());
    }
}

/// Runs `meanwhile` on the thread of a fiber that is waiting for a new resource, which `meanwhile` has to free.
fn beside_a_waiting_fiber<R: Resource>(meanwhile: impl Fn(&R)) {
    let resource = R::taken();
    let overtake = || {
        resource.free();
        resource.take();
        // This moves the thread's clock, so that the fiber's next loss leaves it starving.
        shim::park_timeout(SOON);
    };
    let others: [&dyn Fn(); 2] = [&overtake, &|| meanwhile(&resource)];
    as_fiber_among(&Arc::new(Mailbox::new(false)), &others[usize::from(!R::STARVES)..], || {
        resource.take();
        resource.free();
    });
    resource.assert_free();
}

/// When the thread had finished shutting or turning busy, as against the notification.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum When {
    Before,
    During,
    After,
}

/// The other waiter is a fiber of a second thread, and is in the queue before that thread frees the resource.
fn check_queued_waiter<R: Resource>(preemptions: usize) {
    check_outcomes(preemptions, [When::Before, When::During, When::After], || {
        // Loom does not see these cells, so they order nothing.
        let (now, shut_at) = (Cell::new(When::Before), Cell::new(None));
        beside_a_waiting_fiber(|resource: &R| {
            let notify = || {
                now.set(When::During);
                resource.free();
                now.set(When::After);
            };
            let other = || as_fiber_among(&Arc::new(Mailbox::new(false)), &[&notify], || resource.use_as_other());
            let shut = || {
                shut_out_others();
                shut_at.set(Some(now.get()));
            };
            isolate(|| race(shut, &[&other]));
        });
        shut_at.get().unwrap()
    });
}

/// The other waiter comes at any time, so the notifier may find the fiber alone in the queue.
fn check_late_waiter<R: Resource>(preemptions: usize) {
    check(preemptions, || {
        beside_a_waiting_fiber(|resource: &R| {
            isolate(|| race(shut_out_others, &[&|| resource.free(), &|| resource.use_as_other()]));
        });
    });
}

/// The other waiter is the isolated code itself, whose thread is shut only by that wait.
fn check_isolated_waiter<R: Resource>(preemptions: usize) {
    check(preemptions, || {
        beside_a_waiting_fiber(|resource: &R| race(|| isolate(|| resource.use_as_other()), &[&|| resource.free()]));
    });
}

fn check_each_waiter<R: Resource>() {
    check_queued_waiter::<R>(3);
    check_isolated_waiter::<R>(3);
    check_late_waiter::<R>(2);
}

#[test]
fn a_mutex_passes_its_wake_on() {
    check_each_waiter::<Mutex<false, false>>();
}

#[test]
fn a_mutex_that_was_handed_over_is_taken_back() {
    check_each_waiter::<Mutex<true, false>>();
    check_each_waiter::<Mutex<false, true>>();
}

#[test]
fn a_rw_lock_passes_its_wake_on() {
    check_each_waiter::<RwLock<READER, false>>();
    check_each_waiter::<RwLock<WRITER, false>>();
}

#[test]
fn a_rw_lock_that_was_handed_over_is_taken_back() {
    check_each_waiter::<RwLock<READER, true>>();
    check_each_waiter::<RwLock<WRITER, true>>();
}

#[test]
fn a_channel_passes_the_wake_of_a_receiver_on() {
    check_each_waiter::<Message>();
}

#[test]
fn a_channel_passes_the_wake_of_a_sender_on() {
    check_each_waiter::<Room>();
}

#[test]
fn a_permit_that_was_handed_over_is_taken_back() {
    check_each_waiter::<Permit>();
}

#[test]
fn a_signal_that_was_handed_over_is_taken_back() {
    check_each_waiter::<Signal>();
}

/// The calling thread stops being idle, in order to start a job.
fn start_a_job() {
    with_ready_queue(|ready| ready.leave_idle(None));
}

/// The calling thread stops being idle, in order to resume a fiber that waited for something else.
fn resume_another_fiber() {
    with_ready_queue(|ready| ready.leave_idle(Some(NonNull::from(&fiber_waiter()))));
}

/// The fiber's thread calls `turn_busy` while a second thread, whose own fiber is next in the queue, frees the
/// resource. That one is idle too, unless `prepare_other` changes it.
fn race_busy_thread<R: Resource>(turn_busy: fn(), prepare_other: fn()) -> When {
    // Loom does not see these cells, so they order nothing.
    let (now, busy_at) = (Cell::new(When::Before), Cell::new(None));
    beside_a_waiting_fiber(|resource: &R| {
        let notify = || {
            prepare_other();
            now.set(When::During);
            resource.free();
            now.set(When::After);
        };
        let other = || as_fiber_among(&Arc::new(Mailbox::new(false)), &[&notify], || resource.use_as_other());
        let worker = || {
            turn_busy();
            busy_at.set(Some(now.get()));
        };
        race(worker, &[&other]);
    });
    busy_at.get().unwrap()
}

fn check_busy_thread<R: Resource>() {
    const ANY_TIME: [When; 3] = [When::Before, When::During, When::After];
    check_outcomes(3, ANY_TIME, || race_busy_thread::<R>(start_a_job, || ()));
    check_outcomes(3, ANY_TIME, || race_busy_thread::<R>(resume_another_fiber, || ()));
    // With no idle thread to rely on, a waiter on each has to be woken.
    check_outcomes(3, ANY_TIME, || race_busy_thread::<R>(start_a_job, start_a_job));
    // The other waiter is a plain thread that comes at any time.
    check(2, || {
        beside_a_waiting_fiber(|resource: &R| race(start_a_job, &[&|| resource.free(), &|| resource.use_as_other()]));
    });
}

#[test]
fn a_free_mutex_does_not_wait_for_a_busy_thread() {
    check_busy_thread::<Mutex<false, false>>();
}

#[test]
fn a_free_rw_lock_does_not_wait_for_a_busy_thread() {
    check_busy_thread::<RwLock<READER, false>>();
    check_busy_thread::<RwLock<WRITER, false>>();
}

#[test]
fn a_channel_does_not_wait_for_a_busy_thread() {
    check_busy_thread::<Message>();
    check_busy_thread::<Room>();
}

/// Only one of the busy thread's two writers is woken, so the lock is free and still has a queue when the readers come.
#[test]
fn readers_overtake_the_writers_of_a_busy_thread() {
    check(3, || {
        let lock = RwLock::<READER, false>::taken();
        let write = || {
            lock.take();
            lock.free();
        };
        let job = || {
            start_a_job();
            lock.free();
            race(|| (), &[&|| lock.use_as_other(), &|| lock.use_as_other()]);
        };
        as_fiber_among(&Arc::new(Mailbox::new(false)), &[&write, &job], write);
        lock.assert_free();
    });
}

/// A fiber that has resumed may free its waiter and the primitive, so a later isolation must find no record of them.
#[test]
fn a_wake_is_not_passed_on_once_its_fiber_has_resumed() {
    /// # Safety
    /// `passes` points to a `Data`.
    unsafe fn count(passes: *const (), _: usize, _: *mut ()) {
        // SAFETY: the caller says so.
        let passes = unsafe { &*passes.cast::<Data>() };
        passes.set(passes.get() + 1);
    }
    fn shut_and_open() {
        // SAFETY: the level has just been shut.
        unsafe { ReadyQueue::open_current(&ReadyQueue::shut_current().unwrap()) };
    }
    /// With `IS_BEHIND`, an earlier wake is recorded for a fiber that does not resume.
    fn model<const IS_RETRY: bool, const IS_BEHIND: bool>() -> u32 {
        as_fiber(&Arc::new(Mailbox::new(false)), || {
            let (waiter, earlier, passes) = (fiber_waiter(), fiber_waiter(), Data::new(0));
            let notifier = || {
                if IS_BEHIND {
                    let (primitive, payload) = (ptr::null(), ptr::null_mut());
                    let wake = PendingWake { waiter: &earlier, pass_on: |_, _, _| (), primitive, list: 0, payload };
                    assert!(earlier.claim(Outcome(0)));
                    // SAFETY: this thread has claimed the waiter, which outlasts the race.
                    _ = unsafe { earlier.note_pending(wake, false) };
                }
                let primitive = ptr::from_ref(&passes).cast();
                let wake =
                    PendingWake { waiter: &waiter, pass_on: count, primitive, list: 0, payload: ptr::null_mut() };
                assert!(waiter.claim(Outcome(0)));
                // SAFETY: this thread has claimed the waiter, and both it and the count outlast the race.
                unsafe {
                    _ = waiter.note_pending(wake, IS_RETRY);
                    _ = Waiter::wake(&waiter).map(|mailbox| mailbox.unpark());
                }
            };
            let worker = || {
                shut_and_open();
                assert!(ptr::eq(with_ready_queue(next_ready), &waiter));
                // SAFETY: this is the waiter's thread, and its wait has ended.
                unsafe { waiter.note_resumed() };
                let before = passes.get();
                shut_and_open();
                assert_eq!(passes.get(), before, "a wake was passed on after its fiber had resumed");
                before
            };
            race(worker, &[&notifier])
        })
    }
    check_outcomes(3, [0, 1], model::<false, false>);
    check_outcomes(3, [0, 1], model::<false, true>);
    check_outcomes(3, [0, 1], model::<true, false>);
}
