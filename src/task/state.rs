//! The one word through which a task's runner, its join handle and its cancellers agree on its fate.
//!
//! Each queue entry, the join handle and each `Task` hold a counted reference, and the first entry to be run becomes
//! the *runner*. A runner that holds the only one knows that nobody else can look, and skips the read-modify-writes.
//! The result belongs to the handle if `FINISHED` is set while `HANDLE` still is, and otherwise to the runner.
//!
//! Model: `models::task_state`.

use crate::base::{PRIORITIES, Priority, back_off_until, fatal};
use crate::shim::atomic::AtomicU64;
use crate::shim::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

/// The join handle has not been dropped.
const HANDLE: u64 = 1;
const FINISHED: u64 = 1 << 1;
const CANCELLED: u64 = 1 << 2;
/// The task has started and not finished, so its root region exists.
const RUNNING: u64 = 1 << 3;
/// A canceller is using the root region, so the task may not finish. Only the first canceller does.
const CANCELLING: u64 = 1 << 4;
/// Somebody may be waiting for the task to finish.
const AWAITED: u64 = 1 << 5;
const MAIN: u64 = 1 << 6;
/// One of the task's queue entries has become its runner.
const CLAIMED: u64 = 1 << 17;
/// The holder of another entry is looking at the task's scope, so the task may not finish.
const INSPECTING: u64 = 1 << 18;
// The priority and the place of the task's memory are kept here too, since the word has room and every task is smaller
// for it.
const PRIORITY_SHIFT: u32 = 7;
const CHUNK_OFFSET_SHIFT: u32 = 9;
const ORIGIN_SHIFT: u32 = 19;
/// The remaining bits count references.
const REFERENCE: u64 = 1 << 27;

pub(crate) struct TaskState(AtomicU64);

/// What the runner has to do after [`TaskState::finish`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[must_use]
pub(crate) enum Finish {
    /// Nothing. Its reference is gone, and the task may have been freed.
    Released,
    /// Free the task, to which it had the last reference.
    Free,
    /// Wake those who are waiting, and then release its reference.
    WakeJoiners,
    /// Drop the result, since the handle that it was stored for has gone, and then call `finish` again.
    DropResult,
}

fn is_only_reference(state: u64) -> bool {
    state < 2 * REFERENCE
}

impl TaskState {
    /// A queued task, with references for its runner and its join handle. `origin` says which process is to run it.
    pub(crate) fn new(priority: Priority, chunk_offset: u8, origin: u8) -> TaskState {
        let place = u64::from(chunk_offset) << CHUNK_OFFSET_SHIFT | u64::from(origin) << ORIGIN_SHIFT;
        TaskState(AtomicU64::new(2 * REFERENCE + HANDLE + ((priority as u64) << PRIORITY_SHIFT) + place))
    }

    pub(crate) fn origin(&self) -> u8 {
        (self.0.load(Relaxed) >> ORIGIN_SHIFT) as u8
    }

    /// A main task, which has no join handle.
    pub(crate) fn new_main(chunk_offset: u8) -> TaskState {
        let constants = (Priority::Normal as u64) << PRIORITY_SHIFT | u64::from(chunk_offset) << CHUNK_OFFSET_SHIFT;
        TaskState(AtomicU64::new(REFERENCE + MAIN + CLAIMED + constants))
    }

    #[inline(always)]
    fn has(&self, flag: u64) -> bool {
        self.0.load(Acquire) & flag != 0
    }

    #[inline(always)]
    pub(crate) fn is_finished(&self) -> bool {
        self.has(FINISHED)
    }

    pub(crate) fn has_handle(&self) -> bool {
        self.has(HANDLE)
    }

    pub(crate) fn is_main(&self) -> bool {
        self.has(MAIN)
    }

    #[inline(always)]
    pub(crate) fn priority(&self) -> Priority {
        PRIORITIES[((self.0.load(Relaxed) >> PRIORITY_SHIFT) & 3).min(2) as usize]
    }

    /// Raises the priority of a task that has not been claimed. False if it is not lower, or if it is too late.
    pub(crate) fn raise_priority(&self, to: Priority) -> bool {
        let (mask, raised) = (3 << PRIORITY_SHIFT, (to as u64) << PRIORITY_SHIFT);
        let raise = |state| (state & CLAIMED == 0 && state & mask > raised).then_some(state & !mask | raised);
        self.0.fetch_update(AcqRel, Acquire, raise).is_ok()
    }

    pub(crate) fn chunk_offset(&self) -> u8 {
        (self.0.load(Relaxed) >> CHUNK_OFFSET_SHIFT) as u8
    }

