//! Tasks that wait for the tasks of another scheduler.

use marline::Scheduler;
use marline::task::{self, Builder, Place};

use crate::program::Program;
use crate::round::THREAD_NAME;

fn small_scheduler() -> Scheduler {
    Scheduler::builder().thread_name(THREAD_NAME).workers(1).build().unwrap()
}

impl Program {
    /// Joins a task on either of the round's schedulers. It shares this program's locks.
    pub fn cross(&mut self) {
        let (mut part, goes_to_first) = (self.offshoot(), self.one_in(3));
        let stage = &self.world().stage;
        let scheduler = stage.second.as_ref().filter(|_| !goes_to_first).unwrap_or(&stage.first).clone();
        part.at.workers = scheduler.workers();
        part.at.has_main = goes_to_first;
        self.spawn_with(part, |body| scheduler.spawn(body));
    }

    /// Drops a scheduler that is still at work, perhaps while unwinding. The drop waits for its tasks.
    pub fn own_scheduler(&mut self) {
        let (scheduler, mut part) = (small_scheduler(), self.offshoot());
        part.at.workers = 1;
        part.at.has_main = false;

        scheduler.spawn(part.into_task());
        self.part().run();
    }

    /// Times out a scope whose child cannot start, because it is placed on a thread that nobody has entered.
    pub fn time_out_unstarted(&mut self) {
        let (scheduler, limit, token) = (small_scheduler(), self.moment(), self.new_token());
        let child = move || drop(token);
        let parent = move || marline::scope(|s| drop(Builder::new().place(Place::Main).spawn_scoped(s, child)));
        let timed = scheduler.spawn(move || task::timeout(limit, parent));
        // The scheduler's drop would run the child, so it must not come before the timeout.
        let result = task::shield(|| timed.join()).expect("nobody cancels this scheduler's task");
        assert!(result.is_err(), "a scope ended though its child could not start");
    }
}
