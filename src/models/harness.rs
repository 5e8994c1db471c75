//! What the models share.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fmt::Debug;
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use crate::context::unwind::{self, Cancellation};
use crate::context::{self, Env, Region, cancel};
use crate::shim::asymmetric_fence::{self, Support};
use crate::shim::atomic::AtomicBool;
use crate::shim::{Arc, FRESH_LOADS};
use crate::wait::{LocalScheduler, Wait};
use crate::wake::{Mailbox, ReadyQueue, Waiter};

/// Plain memory that only the protocol under test protects.
pub(crate) type Data = crate::shim::SharedCell<u32>;

/// A timeout that may come at any step.
pub(crate) const SOON: Duration = Duration::from_secs(1);

/// Runs `model` in every order that has at most `preemptions`, or `LOOM_MAX_PREEMPTIONS` if that is set.
pub(crate) fn check(preemptions: usize, model: fn()) {
    check_outcomes(preemptions, [()], model);
}

/// As [`check`], and the executions must between them give exactly the `expected` results.
pub(crate) fn check_outcomes<T: Ord + Debug + Send + 'static, const N: usize>(
    preemptions: usize,
    expected: [T; N],
    model: fn() -> T,
) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    let tally = std::sync::Arc::new((Mutex::new(BTreeSet::new()), AtomicUsize::new(0)));
    let shared = tally.clone();
    builder.check(move || {
        FRESH_LOADS.set(false);
        asymmetric_fence::set_support(Support::Working);
        // This makes the cancellation epoch now, or its lazy start would order the first threads that use it.
        context::with_current(Region::is_known_uncancelled);
        let outcome = model();
        shared.0.lock().unwrap().insert(outcome);
        shared.1.fetch_add(1, Relaxed);
    });
    println!("{}: {} executions", std::thread::current().name().unwrap_or("model"), tally.1.load(Relaxed));
    assert_eq!(*tally.0.lock().unwrap(), BTreeSet::from(expected));
}

/// Makes the loads of the running model read only the latest values. Races are still found, but not faults that take a
/// stale value. For models of several regions, whose flags are loaded so often that there are too many ways to be
/// stale.
pub(crate) fn skip_stale_values() {
    FRESH_LOADS.set(true);
}

