//! One closure that every idle worker runs beside its caller, as the sides of a `join` with many sides.
//!
//! The closure goes on the scheduler's board (`runtime::queues::board`). No worker may come, so it suits only helpers
//! that the caller can do without.

use std::ptr::NonNull;

use super::join::{rank, rethrow, run_apart};
use crate::base::SpinLock;
use crate::context::unwind::{self, Payload};
use crate::context::{self, Priority, Region, cancel, spans::Inherited};
use crate::runtime::{Job, JobOps, Runtime};
use crate::wait::{Latch, Reason, Site};

/// The job comes first, so that a worker can get here from it.
#[repr(C)]
struct Crew<'a> {
    job: Job,
    parent: &'a Region,
    span: Option<Inherited>,
    helper: &'a (dyn Fn() + Sync),
    /// The helpers write to these, and only read the fields above.
    ends: crossbeam_utils::CachePadded<(Latch, SpinLock<Option<Payload>>)>,
}

/// Runs `own`, and `helper` on up to `places` idle workers. `own` is told whether they have been asked.
///
/// The current region is the parent of them all. If one fails it must cancel that, and this then unwinds once all have
/// ended. The caller must not be unwinding.
///
/// # Safety
/// `own` is not suspended other than by a wait while it has been told that the workers were asked.
pub(crate) unsafe fn with_crew(
    runtime: &Runtime,
    site: Site,
    places: usize,
    own: &dyn Fn(bool),
    helper: &(dyn Fn() + Sync),
) {
    context::with_current(|parent| {
        // Isolated code keeps its children to its thread, and `Low` work may belong to the background workers.
        let is_allowed = || !context::is_isolated() && parent.env().priority != Priority::Low;
        if places == 0 || runtime.queues.sleepers.idle() == 0 || runtime.workers.len() == 0 || !is_allowed() {
            return own(false);
        }
        let job = Job { ops: const { &JobOps::new(run_helper) }, group: None };
        let ends = (Latch::new(), SpinLock::new(None)).into();
        let crew = Crew { job, parent, span: Inherited::current(), helper, ends };
        // SAFETY: nothing unwinds, and the stack is not abandoned, before every helper has been waited for.
        let Some(posting) = (unsafe { runtime.queues.post(NonNull::from(&crew).cast(), places) }) else {
            return own(false);
        };
        let failure = unwind::catch(|| own(true)).err();
        let (helpers, (latch, helpers_failure)) = (posting.close(), &*crew.ends);
        if helpers > 0 {
            runtime.abort_if_inherited();
            // SAFETY: this is the latch's owner, and its one wait.
            unsafe { latch.wait(helpers as isize, (Reason::Join, site), None::<(_, fn())>) };
        }
        drop(posting);
        let failures = [failure, if helpers > 0 { helpers_failure.lock().take() } else { None }];
        if failures.iter().any(Option::is_some) {
            rethrow(failures);
        }
        cancel::checkpoint_if_cut_short(parent);
    });
}

/// # Safety
/// The job is the start of a [`Crew`] on whose board the caller, which is a worker, has taken a place.
unsafe fn run_helper(job: NonNull<Job>) {
    // SAFETY: the crew stays until the latch is counted down.
    let crew = || unsafe { job.cast::<Crew<'_>>().as_ref() };
    let help = |_: &Region| {
        let mut run = || (crew().helper)();
        let Err(payload) = unwind::catch(|| Inherited::run_in(crew().span.as_ref(), &mut run)) else { return };
        let (mut kept, mut other) = (crew().ends.1.lock(), Some(payload));
        if rank(&other) < rank(&kept) {
            std::mem::swap(&mut *kept, &mut other);
        }
        drop(kept);
        cancel::discard(other);
    };
    // SAFETY: each place is counted once.
    unsafe { run_apart(crew().parent, &crew().ends.0, &help) };
}
