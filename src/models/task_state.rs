//! A task is run once and freed once, its result is dropped once, and neither its region nor its scope is used after
//! it has ended.
//!
//! [`Task`] makes the same calls of the real state as `Header`, `Runner`, `JoinHandle` and `queued` do. Its other
//! fields are plain memory, so that all ordering has to come from the state.

use std::cell::{Cell, UnsafeCell};
use std::mem::ManuallyDrop;

use crate::context::Priority;
use crate::harness::{Data, check, check_outcomes, race};
use crate::task::state::{Finish, TaskState};
use crate::wait::{Reason, Wait, WaitQueue};

// The stages of a task's result, its region and its scope.
const UNMADE: u32 = 0;
const ALIVE: u32 = 1;
const GONE: u32 = 2;

#[track_caller]
fn advance(stage: &Data, to: u32) {
    assert_eq!(stage.replace(to), to - 1);
}

/// The part of a task that is freed.
struct Header {
    state: TaskState,
    /// The state says whether the task has finished.
    joiners: WaitQueue<bool>,
}

struct Task {
    /// It is dropped in place, so that loom can still report an access that comes too late.
    header: UnsafeCell<ManuallyDrop<Header>>,
    is_freed: Cell<bool>,
    result: Data,
    region: Data,
    region_cancels: Data,
    scope: Data,
}

impl Task {
    /// A queued task, with references for one queue entry, its join handle and as many `others`.
    fn new(others: usize) -> Task {
        let state = TaskState::new(Priority::Normal, 0, 0);
        (0..others).for_each(|_| state.retain());
        Task {
            header: ManuallyDrop::new(Header { state, joiners: WaitQueue::new(false) }).into(),
            is_freed: false.into(),
            result: Data::new(UNMADE),
            region: Data::new(UNMADE),
            region_cancels: Data::new(0),
            scope: Data::new(ALIVE),
        }
    }

    #[track_caller]
    fn header(&self) -> &Header {
        assert!(!self.is_freed.get(), "the task was used after it was freed");
        // SAFETY: the header has not been dropped.
        unsafe { &*self.header.get() }
    }

    fn free(&self) {
        assert!(!self.is_freed.replace(true), "the task was freed twice");
        assert_eq!(self.result.replace(GONE), GONE);
        // SAFETY: this is the only drop, and loom checks that every other access has come before it.
        unsafe { ManuallyDrop::drop(&mut *self.header.get()) };
    }

    fn release(&self) {
        if self.header().state.release() {
            self.free();
        }
    }

    /// Uses up a queue entry. `None` if another has claimed the task, and otherwise as for [`Task::run`].
    fn run_entry(&self) -> Option<bool> {
        if self.header().state.claim() {
            return Some(self.run_claimed(|| ()));
        }
        self.release();
        None
    }

    /// Runs the task from its only entry, with `body` as its closure. Says whether it was cancelled before it started.
    fn run(&self, body: impl FnOnce()) -> bool {
        assert!(self.header().state.claim());
        self.run_claimed(body)
    }

    fn run_claimed(&self, body: impl FnOnce()) -> bool {
        advance(&self.region, ALIVE);
        // SAFETY: this is the runner, and the region has been written.
        let is_cancelled = unsafe { self.header().state.start() };
        body();
        advance(&self.result, ALIVE);
        let has_handle = self.header().state.has_handle();
        if !has_handle {
            advance(&self.result, GONE);
        }
        if !self.finish(has_handle) {
            advance(&self.result, GONE);
            assert!(self.finish(false));
        }
        advance(&self.region, GONE);
        // The task is its scope's last child, so the scope may end at once.
        advance(&self.scope, GONE);
        is_cancelled
    }

    fn finish(&self, has_result: bool) -> bool {
        match self.header().state.finish(has_result) {
            Finish::DropResult => return false,
            Finish::Released => {}
            Finish::Free => self.free(),
            Finish::WakeJoiners => {
                let mut joiners = self.header().joiners.lock();
                *joiners = true;
                joiners.notify_all();
                drop(joiners);
                self.release();
            }
        }
        true
    }

    fn take_result(&self) {
        advance(&self.result, GONE);
        self.release();
    }

    /// Drops the join handle. Says whether that left the result to the runner.
    fn detach(&self) -> bool {
        let is_detached = self.header().state.detach();
        if !is_detached {
            self.take_result();
        }
        is_detached
    }

    fn join(&self) {
        let Header { state, joiners } = self.header();
        if !state.is_finished() && state.set_awaited() {
            let has_finished = joiners.lock();
            assert!(*has_finished || has_finished.wait(&Wait::uncancellable(Reason::JoinHandle)));
        }
        self.take_result();
    }

    fn cancel(&self) {
        self.header().state.cancel(|| {
            // A real cancellation takes several steps, and the load lets other threads run in the middle of this one.
            assert!(!self.header().state.is_finished());
            assert_eq!(self.region.get(), ALIVE);
            assert_eq!(self.region_cancels.replace(1), 0);
        });
    }

    /// The calls of `settle_if_cancelled`, for the holder of a queue entry.
    fn settle_if_cancelled(&self, is_scope_cancelled: bool) -> bool {
        let is_cancelled = self.header().state.is_cancelled_unclaimed(|| {
            // As in `cancel`, the load lets other threads run in the middle of the inspection.
            assert!(!self.header().state.is_finished(), "the task finished during an inspection");
            assert_eq!(self.scope.get(), ALIVE);
            is_scope_cancelled
        });
        if is_cancelled {
            self.cancel();
        }
        is_cancelled
    }

