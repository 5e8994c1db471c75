//! What becomes of a scheduler in a child process, which has none of its threads.
//!
//! One that had no threads is *adopted*, and goes on working. Any other is *inherited*: its calls panic, its drop does
//! nothing, and if it was the default scheduler another starts in its place. The timer thread does not count, since
//! every scheduler starts that unasked, and a new one can take over.

use std::cell::Cell;
use std::sync::Once;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{Runtime, Worker};
use crate::base::{Id, fatal};
use crate::context;
use crate::sys::fork;

const REASON: &str = "this scheduler was inherited through `fork`, which left its threads in the parent process; \
                      build a new one in the child";

thread_local! {
    /// The inherited scheduler that this thread was inside when it forked, unless that was the default one.
    static FORKED_INSIDE: Cell<Option<Id>> = const { Cell::new(None) };
}

/// Which process a scheduler works in. Each field holds a generation.
pub(super) struct Lineage {
    works_in: AtomicU32,
    inherited_in: AtomicU32,
    /// The first thread of a child to set this decides for all. Two would each mistake the other's locks for those of a
    /// thread that has vanished.
    judged_in: AtomicU32,
}

impl Lineage {
    pub(super) fn new() -> Lineage {
        static WATCHING: Once = Once::new();
        fork::watch();
        WATCHING.call_once(|| fork::call_in_children(leave_inherited_scheduler));
        let [works_in, inherited_in, judged_in] = [fork::generation(); 3].map(AtomicU32::new);
        Lineage { works_in, inherited_in, judged_in }
    }
}

/// Ends a child process that is about to go on with its parent's work, or to wait for that.
#[cold]
pub(super) fn abort_child() -> ! {
    fatal(format_args!("a child process must exit or exec before it leaves the task, scope or `blocking` that forked"))
}

/// A mark for the tasks of a new scheduler, which stands for this process. A task does not know its scheduler, so those
/// of one that might be adopted get zero, which any process accepts.
pub(crate) fn origin(has_threads: bool) -> u8 {
    if has_threads { 1 + (fork::generation() % 255) as u8 } else { 0 }
}

/// For code that is about to wait for a task with this mark.
///
/// # Panics
/// If the task's scheduler is inherited.
#[inline]
pub(crate) fn refuse_foreign_origin(mark: u8) {
    assert!(mark == origin(mark != 0), "this task cannot finish: {REASON}");
}

/// Makes the thread that has forked a plain one. The paths that find a scheduler through a thread-local are too hot to
/// ask whether it is inherited.
extern "C" fn leave_inherited_scheduler() {
    // SAFETY: the child has no other thread, and `fork` is never called under this lock.
    unsafe { context::Region::release_move_lock() };
    Worker::with_current(|worker| worker.map_or((), Worker::leave_if_inherited));
    Runtime::with_explicit(|runtime| {
        if let Some(runtime) = runtime.filter(|runtime| runtime.is_inherited()) {
            FORKED_INSIDE.set((!runtime.config.is_permanent).then(|| Id::of(runtime)));
            Runtime::forget_current();
        }
    });
}

/// For code that has no current scheduler, and would use the default one.
///
/// # Panics
/// If it has lost its scheduler to a `fork`.
#[inline]
pub(super) fn refuse_if_inside_inherited() {
    if let Some(inherited) = FORKED_INSIDE.get() {
        assert!(context::with_current(|region| region.env().scheduler) != Some(inherited), "{REASON}");
    }
}

impl Runtime {
    #[inline]
    pub(crate) fn is_inherited(&self) -> bool {
        self.lineage.works_in.load(Acquire) != fork::generation() && !self.is_adopted()
    }

    /// # Panics
    /// If it is inherited.
    #[inline]
    #[track_caller]
    pub(crate) fn refuse_if_inherited(&self) {
        assert!(!self.is_inherited(), "{REASON}");
    }

    /// For code that can neither unwind nor go on without the scheduler's threads.
    #[inline]
    pub(crate) fn abort_if_inherited(&self) {
        if self.is_inherited() {
            abort_child();
        }
    }

    #[cold]
    fn is_adopted(&self) -> bool {
        let (Lineage { works_in, inherited_in, judged_in }, now) = (&self.lineage, fork::generation());
        if judged_in.swap(now, Relaxed) != now {
            if self.adopt() { works_in } else { inherited_in }.store(now, Release);
        }
        while works_in.load(Acquire) != now {
            if inherited_in.load(Relaxed) == now {
                return false;
            }
            std::thread::yield_now();
        }
        true
    }

    /// Says whether it could. This waits for no lock, since one that is held shows that there was another thread.
    fn adopt(&self) -> bool {
        let own_guests = Worker::with_current(|worker| usize::from(worker.is_some_and(|it| it.serves(self))));
        let had_threads = self.threads.may_be_running()
            || self.blocking.may_have_threads()
            || self.spares.may_have_threads()
            || self.dedicated.may_have_threads()
            || self.workers.may_have_more_guests_than(own_guests);
        !had_threads && self.timer.forget_thread()
    }
}
