//! Regions that keep their thread to themselves.
//!
//! A region must not wait for a task that it may have shut out. So it has ranked locks of its own, places no task, and
//! does not count on a cancellation from outside. It shares only the locks that nobody holds over a wait.

use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use marline::fiber;
use marline::sync::{Event, Mutex, RwLock};
use marline::task::{self, Builder, Place};

use crate::locks::Locks;
use crate::program::Program;
use crate::{hook, settings};

impl Program {
    pub fn isolate(&mut self) {
        let takes_std_lock = self.one_in(3) && !self.at.is_isolated && settings::includes("std_lock");
        let mut part = self.part_with(|at| {
            at.is_isolated = true;
            at.holds_std_lock |= takes_std_lock;
            at.is_handled = false;
            at.is_doomed = false;
            at.rank = 0;
        });
        part.locks = Locks::new();
        let world = Arc::clone(self.world());
        task::isolate(|| {
            // A cancellation unwinds, and so poisons the lock.
            let _guard = takes_std_lock.then(|| world.std_lock.lock().unwrap_or_else(PoisonError::into_inner));
            part.run();
        });
    }

    /// Waits for a lock in isolation, behind tasks of this very thread.
    pub fn shut_out(&mut self) {
        let (mutex, rw_lock) = (Mutex::new(()), RwLock::new(()));
        match self.rng.below(3) {
            0 => self.queue_behind_neighbours(|| mutex.lock(), || drop(mutex.lock())),
            1 => self.queue_behind_neighbours(|| rw_lock.write(), || drop(rw_lock.write())),
            _ => self.queue_behind_neighbours(|| rw_lock.write(), || drop(rw_lock.read())),
        }
    }

    /// A plain thread holds the lock until the isolated wait is about to begin, and for a moment more.
    fn queue_behind_neighbours<G>(&mut self, hold: impl FnOnce() -> G + Send, touch: impl Fn() + Sync) {
        let (is_held, delay) = (&Event::manual(), self.moment() + Duration::from_micros(50));
        let (release, released) = mpsc::channel::<()>();
        thread::scope(|threads| {
            threads.spawn(move || {
                let _guard = hold();
                is_held.signal();
                let _ = released.recv();
                thread::sleep(delay);
            });
            marline::scope(|s| {
                let release = release;
                is_held.wait();
                for _ in 0..=self.rng.below(3) {
                    Builder::new().place(Place::Here).spawn_scoped(s, &touch);
                }
                marline::sleep(delay);
                task::isolate(|| {
                    drop(release);
                    touch();
                });
            });
        });
    }

    /// A switch out of an isolated region has to panic. That is caught in a task of its own, which then ends.
    pub fn leave_isolate(&mut self) {
        let try_to_leave = || {
            fiber::scope(|s| {
                let leave = move || {
                    hook::expect_panic();
                    s.root().switch_to();
                };
                let fiber = s.spawn(move || drop(panic::catch_unwind(AssertUnwindSafe(|| task::isolate(leave)))));
                fiber.switch_to();
                hook::expect_no_panic();
                assert!(fiber.is_finished(), "a switch left an isolated region");
            });
        };
        marline::scope(|s| drop(s.spawn(try_to_leave)));
    }
}
