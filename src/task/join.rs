//! Two closures, side by side.
//!
//! The second is linked into its worker's list of forks, and is queued only if somebody wants it (see
//! `runtime::queue::forks`). When the first closure returns, there are three cases:
//!
//! - The fork was never queued. The second closure is simply called.
//! - It was queued and is still the newest job in this worker's deque. It is taken back, and called.
//! - Otherwise the `join` waits on the fork's latch. Whoever runs the job counts that down: a thief, or this same
//!   worker on another fiber.

use std::cell::UnsafeCell;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::panic::Location;
use std::ptr::{self, NonNull};

use crate::base::{Defer, Id};
use crate::context::unwind::{self, Cancellation, Payload};
use crate::context::{self, Priority, Region, cancel, spans, strand};
use crate::fiber::StackSize;
use crate::runtime::{self, Fork, ForkList, Job, JobOps, JobRef, Runtime, Worker, isolate};
use crate::wait::{Latch, Reason, Site};

/// `Err(None)` is a closure that was cancelled before it started.
type SideResult<R> = Result<R, Option<Payload>>;

/// The second closure and its result, on the stack of the `join`. The fork comes first, so that a thief can get here
/// from the job.
#[repr(C)]
struct Second<B, R> {
    fork: Fork,
    closure: ManuallyDrop<B>,
    outcome: UnsafeCell<MaybeUninit<SideResult<R>>>,
}

/// Runs `a` and `b`, in parallel if a worker is free, and gives both results. Either may wait for the other.
///
/// `a` runs on the calling thread. Both are part of the calling task, but each has its own
/// [`task_local!`](crate::task_local)s. If the caller is cancelled, `join` unwinds once both have ended. It ends with
/// a [`checkpoint`](super::checkpoint). Outside a task it costs as much as a spawn.
///
/// `b` may never run: it is dropped if it has not started when `a` panics or the caller is cancelled. And `join` may
/// run other tasks on the calling thread, even if neither closure waits. So it must not be called with a lock from
/// `std` held, except under [`isolate`](super::isolate).
///
/// ```
/// fn sum(values: &[u64]) -> u64 {
///     if values.len() <= 1024 {
///         return values.iter().sum();
///     }
///     let (left, right) = values.split_at(values.len() / 2);
///     let (left, right) = marline::join(|| sum(left), || sum(right));
///     left + right
/// }
/// assert_eq!(sum(&[1; 100_000]), 100_000);
/// ```
///
/// # Panics
/// If either closure does. The other is cancelled, and has ended by then.
#[inline(always)]
#[track_caller]
pub fn join<A, B, RA, RB>(a: A, b: B) -> (RA, RB)
where
    A: FnOnce() -> RA + Send,
    B: FnOnce() -> RB + Send,
    RA: Send,
    RB: Send,
{
    join_at(Location::caller(), a, b)
}

/// As [`join`], with the line that a dump gives for its wait.
// Out of line, so that the closures are inlined here and a recursion's leaves need no frame.
#[inline(never)]
pub(crate) fn join_at<A, B, RA, RB>(site: Site, a: A, b: B) -> (RA, RB)
where
    A: FnOnce() -> RA + Send,
    B: FnOnce() -> RB + Send,
    RA: Send,
    RB: Send,
{
    let b = spans::inherit(b);
    // SAFETY: the reference ends with this call.
    match unsafe { ForkList::current() } {
        Some(forks) if !std::thread::panicking() => join_lazily(forks, site, a, b),
        _ => join_eagerly(site, a, b),
    }
}

/// `forks` is the current list.
#[inline(always)]
fn join_lazily<A, B, RA, RB>(forks: &ForkList, site: Site, a: A, b: B) -> (RA, RB)
where
    A: FnOnce() -> RA,
    B: FnOnce() -> RB + Send,
    RB: Send,
{
    // SAFETY: the reference ends with this call.
    let parent = unsafe { context::current() };
    // SAFETY: `second` stays where it is, and every way out of this function goes through `Second::end`.
    let second = unsafe { Second::new(parent, Some(forks), b) };
    // SAFETY: the fork is new. Nothing unwinds before it is popped, and `a` cannot leave a later fork on the list.
    let first = unsafe {
        context::set_current(&second.fork.region);
        if forks.push((&raw const second).cast()) {
            Worker::answer_current_attention();
        }
        let first = unwind::catch(a);
        // Unlike the call above, this one is needed for safety: it waits for any thief that is still reading the fork.
        if forks.pop(&second.fork) {
            Worker::answer_current_attention();
        }
        first
    };
    let results = match first {
        // No flag is set, so the fork was not queued and the first closure has left nothing in the region. The second
        // can use the same one.
        Ok(first) if second.fork.region.is_untouched() => {
            // SAFETY: the fork is in no list and no queue.
            let _end = Defer(|| unsafe { second.end(parent) });
            // SAFETY: nobody else has the closure, and this is its only use.
            (first, unsafe { ptr::read(&*second.closure) }())
        }
        // SAFETY: the fork's region is current, and the fork has been popped.
        first => unsafe { second.finish(parent, site, first) },
    };
    cancel::checkpoint_after_catch(parent);
    results
}

