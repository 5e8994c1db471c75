//! Tasks that borrow.

use std::marker::PhantomData;
use std::panic::Location;

use super::header::{Header, SpawnOptions};
use super::{Place, ScopedJoinHandle, cell};
use crate::context::unwind::{self, Cancellation, Payload};
use crate::context::{self, Region, cancel, spans};
use crate::runtime::{self, GroupFailure, Runtime, TaskGroup, Worker, isolate};
use crate::{base::impl_debug, wait::Site};

/// Spawns tasks that may borrow anything that outlives the call to [`scope`].
///
/// ```
/// marline::scope(|s| {
///     let slow = s.spawn(|| marline::sleep(std::time::Duration::MAX));
///     s.spawn(|| s.cancel()); // Children may use the scope too.
///     assert!(slow.join().unwrap_err().is_cancelled());
/// });
/// ```
pub struct Scope<'scope, 'env: 'scope> {
    pub(crate) group: TaskGroup<'scope>,
    pub(crate) runtime: &'scope Runtime,
    _invariant: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

impl std::panic::RefUnwindSafe for Scope<'_, '_> {}

/// Runs `f`, which may spawn tasks that borrow, and waits for all of them.
///
/// `f` always runs, on the calling thread. A cancellation point, though the wait is never cut short: if the caller is
/// cancelled, so are the children. If that skips or stops any of them, or came before the call, `scope` unwinds once
/// they have all ended. Otherwise it returns as usual.
///
/// ```
/// let mut rows = vec![vec![0u8; 1024]; 64];
/// marline::scope(|s| {
///     for (index, row) in rows.iter_mut().enumerate() {
///         s.spawn(move || row.fill(index as u8));
///     }
/// });
/// assert_eq!(rows[63][0], 63);
/// ```
///
/// # Panics
/// If `f` panics, which cancels the children; or if a child whose handle was dropped does, which cancels `f` and the
/// other children. A child's panic goes to `join` instead if its handle is joined.
///
/// Also if children were lost that nobody would miss otherwise: to a
/// [`cancel_all`](crate::scheduler::Handle::cancel_all) called from outside the scope, or because the scheduler had
/// shut down. And if the default scheduler is needed and cannot start.
#[track_caller]
pub fn scope<'env, R>(f: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> R) -> R {
    scope_on(None, f)
}

/// As [`scope`], with the children on `runtime`, or else on the current scheduler.
#[inline(always)]
#[track_caller]
pub(crate) fn scope_on<'env, R>(
    runtime: Option<&Runtime>,
    f: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> R,
) -> R {
    let (mut f, mut value) = (Some(f), None);
    let outcome = run(runtime, Location::caller(), &mut |scope| value = f.take().map(|f| f(scope)));
    match (outcome, value) {
        ((None, None), Some(value)) => value,
        ((own, failure), value) => {
            drop(value);
            fail(own, failure)
        }
    }
}

