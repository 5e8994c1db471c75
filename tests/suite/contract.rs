//! The shapes that programs rely on: constant constructors, auto traits, and what may be borrowed.

use std::collections::HashSet;
use std::error::Error;
use std::rc::Rc;
use std::time::Duration;

use marline::channel::{Receiver, Sender};
use marline::scheduler::Handle;
use marline::sync::*;
use marline::task::{self, Task, TimedOut};
use marline::{Dag, JoinError, JoinHandle, Scheduler, effect, fiber};

use crate::common::{panic_message, watchdog, with_pool};

const _: () = {
    const fn is_shared<T: Send + Sync>() {}
    const fn is_error<T: Error + Send + Sync + 'static>() {}
    type SendOnly = std::cell::Cell<u8>;
    is_shared::<(Scheduler, Handle, Task, Ticket, Dag<'static, str>)>();
    is_shared::<(Sender<SendOnly>, Receiver<SendOnly>, JoinHandle<SendOnly>)>();
    is_shared::<(Mutex<SendOnly>, Monitor<SendOnly>, Pool<SendOnly>)>();
    is_error::<JoinError>();
    is_error::<TimedOut>();
};

/// Compiles only if each type lacks the trait: one that had it would make `Which` ambiguous. As cases for
/// `tests/compile_fail`, these would give errors that list every private field.
macro_rules! assert_not {
    ($bound:path: $($type:ty),*) => {
        const _: () = {
            trait Lacks<Which> {
                const PROOF: () = ();
            }
            impl<T> Lacks<()> for T {}
            impl<T: $bound> Lacks<u8> for T {}
            $(let () = <$type as Lacks<_>>::PROOF;)*
        };
    };
}

assert_not!(Send: fiber::Fiber<'_>, effect::Continuation<'_, u8, ()>);
assert_not!(Sync: fiber::Scope<'_, '_>, effect::Emitter<u8>);

#[test]
fn every_primitive_but_the_pool_can_be_a_static() {
    static LOCKS: (Mutex<u8>, RwLock<u8>, Condvar) = (Mutex::new(1), RwLock::new(2), ConditionVariable::new());
    static GATES: (Event, Event, WaitGroup) = (Event::manual(), Event::auto(), WaitGroup::new(0));
    static COUNTS: (Semaphore, Barrier, TicketQueue) = (Semaphore::new(1), Barrier::new(1), TicketQueue::new());
    static CELLS: (Once, OnceLock<u8>, Monitor<u8>) = (Once::new(), OnceLock::new(), Monitor::new());
    watchdog(|| {
        assert_eq!((*LOCKS.0.lock(), *LOCKS.1.read()), (1, 2));
        assert!(!LOCKS.2.wait_timeout(&mut LOCKS.0.lock(), Duration::ZERO));
        assert!(!GATES.0.try_wait() && !GATES.1.is_signalled() && GATES.2.wait_timeout(Duration::ZERO));
        assert!(COUNTS.0.try_acquire().is_some() && COUNTS.1.wait().is_leader());
        assert!(COUNTS.2.take().wait_timeout(Duration::ZERO));
        assert!(CELLS.0.call_once(|| CELLS.2.notify(3)));
        assert_eq!(*CELLS.1.get_or_init(|| CELLS.2.subscribe()), 3);
    });
}

#[test]
fn a_task_is_one_key_however_it_was_got() {
    with_pool(1, |_| {
        let child = marline::spawn(|| task::current().unwrap());
        #[allow(clippy::mutable_key_type, reason = "a task hashes by its identity")]
        let tasks = HashSet::from([child.task(), child.join().unwrap(), task::current().unwrap()]);
        assert_eq!(tasks.len(), 2);
    });
}

#[test]
fn block_on_takes_a_future_that_borrows_and_is_not_send() {
    watchdog(|| {
        let local = Rc::new(20);
        assert_eq!(marline::block_on(async { *local + std::future::ready(22).await }), 42);
    });
}

#[test]
fn a_blocking_closure_is_in_no_task_and_calls_that_need_one_say_so() {
    with_pool(1, |_| {
        assert!(marline::blocking(task::current).is_none());
        assert!(panic_message(|| marline::blocking(|| -> () { task::exit() })).contains("task"));
        assert!(panic_message(|| marline::blocking(|| drop(task::spawn_local(|| ())))).contains("task"));
    });
}