    fn assert_gone(&self) {
        assert!(self.is_freed.get(), "the task was leaked");
        assert_eq!((self.result.get(), self.region.get()), (GONE, GONE));
    }
}

#[test]
fn a_detached_result_is_dropped_once() {
    check_outcomes(5, [false, true], || {
        let task = Task::new(0);
        let is_detached = race(|| task.detach(), &[&|| _ = task.run(|| ())]);
        task.assert_gone();
        is_detached
    });
}

#[test]
fn a_join_gets_the_result() {
    check(4, || {
        let task = Task::new(0);
        race(|| task.join(), &[&|| _ = task.run(|| ())]);
        task.assert_gone();
    });
}

/// A `join` that is cancelled, or a future that is dropped, leaves the task marked as awaited.
#[test]
fn a_handle_may_go_after_it_has_begun_to_wait() {
    check_outcomes(4, [false, true], || {
        let task = Task::new(0);
        let give_up = || {
            _ = task.header().state.set_awaited();
            task.detach()
        };
        let is_detached = race(give_up, &[&|| _ = task.run(|| ())]);
        task.assert_gone();
        is_detached
    });
}

#[test]
fn the_last_of_three_references_frees_the_task() {
    check(3, || {
        let task = Task::new(1);
        race(|| task.run(|| ()), &[&|| _ = task.detach(), &|| task.release()]);
        task.assert_gone();
    });
}

/// The request comes before the start, reaches the region, or comes too late, and never does two of those.
#[test]
fn a_canceller_uses_the_region_only_while_it_lasts() {
    check_outcomes(4, [(true, 0), (false, 1), (false, 0)], || {
        let task = Task::new(0);
        let handle = || {
            task.cancel();
            task.detach();
        };
        let was_cancelled_at_start = race(|| task.run(|| ()), &[&handle]);
        task.assert_gone();
        (was_cancelled_at_start, task.region_cancels.get())
    });
}

/// The task is running throughout, so whichever call returns first must find the region cancelled.
#[test]
fn a_second_canceller_waits_for_the_first() {
    check(4, || {
        let task = Task::new(1);
        let cancel = || {
            task.cancel();
            assert_eq!(task.region_cancels.get(), 1);
        };
        task.run(|| race(cancel, &[&cancel]));
        task.join();
        task.release();
        task.assert_gone();
    });
}

#[test]
fn a_join_and_a_cancel_race_with_the_runner() {
    check(2, || {
        let task = Task::new(1);
        let canceller = || {
            task.cancel();
            task.release();
        };
        race(|| task.join(), &[&|| _ = task.run(|| ()), &canceller]);
        task.assert_gone();
    });
}

/// The handle has gone, so an entry may find that it has the only reference, either before or after the task has run.
#[test]
fn exactly_one_of_three_entries_becomes_the_runner() {
    check_outcomes(2, [0, 1, 2], || {
        let (task, runner) = (Task::new(2), Cell::new(None));
        assert!(task.detach());
        let entry = |index| task.run_entry().map_or((), |_| assert_eq!(runner.replace(Some(index)), None));
        race(|| entry(0), &[&|| entry(1), &|| entry(2)]);
        task.assert_gone();
        runner.get().unwrap()
    });
}

/// The entry is added as `run::duplicate` does it, so the first may claim the task between the look and the retain.
#[test]
fn a_joiner_may_add_an_entry_while_the_first_is_run() {
    check_outcomes(3, [false, true], || {
        let task = Task::new(0);
        let joiner = || {
            let has_run = !task.header().state.is_claimed() && {
                task.header().state.retain();
                task.run_entry().is_some()
            };
            task.join();
            has_run
        };
        let has_run = race(joiner, &[&|| _ = task.run_entry()]);
        task.assert_gone();
        has_run
    });
}

/// A sweep runs the entry of a task that it has found cancelled, on a thread where the closure must not be called.
#[test]
fn an_inspection_keeps_the_task_from_finishing() {
    check_outcomes(3, [(false, None), (true, None), (true, Some(true))], || {
        let task = Task::new(1);
        assert!(task.detach());
        let swept = race(|| (task.settle_if_cancelled(true), task.run_entry()), &[&|| _ = task.run_entry()]);
        task.assert_gone();
        swept
    });
}

/// There is only one flag, so the end of one inspection would let the task finish during the other.
#[test]
fn two_inspections_never_overlap() {
    check(3, || {
        let task = Task::new(1);
        assert!(task.detach());
        let sweep = || {
            assert!(!task.settle_if_cancelled(false));
            task.run_entry();
        };
        race(sweep, &[&sweep]);
        task.assert_gone();
    });
}

#[test]
fn an_inspection_sees_a_cancellation_through_the_handle() {
    check_outcomes(3, [false, true], || {
        let task = Task::new(0);
        let handle = || {
            task.cancel();
            task.detach();
        };
        let sweep = || {
            let is_settled = task.settle_if_cancelled(false);
            assert!(task.run(|| ()) || !is_settled);
            is_settled
        };
        let is_settled = race(sweep, &[&handle]);
        task.assert_gone();
        is_settled
    });
}