type Body<'a, 'env> = &'a mut dyn for<'scope> FnMut(&'scope Scope<'scope, 'env>);

/// What the scope's own closure threw, and what went wrong with its children.
type Failures = (Option<Payload>, Option<GroupFailure>);

/// A scope has two or three regions, each below the last: `body` for its own closure, a cancel root if `cancel_all`
/// could not reach its children otherwise, and `children`, which [`Scope::cancel`] cancels.
fn run(chosen: Option<&Runtime>, site: Site, f: Body<'_, '_>) -> Failures {
    let mut run_in = |runtime: &Runtime, body: &Region| {
        let was_cancelled = !body.is_known_uncancelled() && body.is_cancelled();
        body.will_spawn();
        // The cancel root above a task of another scheduler is not this one's.
        let is_foreign = chosen.is_some() && Runtime::of(body).is_some_and(|it| !std::ptr::eq(it, runtime));
        let failures = if body.env().needs_cancel_root || is_foreign {
            runtime.tasks.with_scope_root(body, |root| run_and_wait(runtime, body, root, site, f))
        } else {
            run_and_wait(runtime, body, body, site, f)
        };
        let (None, None) = failures else { return failures };
        let check = || if was_cancelled { cancel::checkpoint() } else { cancel::checkpoint_if_cut_short(body) };
        (unwind::catch(check).err(), None)
    };
    let mut run_on = |runtime: &Runtime| cancel::shield_if_unwinding(|| context::nest(|body| run_in(runtime, body)));
    if let Some(chosen) = chosen { run_on(chosen) } else { runtime::with_current(run_on) }
}

/// Nothing here unwinds, so every child has ended when this returns.
#[inline(always)]
fn run_and_wait(runtime: &Runtime, body: &Region, root: &Region, site: Site, f: Body<'_, '_>) -> Failures {
    let isolated = isolate::queue_for_scope(runtime);
    root.with_child(
        #[inline(always)]
        |children| {
            let group = TaskGroup::new([body, root, children], isolated.as_deref(), site);
            let scope = Scope { group, runtime, _invariant: PhantomData };
            let thrown = unwind::catch(|| f(&scope)).err();
            if thrown.is_some() {
                children.cancel();
            }
            Worker::if_current(|worker| worker.run_children(&scope.group));
            if !scope.group.is_done() {
                runtime.abort_if_inherited();
            }
            scope.group.wait((!runtime.is_simulated()).then_some(|| runtime.sweep_while_waiting()));
            (thrown, scope.group.take_failure())
        },
    )
}

#[cold]
#[track_caller]
fn fail(own: Option<Payload>, failure: Option<GroupFailure>) -> ! {
    match (own, failure) {
        // The child's panic came first, and may well be the cause of the other.
        (own, Some(GroupFailure::Panic(panic))) => {
            cancel::discard(own);
            unwind::resume(panic)
        }
        (Some(own), failure) if !(Cancellation::is(&own) && matches!(failure, Some(GroupFailure::ForgottenPanic))) => {
            unwind::resume(own)
        }
        (_, Some(GroupFailure::ForgottenPanic)) => panic!("a scoped task panicked, and its handle was forgotten"),
        (_, failure) => {
            cancel::checkpoint();
            let is_cancel_all = matches!(failure, Some(GroupFailure::CancelAll));
            let cause = if is_cancel_all { "`cancel_all`" } else { "the scheduler's shutdown" };
            panic!("this scope's work is incomplete: {cause} cancelled some of its tasks")
        }
    }
}

impl<'scope> Scope<'scope, '_> {
    /// Starts a task that the scope will wait for. Never waits.
    #[inline]
    #[track_caller]
    pub fn spawn<F, T>(&'scope self, f: F) -> ScopedJoinHandle<'scope, T>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        self.spawn_at(Place::Any, SpawnOptions::inherited(), f)
    }

    /// `place` must exist in the scope's scheduler.
    #[inline(always)]
    pub(super) fn spawn_at<F, T>(&'scope self, place: Place, options: SpawnOptions, f: F) -> ScopedJoinHandle<'scope, T>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        // SAFETY: the group is waited for before `'scope` ends.
        let handle = unsafe { cell::spawn(self.runtime, Some(&self.group), place, options, spans::inherit(f)) };
        ScopedJoinHandle(handle, PhantomData)
    }

    /// Starts a task on the calling thread, if that is a worker of the scope's scheduler.
    ///
    /// # Safety
    /// The caller joins the task before anything that `f` borrows ends.
    pub(crate) unsafe fn spawn_here(&'scope self, f: impl FnOnce() + Copy) -> Option<ScopedJoinHandle<'scope, ()>> {
        let mut options = SpawnOptions::inherited();
        options.site = self.group.site;
        let is_worker = Worker::with_current(|worker| worker.is_some_and(|worker| worker.serves(self.runtime)));
        // SAFETY: the closure runs on this thread or not at all, and the caller vouches for its lifetime.
        let spawn = || unsafe { cell::spawn(self.runtime, Some(&self.group), Place::Here, options, spans::inherit(f)) };
        is_worker.then(|| ScopedJoinHandle(spawn(), PhantomData))
    }

    /// Starts a task that has no handle, and whose name costs nothing until somebody asks for it.
    #[inline(always)]
    pub(crate) fn spawn_named(&'scope self, name: &'scope String, f: impl FnOnce() + Send + 'scope) {
        // SAFETY: the name outlasts the scope.
        self.spawn_at(Place::Any, unsafe { SpawnOptions::named(name, self.group.site) }, f);
    }

    /// Counts the calling task as ended, and the rest of its closure as a new one from [`Scope::spawn_named`]. False,
    /// with nothing done, if anybody could tell the difference or if the worker has other things to see to.
    #[inline(always)]
    pub(crate) fn reuse_task(&'scope self, name: &'scope String) -> bool {
        Worker::with_current(|worker| {
            context::with_current(|region| {
                let (Some(worker), Some(task)) = (worker, region.env().task.map(Header::of)) else { return false };
                let is_as_new = region.is_child_of(self.group.children)
                    && region.is_untouched()
                    && region.is_known_uncancelled()
                    && task.state.is_known_only_to_runner();
                // SAFETY: the caller is a child of this scope, which the name outlasts.
                is_as_new && worker.reuse_task(|| unsafe { task.rename(name) })
            })
        })
    }

    /// Has each worker start the newest of its tasks first, for a caller that chooses the order by itself.
    pub(crate) fn start_newest_first(&self) {
        self.group.is_ordered.store(false, std::sync::atomic::Ordering::Relaxed);
    }

    /// Cancels the scope's tasks, those spawned later too, but not its own closure. Never waits.
    pub fn cancel(&self) {
        self.group.children.cancel();
    }
}

impl_debug!([] Scope<'_, '_>, |it| { cancelled: it.group.children.is_cancelled_directly() } ..);