/// As [`join`], but nobody else can take the second closure until the first has called the function that it is given.
/// That function neither waits nor unwinds. The first closure is also given the fork's region.
///
/// # Panics
/// Unless the thread has a list of forks.
pub(crate) fn join_on_demand<A, B, RA, RB>(site: Site, a: A, b: B) -> (RA, RB)
where
    A: FnOnce(&Region, &dyn Fn()) -> RA,
    B: FnOnce() -> RB + Send,
    RB: Send,
{
    let b = spans::inherit(b);
    let join = |parent: &Region, worker: &Worker| {
        // SAFETY: `second` stays where it is, and nothing unwinds between its queueing and `finish`.
        unsafe {
            let second = Second::new(parent, None, b);
            let queue = || {
                if !second.fork.region.is_fork_queued() {
                    worker.push(Fork::into_job((&raw const second).cast()), parent.env().priority);
                }
            };
            context::set_current(&second.fork.region);
            second.finish(parent, site, unwind::catch(|| a(&second.fork.region, &queue)))
        }
    };
    let (results, closing) = cancel::run_construct(|| {
        Worker::with_current(|worker| {
            let worker = worker.filter(|worker| worker.shares_work()).expect("the thread has a list of forks");
            context::with_current(|parent| join(parent, worker))
        })
    });
    closing.pass();
    results
}

/// Queues the second closure at once. This is for a thread that has no deque or is isolated, or on which some stack is
/// unwinding.
#[cold]
#[inline(never)]
fn join_eagerly<A, B, RA, RB>(site: Site, a: A, b: B) -> (RA, RB)
where
    A: FnOnce() -> RA,
    B: FnOnce() -> RB + Send,
    RB: Send,
{
    let join = |parent: &Region, enqueue: &dyn Fn(JobRef)| {
        // SAFETY: `second` stays where it is, and nothing unwinds between its queueing and `finish`.
        unsafe {
            let second = Second::new(parent, None, b);
            enqueue(Fork::into_job((&raw const second).cast()));
            context::set_current(&second.fork.region);
            second.finish(parent, site, unwind::catch(a))
        }
    };
    let (results, closing) = cancel::run_construct(|| {
        context::with_current(|parent| with_queue(parent.env().priority, |enqueue| join(parent, enqueue)))
    });
    closing.pass();
    results
}

/// Calls `f` with a way to queue a job, which is sure to be run for as long as `f` lasts.
fn with_queue<R>(priority: Priority, f: impl FnOnce(&dyn Fn(JobRef)) -> R) -> R {
    runtime::with_current(|runtime| {
        Worker::with_current(|worker| {
            let worker = worker.filter(|worker| worker.shares_work());
            let open = worker.is_none().then(|| runtime.tasks.keep_open());
            // A main task may outlast its scheduler, and `join` has no way to fail.
            let runtime = if matches!(open, Some(None)) { Runtime::default_instance() } else { runtime };
            match (isolate::lease_team(runtime), worker) {
                (Some(team), _) => f(&|job| isolate::push(&team, job, priority)),
                (None, Some(worker)) => f(&|job| worker.push(job, priority)),
                (None, None) => f(&|job| runtime.inject(job, priority)),
            }
        })
    })
}

/// # Safety
/// The job is a fork that is in a queue.
unsafe fn settle_if_cancelled(job: NonNull<Job>) -> bool {
    // SAFETY: the `join` stays until the job has run.
    let region = unsafe { &job.cast::<Fork>().as_ref().region };
    let is_cancelled = cfg!(panic = "unwind") && region.observe_cancellation();
    if is_cancelled {
        region.cancel();
    }
    is_cancelled
}

/// Waits for a fork that another fiber or thread is to run.
///
/// # Safety
/// The fork has been queued, and its first closure has ended. This is called once.
unsafe fn wait_for_thief(fork: &Fork, site: Site) {
    runtime::with_current(|runtime| {
        // Watching for a cancellation has a cost, which a fork that has started need not pay.
        let may_need_sweep = !fork.region.has_fork_started() && !runtime.is_simulated();
        let on_cancel = may_need_sweep.then_some((&fork.region, || runtime.sweep_while_waiting()));
        // SAFETY: a queued fork has a latch, and no more code runs directly in its region.
        unsafe { (*fork.latch()).wait(1, (Reason::Join, site), on_cancel) };
    });
}

impl<B: FnOnce() -> R + Send, R: Send> Second<B, R> {
    const OPS: JobOps = JobOps { settle_if_cancelled, ..JobOps::new(Self::run_queued) };
    /// # Safety
    /// The result stays where it is, inside `parent`, until `end`.
    #[inline(always)]
    unsafe fn new(parent: &Region, list: Option<&ForkList>, closure: B) -> ManuallyDrop<Self> {
        // SAFETY: the parent outlives the region, which `end` ends.
        let region = unsafe { Region::strand(parent, parent.env()) };
        ManuallyDrop::new(Second {
            fork: Fork::new(&Self::OPS, region, list),
            closure: ManuallyDrop::new(closure),
            outcome: UnsafeCell::new(MaybeUninit::uninit()),
        })
    }