/// Runs `here` on this thread and each of `others` on a new one, and joins them.
pub(crate) fn race<R>(here: impl FnOnce() -> R, others: &[&dyn Fn()]) -> R {
    let spawn = |&other: &&dyn Fn()| {
        // SAFETY: the thread is joined below, and loom never resumes it after a panic.
        loom::thread::spawn(unsafe { std::mem::transmute::<&dyn Fn(), &'static dyn Fn()>(other) })
    };
    let threads: Vec<_> = others.iter().map(spawn).collect();
    let result = here();
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    result
}

/// Runs `f` in the root region of a new task below `parent`.
pub(crate) fn task_in<R>(parent: &Region, f: impl FnOnce(&Region) -> R) -> R {
    // SAFETY: the parent outlives this call, which is the region's only use.
    unsafe { Region::strand(parent, &Env::EMPTY).enter_and_end(f) }
}

/// Runs `f` as a task below `parent`. `None` if it was cancelled.
pub(crate) fn task<R>(parent: &Region, f: impl FnOnce() -> R) -> Option<R> {
    // The catch is inside the region: loom's threads share one OS thread, so while one unwinds, all seem to.
    task_in(parent, |region| match unwind::catch(f) {
        Ok(result) => Some(result),
        Err(payload) if Cancellation::is(&payload) => {
            assert!(region.is_cancelled(), "a cancellation was thrown in a region that is not cancelled");
            None
        }
        Err(payload) => std::panic::resume_unwind(payload),
    })
}

/// Runs two tasks below `parent` while `cancel` runs. The first publishes that it has been told of the cancellation,
/// and a checkpoint in the second must then unwind. Says whether it came to that.
pub(crate) fn tell_sibling_during(parent: &Region, cancel: impl Fn()) -> bool {
    let was_told = AtomicBool::new(false);
    let first = || {
        if task_in(parent, Region::observe_latest_cancellation) {
            was_told.store(true, Release);
        }
    };
    let second = || {
        let has_heard = was_told.load(Acquire);
        assert!(!has_heard || unwind::catch(cancel::checkpoint).is_err(), "a sibling has missed the cancellation");
        has_heard
    };
    task_in(parent, |region| {
        assert!(!region.is_cancelled());
        race(second, &[&first, &cancel])
    })
}

/// Runs `f` as the only fiber of a worker, so that its waits end through `mailbox`. They must have no deadline.
pub(crate) fn as_fiber<R>(mailbox: &Arc<Mailbox>, f: impl FnOnce() -> R) -> R {
    as_fiber_among(mailbox, &[], f)
}

/// As [`as_fiber`], but at each wait of `f` the worker first runs the next of `others`, as it would another task. If
/// that one waits in turn, the worker goes on to the next. They share one stack, so a fiber resumes only once those
/// that started after it have ended. There must be enough waits for all of them to start.
pub(crate) fn as_fiber_among<R>(mailbox: &Arc<Mailbox>, others: &[&dyn Fn()], f: impl FnOnce() -> R) -> R {
    type Others<'a> = &'a [&'a dyn Fn()];
    loom::thread_local!(static OTHERS: Cell<Others<'static>> = Cell::new(&[]));
    loom::thread_local!(static WOKEN: RefCell<BTreeSet<*const Waiter>> = RefCell::default());

    fn suspend(waiter: &Waiter, _: &Wait) {
        if let Some((next, rest)) = OTHERS.with(Cell::take).split_first() {
            OTHERS.with(|others| others.set(rest));
            next();
        }
        // A fiber lower on the stack may be woken first. Its wake is kept until it is on top.
        while !WOKEN.with(|woken| woken.borrow_mut().remove(&ptr::from_ref(waiter))) {
            let next = with_ready_queue(next_ready);
            WOKEN.with(|woken| woken.borrow_mut().insert(next));
        }
    }
    let scheduler = LocalScheduler::new(ReadyQueue::new(Arc::clone(mailbox)), (suspend, || u8::MAX), None);
    // SAFETY: they are taken out again below, and loom never resumes a thread after a panic.
    OTHERS.with(|cell| cell.set(unsafe { std::mem::transmute::<Others<'_>, Others<'static>>(others) }));
    // SAFETY: `suspend` returns only once its wait has ended, and may be called at any time.
    let result = unsafe {
        ReadyQueue::set_current(ptr::from_ref(&scheduler).cast());
        let result = f();
        ReadyQueue::set_current(ptr::null());
        result
    };
    assert!(OTHERS.with(Cell::take).is_empty(), "the fiber did not wait as often as the model expects");
    assert!(scheduler.ready.is_empty(), "a fiber was woken twice");
    result
}

/// Calls `f` with the ready queue of the enclosing [`as_fiber`].
pub(crate) fn with_ready_queue<R>(f: impl FnOnce(&ReadyQueue) -> R) -> R {
    LocalScheduler::if_current(|scheduler| f(&scheduler.ready)).unwrap()
}

/// A waiter for a fiber of the enclosing [`as_fiber`].
pub(crate) fn fiber_waiter() -> Waiter {
    // SAFETY: `as_fiber` keeps the queue until its waits have ended.
    with_ready_queue(|queue| unsafe { Waiter::for_fiber(queue, Default::default()) })
}

/// Idles as a worker does, until one of its fibers is ready.
pub(crate) fn next_ready(ready: &ReadyQueue) -> *const Waiter {
    loop {
        match ready.pop() {
            Some(waiter) => return waiter.as_ptr(),
            None => ready.mailbox.sleep(None, || false),
        }
    }
}
