//! Two closures, side by side.
//!
//! The second is linked into its worker's list of forks, and is queued only if somebody wants it (see
//! `runtime::queues::forks`). When the first closure returns, there are three cases:
//!
//! - The fork was never queued. The second closure is simply called.
//! - It was queued and is still the newest job in this worker's deque. It is taken back, and called.
//! - Otherwise the `join` waits on the fork's latch. Whoever runs the job counts that down: a thief, or this same
//!   worker on another fiber.
//!
//! Only the first case is compiled for each call. The rest reaches the closures through pointers, and is compiled once.

use std::cell::{Cell, UnsafeCell};
use std::hint::unreachable_unchecked;
use std::mem::{self, ManuallyDrop, MaybeUninit};
use std::panic::Location;
use std::ptr::{self, NonNull};

use crate::base::{Defer, Id};
use crate::context::region::{FORK_QUEUED, FORK_STARTED};
use crate::context::spans::Inherited;
use crate::context::unwind::{Cancellation, Caught, Payload};
use crate::context::{self, Env, Region, cancel, spans, strand, unwind};
use crate::fiber::StackSize;
use crate::runtime::{self, Fork, ForkList, Job, JobOps, JobRef, Worker, isolate};
use crate::wait::{Latch, Reason, Site};

/// Runs `a` and `b`, in parallel if a worker is free, and gives both results. Either may wait for the other.
///
/// It may wait, and is a cancellation point. `a` always runs, on the calling thread. Both are part of the calling task,
/// but each has its own [`task_local!`](crate::task_local)s. If a cancellation skips `b` or stops either closure,
/// `join` unwinds once both have ended. Outside a task it costs as much as a spawn.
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
/// If either closure does. The other is cancelled, and has ended by then. Also if the scheduler has been dropped, or if
/// the default scheduler is needed and cannot start.
#[inline(always)]
#[track_caller]
pub fn join<A, B, RA, RB>(a: A, b: B) -> (RA, RB)
where
    A: FnOnce() -> RA + Send,
    B: FnOnce() -> RB + Send,
    RA: Send,
    RB: Send,
{
    join_as::<false, false, A, B, RA, RB>(Location::caller(), a, b)
}

/// As [`join`], with the line that a dump gives for its wait.
pub(crate) fn join_at(site: Site, a: impl FnOnce() + Send, b: impl FnOnce() + Send) {
    join_as::<false, false, _, _, (), ()>(site, a, b);
}

/// As [`join`], where `helper` only takes a share of the work of `own`. So it need not run once `own` has ended, and
/// only the two themselves can tell whether a cancellation has left anything undone.
///
/// A helper that `is_spare` is not pressed on idle workers, though it is queued as usual if `own` waits.
pub(crate) fn join_helper(site: Site, is_spare: bool, own: &dyn Fn(), helper: &(dyn Fn() + Sync)) {
    let join = if is_spare { join_as::<true, true, _, _, (), ()> } else { join_as::<true, false, _, _, (), ()> };
    join(site, own, helper);
}