    /// Ends the fork's region, and goes back to `parent`.
    ///
    /// # Safety
    /// The fork's region is current, and nothing else refers to it.
    #[inline(always)]
    unsafe fn end(&self, parent: &Region) {
        #[cold]
        #[inline(never)]
        unsafe fn clean_up(region: &Region) {
            strand::drop_locals_of(region);
            // SAFETY: this is the region's last use.
            unsafe { region.end() };
        }
        // SAFETY: nothing else refers to the region, and `parent` was current before it.
        unsafe {
            if !self.fork.region.is_untouched() {
                clean_up(&self.fork.region);
            }
            context::set_current(parent);
        }
    }

    /// The `JobOps::run` of a fork.
    ///
    /// # Safety
    /// The job is the start of a `Second` that has been queued, and the caller is a worker.
    unsafe fn run_queued(job: NonNull<Job>) {
        let this = job.cast::<Self>().as_ptr().cast_const();
        // SAFETY: the caller is a worker, and the `join` stays until the latch is counted down.
        let (worker, fork_region, latch) = unsafe { (Worker::current(), &(*this).fork.region, (*this).fork.latch()) };
        fork_region.mark_fork_started();
        worker.report_retired_tasks();
        // SAFETY: the job runs once. The `join` looks at neither the closure nor the outcome until the latch opens.
        let call = |root: &Region| unsafe { _ = (*(*this).outcome.get()).write((*this).call(root)) };
        let mut run =
            || worker.run_strand(fork_region, *fork_region.env(), Id::from_word(latch.addr()), call, |_, ()| ());
        // Part of a task that asked for a larger stack gets one too, if the system has one to give.
        let size = fork_region.env().stack.and_then(|stack| StackSize::new(stack.size).ok());
        if size
            .filter(|&size| size > worker.stack_size())
            .is_none_or(|size| worker.call_on_stack(size, &mut run).is_err())
        {
            run();
        }
        // SAFETY: this is the latch's one child, and the last use of the `join`.
        unsafe { Latch::count_down(latch, 1) };
    }

    /// Calls the closure in the strand whose root is `root`, unless it is cancelled. A failure cancels the first side.
    ///
    /// # Safety
    /// Called once, and the closure is not otherwise used.
    #[inline(never)]
    unsafe fn call(&self, root: &Region) -> SideResult<R> {
        // SAFETY: this is the closure's only use.
        let closure = unsafe { ptr::read(&*self.closure) };
        let outcome = if cancel::may_throw() && root.observe_cancellation() {
            cancel::discard(closure);
            Err(None)
        } else {
            unwind::catch_job(closure).map_err(Some)
        };
        if outcome.is_err() {
            self.fork.region.cancel();
        }
        outcome
    }

    /// Gets the second result when that takes more than a call, and ends the `join`.
    ///
    /// # Safety
    /// The fork's region is current, and the fork is in no list of forks.
    #[cold]
    #[inline(never)]
    unsafe fn finish<F>(&self, parent: &Region, site: Site, first: Result<F, Payload>) -> (F, R) {
        let (fork, env) = (&self.fork, parent.env());
        if first.is_err() {
            fork.region.cancel();
        }
        strand::drop_locals_of(&fork.region);
        let second = if !fork.region.is_fork_queued() || isolate::take_back(&fork.job, env.priority) {
            // SAFETY: the job was never queued, or has been taken back.
            strand::run(&fork.region, env, |root| unsafe { self.call(root) })
        } else {
            // SAFETY: the job was queued. The thief writes the outcome before it opens the latch.
            unsafe {
                wait_for_thief(fork, site);
                (*self.outcome.get()).assume_init_read()
            }
        };
        // SAFETY: the second closure has ended.
        unsafe { self.end(parent) };
        match (first, second) {
            (Ok(first), Ok(second)) => (first, second),
            (first, second) => rethrow([discard_value(first), discard_value(second).flatten()]),
        }
    }
}

/// Drops the value of a side whose partner has failed, or gives that side's own failure.
fn discard_value<T, E>(result: Result<T, E>) -> Option<E> {
    match result {
        Ok(value) => {
            cancel::discard(value);
            None
        }
        Err(failure) => Some(failure),
    }
}

/// Throws the failure that caused the other. A side that fails cancels its partner, so an ordinary cancellation is the
/// cause only if there is neither a panic nor a cancellation with a target, such as that of `exit`.
#[cold]
fn rethrow(mut payloads: [Option<Payload>; 2]) -> ! {
    let rank = |payload: &Option<Payload>| match payload.as_ref().map(Cancellation::of) {
        Some(None) => 0,
        Some(Some(cancellation)) if cancellation.target().is_some() => 1,
        Some(Some(_)) => 2,
        None => 3,
    };
    payloads.sort_by_key(rank);
    let [chosen, other] = payloads;
    cancel::discard(other);
    chosen.map_or_else(|| cancel::throw(), |payload| unwind::resume(payload))
}