    /// Whether the runner is all that knows of the task, and nobody has cancelled it.
    #[inline(always)]
    pub(crate) fn is_known_only_to_runner(&self) -> bool {
        let state = self.0.load(Acquire);
        is_only_reference(state) && state & CANCELLED == 0
    }

    /// Adds a reference, for a caller that has one or is part of the task.
    pub(crate) fn retain(&self) {
        if self.0.fetch_add(REFERENCE, Relaxed) > u64::MAX / 2 {
            fatal(format_args!("too many references to one task"));
        }
    }

    /// Gives up a reference, and says whether it was the last.
    #[must_use]
    pub(crate) fn release(&self) -> bool {
        is_only_reference(self.0.load(Acquire)) || is_only_reference(self.0.fetch_sub(REFERENCE, AcqRel))
    }

    /// Gives up the join handle and its reference, which cannot be the last. If the task has finished, this does
    /// neither and gives false: the handle then owns the result.
    #[inline(always)]
    #[must_use]
    pub(crate) fn detach(&self) -> bool {
        self.0
            .fetch_update(AcqRel, Acquire, |state| (state & FINISHED == 0).then(|| state - HANDLE - REFERENCE))
            .is_ok()
    }

    #[inline(always)]
    pub(crate) fn is_claimed(&self) -> bool {
        self.has(CLAIMED)
    }

    /// Makes the holder of a queue entry the task's runner. False if another has come first.
    #[must_use]
    pub(crate) fn claim(&self) -> bool {
        self.set(CLAIMED) & CLAIMED == 0
    }

    /// Sets a flag for the holder of a queue entry, and gives the state before.
    fn set(&self, flag: u64) -> u64 {
        let state = self.0.load(Acquire);
        if !is_only_reference(state) {
            return self.0.fetch_or(flag, AcqRel);
        }
        self.0.store(state | flag, Relaxed);
        state
    }

    /// Whether a task that has not been claimed is cancelled, by itself or according to `is_scope_cancelled`. The task
    /// cannot finish during that call.
    pub(crate) fn is_cancelled_unclaimed(&self, is_scope_cancelled: impl FnOnce() -> bool) -> bool {
        let inspect = |state| (state & (CLAIMED | INSPECTING) == 0).then_some(state | INSPECTING);
        let Ok(state) = self.0.fetch_update(AcqRel, Acquire, inspect) else { return false };
        let is_cancelled = is_scope_cancelled() || state & CANCELLED != 0;
        self.0.fetch_and(!INSPECTING, Release);
        is_cancelled
    }

    /// Lets cancellers reach the root region, and says whether one has come already.
    ///
    /// # Safety
    /// The caller is the runner, and has stored that region where cancellers will look for it.
    pub(crate) unsafe fn start(&self) -> bool {
        self.set(RUNNING) & CANCELLED != 0
    }

    /// Shows the task as finished, once no canceller is using its root region. `has_result` says whether the runner has
    /// left a result for the join handle.
    #[inline(always)]
    pub(crate) fn finish(&self, has_result: bool) -> Finish {
        loop {
            let state = self.0.load(Acquire);
            if has_result && state & HANDLE == 0 {
                return Finish::DropResult;
            }
            if is_only_reference(state) && state & AWAITED == 0 {
                return Finish::Free;
            }
            let (released, next) =
                if state & AWAITED == 0 { (REFERENCE, Finish::Released) } else { (0, Finish::WakeJoiners) };
            let finished = (state & !RUNNING | FINISHED) - released;
            if state & (CANCELLING | INSPECTING) != 0 {
                back_off_until(|| !self.has(CANCELLING | INSPECTING));
            } else if self.0.compare_exchange_weak(state, finished, AcqRel, Relaxed).is_ok() {
                return next;
            }
        }
    }

    /// Asks the runner to wake the joiners when the task finishes. False if it has finished already.
    #[must_use]
    pub(crate) fn set_awaited(&self) -> bool {
        self.0.fetch_or(AWAITED, AcqRel) & FINISHED == 0
    }

    /// Marks the task as cancelled. If it is running and this is the first request, this calls `cancel_region`, and the
    /// task cannot finish until that has returned. Either way the request is in force afterwards.
    pub(crate) fn cancel(&self, cancel_region: impl FnOnce()) {
        let request = |state| {
            let cancelling = if state & RUNNING == 0 { 0 } else { CANCELLING };
            (state & CANCELLED == 0).then_some(state | CANCELLED | cancelling)
        };
        match self.0.fetch_update(AcqRel, Acquire, request) {
            Ok(before) if before & RUNNING != 0 => {
                cancel_region();
                self.0.fetch_and(!CANCELLING, Release);
            }
            Ok(_) => {}
            Err(_) => back_off_until(|| !self.has(CANCELLING)),
        }
    }
}