// Out of line, so that the closures are inlined here and a recursion's leaves need no frame.
#[inline(never)]
fn join_as<const IS_HELPER: bool, const IS_SPARE: bool, A, B, RA, RB>(site: Site, a: A, b: B) -> (RA, RB)
where
    A: FnOnce() -> RA,
    B: FnOnce() -> RB + Send,
    RB: Send,
{
    let ops = const { &Second::<B, RB>::ops(IS_HELPER) };
    // SAFETY: the references end with this call.
    let (forks, parent) = unsafe { (ForkList::current(), context::current()) };
    let is_plain = || parent.is_known_uncancelled() && !std::thread::panicking() && !spans::are_tracked();
    // SAFETY: `ops` were made for these types.
    let Some(forks) = forks.filter(|_| is_plain()) else { return unsafe { join_with_care(site, ops, a, b) } };

    // SAFETY: `second` stays where it is, inside `parent`, and every way out of this function ends its fork.
    let header = Header::new(ops, unsafe { Region::strand(parent, parent.env()) }, Some(forks));
    let second = Second::wrapped(MaybeUninit::new(header), b, ManuallyDrop::new);
    // SAFETY: the fork is new, comes first in `second`, and is changed only through its cells. Nothing unwinds before
    // it is popped, and `a` cannot leave a later fork on the list.
    let fork = unsafe {
        let fork: *const Fork = (&raw const second).cast();
        context::set_current(&(*fork).region);
        answer_if(forks.push(fork) && !IS_SPARE);
        &*fork
    };
    // SAFETY: the fork is the newest again. Unlike the answer above, this one is needed for safety: it waits for any
    // thief that is still reading the fork.
    let pop = || answer_if(unsafe { forks.pop(fork) });
    // Popping on each path spares the usual one a test of which it is.
    let first = match unwind::catch(a) {
        Ok(first) => {
            pop();
            // No flag is set, so the fork was not queued and the first closure has left nothing in the region. The
            // second can use the same one.
            if fork.region.is_untouched() {
                // SAFETY: the fork is in no list and no queue.
                let ending = Defer(|| unsafe { end(fork, parent) });
                // SAFETY: nobody else has the side, which still has its closure. This is the only use of that.
                let b = unsafe {
                    if let Side::Closure(b) = &*second.side.get() { ptr::read(b) } else { unreachable_unchecked() }
                };
                let results = (first, b());
                if fork.region.is_untouched() && parent.env().interruptible.is_none() {
                    // Nothing is left to clean up, and nothing can have cut either closure short.
                    mem::forget(ending);
                    // SAFETY: `parent` was current before the fork's region, which is not used again.
                    unsafe { context::set_current(parent) };
                } else {
                    drop(ending);
                    cancel::checkpoint_if_cut_short(&fork.region);
                }
                return results;
            }
            Ok(first)
        }
        Err(payload) => {
            pop();
            Err(payload)
        }
    };
    // SAFETY: the fork's region is current, and the fork has been popped.
    unsafe { finish_typed(&second, site, first) }
}

/// Gets the second result when that takes more than a call.
///
/// # Safety
/// As for [`finish`].
#[cold]
#[inline(never)]
unsafe fn finish_typed<B: FnOnce() -> RB, RA, RB>(second: &Second<B, RB>, site: Site, first: Caught<RA>) -> (RA, RB) {
    let (mut first, failure) = first.map_or_else(|failure| (None, Some(failure)), |result| (Some(result), None));
    // SAFETY: the caller's contract. If `finish` returns, both results are there, and are ours.
    unsafe {
        finish(ptr::from_ref(second).cast(), site, failure, &mut |_| drop(first.take()));
        (first.unwrap_unchecked(), (*second.side.get()).take_result())
    }
}

