//! What a program uses to live beside other crates: thread-local guards, hooks for a cancellation, and new stacks.

use std::cell::RefCell;

use marline::sync::Event;
use marline::task;

use crate::program::Program;
use crate::support::{MIB, OnDrop};
use crate::world::Tally;

thread_local! {
    /// The guards that are held on this thread, outermost first.
    static GUARDS: RefCell<Vec<u64>> = const { RefCell::new(Vec::new()) };
}

pub fn expect_no_guard() {
    GUARDS.with_borrow(|guards| assert!(guards.is_empty(), "a task has started under another's guard"));
}

impl Program {
    pub fn while_running(&mut self) {
        let (part, id) = (self.part(), self.rng.next_u64());
        let enter = || {
            GUARDS.with_borrow_mut(|guards| guards.push(id));
            OnDrop::new(move || assert_eq!(GUARDS.with_borrow_mut(Vec::pop), Some(id), "guards ended out of order"))
        };
        task::while_running(enter, || {
            let _check =
                OnDrop::new(|| GUARDS.with_borrow(|it| assert_eq!(it.last(), Some(&id), "a guard is missing")));
            part.run();
            self.pause();
        });
    }

    pub fn on_cancel(&mut self) {
        let (running, has_run, is_calm) = (Tally::default(), Event::manual(), self.world().is_calm);
        let _check = OnDrop::new(|| assert_eq!(running.get(), 0, "a hook outlived its call"));
        let hook = || {
            assert!(!is_calm, "a hook ran with no cancellation");
            running.add(1);
            has_run.signal();
            marline::yield_now();
            running.subtract(1);
        };
        // In a simulation the hook is a task, which an isolated thread shuts out until the body has ended.
        let runs_meanwhile = !(self.at.is_isolated && self.world().stage.is_simulated());
        task::on_cancel(hook, || {
            self.part_with(|at| at.has_cancel_hook = true).run();
            if runs_meanwhile && self.at.is_doomed {
                task::shield(|| has_run.wait());
            }
        });
    }

    pub fn with_stack(&mut self) {
        let (part, bytes) = (self.part(), self.rng.below(2 * MIB));
        task::with_stack(bytes, || part.run());
    }
}
