//! Timeouts, shields, destructors that wait, and code that catches what unwinds.

use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;

use marline::task::{self, Builder, Place};
use marline::time;

use crate::hook::Planned;
use crate::program::Program;
use crate::support::{OnDrop, forever};

impl Program {
    pub fn timeout(&mut self) {
        if self.world().is_calm {
            let part = self.part();
            return drop(task::timeout(Duration::from_secs(1 << 30), || part.run()).expect("a timeout fired early"));
        }
        let (part, start, limit) = (self.part_with(|at| at.is_doomed = true), time::now(), self.moment() * 4);
        let result = task::timeout(limit, || part.run());
        assert!(result.is_ok() || time::now() - start >= limit, "a timeout fired early");
    }

    pub fn shield(&mut self) {
        let part = self.part_with(|at| at.is_doomed = false);
        task::shield(|| part.run());
    }

    /// A guard whose destructor runs a part.
    pub fn clean_up(&mut self) -> impl Drop + use<> {
        let part = self.part_with(|at| {
            at.is_handled = false;
            at.is_doomed = false;
            at.is_clean_up = true;
        });
        OnDrop::new(|| {
            drop(part.run());
            // On a cancelled stack that is unwinding, this aborts the process if the library has lost track of that.
            task::checkpoint();
        })
    }

    pub fn run_with_clean_up(&mut self) {
        let _guard = self.clean_up();
        self.part().run();
    }

    /// Swallows a cancellation, which has to come again at the next wait, and passes a panic on.
    pub fn catch(&mut self) {
        let part = self.part();
        match panic::catch_unwind(AssertUnwindSafe(|| part.run())) {
            Err(payload) if payload.is::<Planned>() => panic::resume_unwind(payload),
            _ => {}
        }
    }

    /// Catches a panic and carries on, in a task of its own, and often beside a neighbour that waits as it unwinds.
    pub fn catch_panic(&mut self) {
        let mut thrower = self.branch();
        thrower.at.is_clean_up = false;
        let mut survivor = self.branch();

        let (has_neighbour, delay) = (!self.at.is_isolated && self.one_in(2), self.moment() * 2);
        let builder = || Builder::new().place(if has_neighbour { Place::Here } else { Place::Any });
        marline::scope(|s| {
            if has_neighbour {
                builder().spawn_scoped(s, move || unwind_slowly(delay));
            }
            builder().spawn_scoped(s, move || {
                let throw = move || {
                    if thrower.one_in(2) {
                        thrower.part().run();
                    }
                    thrower.panic()
                };
                if survivor.one_in(2) {
                    drop(panic::catch_unwind(AssertUnwindSafe(throw)));
                    return survivor.go_on();
                }
                survivor.at.is_doomed = true;
                let _ = task::timeout(survivor.moment() * 4, || {
                    drop(panic::catch_unwind(AssertUnwindSafe(throw)));
                    survivor.go_on();
                });
            });
        });
    }

    /// Runs a part or not, and then waits for a cancellation if one is sure to come.
    pub fn go_on(mut self) {
        if self.one_in(2) {
            self.part().run();
        }
        self.wait_if_doomed();
    }
}

fn unwind_slowly(delay: Duration) {
    let _ = task::timeout(Duration::ZERO, || {
        let _guard = OnDrop::new(|| marline::sleep(delay));
        forever();
    });
}