/// For a thread that has no list of forks, and for a caller that may be cancelled, unwinding or inside a span.
///
/// # Safety
/// `ops` are those of a `Second<B, RB>`.
#[cold]
#[inline(never)]
unsafe fn join_with_care<A, B, RA, RB>(site: Site, ops: &'static ForkOps, a: A, b: B) -> (RA, RB)
where
    A: FnOnce() -> RA,
    B: FnOnce() -> RB + Send,
    RB: Send,
{
    let mut first = Side::Closure(a);
    let mut second = Second::wrapped(MaybeUninit::uninit(), b, |second| second);
    // SAFETY: the second is new, and stays where it is.
    unsafe { run(site, &mut |is_call| first.step(is_call), (&raw const second).cast(), ops) };
    (first.take_result(), second.side.get_mut().take_result())
}

/// One closure of a `join`, whose result takes its place.
enum Side<F, R> {
    // If the tag of a closure were zero, the compiler would clear all the memory between it and the header's span.
    Empty,
    Closure(F),
    Done(R),
}

/// Calls the closure of a [`Side`] or, given false, drops whatever the side holds.
type Step<'a> = &'a mut dyn FnMut(bool);

/// A side is as large as its result, and in an unoptimised build each move of one takes that much stack. So the moves
/// are made in functions of their own, whose frames are gone while a closure runs.
impl<F: FnOnce() -> R, R> Side<F, R> {
    fn step(&mut self, is_call: bool) {
        if let Some(closure) = self.take_closure().filter(|_| is_call) {
            self.set_result(closure());
        }
    }

    fn take_closure(&mut self) -> Option<F> {
        if let Side::Closure(closure) = mem::replace(self, Side::Empty) { Some(closure) } else { None }
    }

    fn set_result(&mut self, result: R) {
        *self = Side::Done(result);
    }

    fn take_result(&mut self) -> R {
        let Side::Done(result) = mem::replace(self, Side::Empty) else { unreachable!("the closure has returned") };
        result
    }
}

/// `Err(None)` is a closure that was cancelled before it started.
type Outcome = Result<(), Option<Payload>>;

/// The part of a [`Second`] that does not depend on its types. The fork comes first, so that a thief can get here from
/// the job.
#[repr(C)]
struct Header {
    fork: Fork,
    span: Option<NonNull<Inherited>>,
    /// Written by a thief.
    outcome: MaybeUninit<Cell<Outcome>>,
}

/// The second closure of a `join` and its fork, on the stack of that call. The unsafe functions that take one count on
/// its header having been made with its own [`Second::ops`].
#[repr(C)]
struct Second<B, R> {
    header: UnsafeCell<MaybeUninit<Header>>,
    side: UnsafeCell<Side<B, R>>,
}

/// The operations of a fork's job come first, so that they lead to the rest.
#[repr(C)]
struct ForkOps {
    job: JobOps,
    /// The [`Step`] of the side that is behind this header.
    step: unsafe fn(*const Header, bool),
}

impl<B: FnOnce() -> R + Send, R: Send> Second<B, R> {
    /// Makes one and gives it to `wrap`, which spares the caller's frame a copy.
    fn wrapped<T>(header: MaybeUninit<Header>, closure: B, wrap: impl FnOnce(Self) -> T) -> T {
        wrap(Second { header: header.into(), side: Side::Closure(closure).into() })
    }

    const fn ops(is_helper: bool) -> ForkOps {
        let job = JobOps { settle_if_cancelled, is_optional: is_helper, ..JobOps::new(run_queued) };
        // SAFETY: the header is the start of such a value, whose side the caller has to itself.
        ForkOps { job, step: |this, is_call| unsafe { (*(*this.cast::<Self>()).side.get()).step(is_call) } }
    }
}

impl Header {
    /// `region` is the fork's, which [`end`] ends.
    #[inline(always)]
    fn new(ops: &'static ForkOps, region: Region, list: Option<&ForkList>) -> Header {
        ptr::from_ref(ops).expose_provenance();
        Header { fork: Fork::new(&ops.job, region, list), span: None, outcome: MaybeUninit::uninit() }
    }

    /// # Safety
    /// This points to the whole of a [`Second`], whose side no other thread is using.
    unsafe fn step(this: *const Header, is_call: bool) {
        // SAFETY: a fork's job has the operations of a `ForkOps`, whose provenance `new` has exposed.
        unsafe {
            ((*ptr::with_exposed_provenance::<ForkOps>(ptr::from_ref((*this).fork.job.ops).addr())).step)(this, is_call)
        }
    }
}

/// A whole `join`, for any thread and any caller. If it returns, both sides hold their results.
///
/// # Safety
/// `second` is a [`Second`] that has no header yet, and `ops` are its own.
unsafe fn run(site: Site, first: Step<'_>, second: *const Header, ops: &'static ForkOps) {
    let span = Inherited::current();
    let mut run_with = |list: Option<&ForkList>, offer: &dyn Fn()| {
        // SAFETY: the header is not in use yet, and the current region outlasts it. Nothing unwinds before `finish`,
        // and `offer` has pushed the fork on the list, if there is one.
        unsafe {
            let header = Header::new(ops, Region::strand(context::current(), context::current().env()), list);
            second.cast_mut().write(Header { span: span.as_ref().map(NonNull::from), ..header });
            context::set_current(&(*second).fork.region);
            offer();
            let failure = unwind::catch(|| first(true)).err();
            answer_if(list.is_some_and(|list| list.pop(&(*second).fork)));
            finish(second, site, failure, first);
        }
    };
    // SAFETY: the list outlasts this call. The fork is pushed, or else queued, once.
    cancel::apart_from_panics(|| unsafe {
        match ForkList::current() {
            Some(list) => run_with(Some(list), &|| answer_if(list.push(second.cast()))),
            None => with_queue(|enqueue| run_with(None, &|| enqueue(Fork::into_job(second.cast())))),
        }
    });
}

/// For what a push or a pop of a fork gives.
#[inline(always)]
fn answer_if(is_asked: bool) {
    if is_asked {
        Worker::answer_attention(true);
    }
}

/// Calls `f` with a way to queue a job, which is sure to be run for as long as `f` lasts.
fn with_queue(f: impl FnOnce(&dyn Fn(JobRef))) {
    let priority = context::with_current(|region| region.env().priority);
    runtime::with_current(|runtime| {
        if let Some(isolated) = isolate::queue_for_children(runtime) {
            return f(&|job| assert!(isolated.push(job).is_ok(), "an isolation outlasts its joins"));
        }
        let _open = runtime.tasks.keep_open().expect("`join` was called after its scheduler had been dropped");
        f(&|job| runtime.inject(job, priority));
    });
}

/// Ends the fork's region, and goes back to `parent`.
///
/// # Safety
/// The fork's region is current, and nothing else refers to it.
#[inline(never)]
unsafe fn end(fork: &Fork, parent: &Region) {
    // SAFETY: nothing else refers to the region, and `parent` was current before it.
    unsafe {
        if !fork.region.is_untouched() {
            strand::drop_locals_of(&fork.region);
            fork.region.end();
        }
        context::set_current(parent);
    }
}

/// Sees to the second side once the `first` has ended, perhaps with a `failure`, and ends the `join`. If this returns,
/// both results are in place. If it unwinds, it has dropped them.
///
/// # Safety
/// This points to the whole of a [`Second`], whose fork's region is current. The fork is in no list of forks.
#[inline(never)]
unsafe fn finish(this: *const Header, site: Site, failure: Option<Payload>, first: Step<'_>) {
    // SAFETY: the caller's contract. A fork's region has a parent, and never moves.
    let (fork, parent) = unsafe { (&(*this).fork, (*this).fork.region.parent().unwrap_unchecked()) };
    if failure.is_some() {
        fork.region.cancel();
    }
    strand::drop_locals_of(&fork.region);
    let take_entry = |job: &Job| Worker::with_current(|worker| worker?.queues.take_back(job, parent.env().priority));
    // SAFETY: the closure is called here only if its job was never queued, or has been taken back. Otherwise the thief
    // writes the outcome before it opens the latch. Either way nobody else refers to the fork afterwards.
    unsafe {
        let second = if !fork.region.has(FORK_QUEUED) || fork.take_back(take_entry) {
            strand::run(&fork.region, parent.env(), |root| call(this, root))
        } else {
            wait_for_thief(fork, site);
            (*this).outcome.assume_init_read().into_inner()
        };
        end(fork, parent);
        let is_cut_short = || cancel::is_cut_short(&fork.region) && parent.is_cancelled() && cancel::may_throw();
        if failure.is_some() || second.is_err() || is_cut_short() {
            cancel::run_destructors(&mut || first(false));
            cancel::run_destructors(&mut || Header::step(this, false));
            rethrow([failure, second.err().flatten()]);
        }
    }
}

/// Calls the second closure in the strand whose root is `root`, unless it is cancelled. A failure cancels the first.
///
/// # Safety
/// This points to the whole of a [`Second`], whose closure is not otherwise used.
unsafe fn call(this: *const Header, root: &Region) -> Outcome {
    // SAFETY: the caller's contract. The span is on the stack of the `join`.
    let (fork, span, step) =
        unsafe { (&(*this).fork, (*this).span.map(|it| it.as_ref()), |it| Header::step(this, it)) };
    let outcome = if !fork.job.ops.is_optional && cancel::may_throw() && root.observe_cancellation() {
        cancel::run_destructors(&mut || step(false));
        Err(None)
    } else {
        unwind::catch(|| Inherited::run_in(span, &mut || step(true))).map_err(Some)
    };
    outcome.inspect_err(|_| fork.region.cancel())
}

/// The `JobOps::run` of a fork.
///
/// # Safety
/// The job is the start of a `Second` that has been queued, and the caller is a worker.
unsafe fn run_queued(job: NonNull<Job>) {
    let this = job.cast::<Header>().as_ptr();
    // SAFETY: the job runs once. The `join` stays, and looks at neither the closure nor the outcome, until the latch
    // opens.
    unsafe {
        let call = |root: &Region| (&raw mut (*this).outcome).write(MaybeUninit::new(call(this, root).into()));
        (*this).fork.region.mark(FORK_STARTED);
        run_apart(&raw const (*this).fork.region, (*this).fork.latch(), &call);
    }
}

/// Runs `side` as a strand below `parent`, and counts down `latch`.
///
/// # Safety
/// The caller is a worker, and one child of the latch, until which `parent` lasts. `side` does not unwind.
pub(super) unsafe fn run_apart(parent: *const Region, latch: *const Latch, side: &dyn Fn(&Region)) {
    // SAFETY: the caller's contract.
    let (worker, parent) = unsafe { (Worker::current(), &*parent) };
    // A side is no task, so it must not hold up those who are waiting for one that this worker has ended.
    if worker.has_retired_task.take() {
        worker.runtime.tasks.notify_if_drained();
    }
    let env = Env { hooks: None, panics_outside: 0, ..*parent.env() };
    // SAFETY: the side does not unwind, and has no hooks.
    let mut run = || unsafe { worker.run_strand(parent, (env, Id::from_word(latch.addr())), side, |_, ()| ()) };
    // Part of a task that asked for a larger stack gets one too, if the system has one to give.
    let size = env.stack.and_then(|stack| StackSize::new(stack.size).ok()).filter(|&size| size > worker.stack_size());
    if size.is_none_or(|size| worker.call_on_stack(size, &mut run).is_err()) {
        run();
    }
    // SAFETY: this is the child's last act.
    unsafe { Latch::count_down(latch, 1) };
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
        let may_need_sweep = !fork.region.has(FORK_STARTED) && !runtime.is_simulated();
        let on_cancel = may_need_sweep.then_some((&fork.region, || runtime.sweep_while_waiting()));
        // SAFETY: a queued fork has a latch, and no more code runs directly in its region.
        unsafe { (*fork.latch()).wait(1, (Reason::Join, site), on_cancel) };
    });
}

/// Orders failures by how likely each is to have caused the others. A side that fails cancels its partners, so an
/// ordinary cancellation is the cause only if there is neither a panic nor one with a target, such as that of `exit`.
pub(super) fn rank(failure: &Option<Payload>) -> u8 {
    match failure.as_ref().map(Cancellation::of) {
        Some(None) => 0,
        Some(Some(cancellation)) if cancellation.target.is_some() => 1,
        Some(Some(_)) => 2,
        None => 3,
    }
}

/// Throws the failure that caused the other.
#[cold]
pub(super) fn rethrow(mut payloads: [Option<Payload>; 2]) -> ! {
    payloads.sort_by_key(rank);
    let [chosen, other] = payloads;
    cancel::discard(other);
    chosen.map_or_else(|| cancel::throw(), |payload| unwind::resume(payload))
}
