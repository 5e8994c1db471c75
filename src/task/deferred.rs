//! A task that is set up in one place and started later from another.

use super::header::SpawnOptions;
use super::{Place, cell};
use crate::runtime::{self, Handle, Runtime};

/// The scheduler, priority, variables and line of the code that made it.
pub(crate) struct Deferred {
    scheduler: Handle,
    options: SpawnOptions,
}

impl Deferred {
    #[track_caller]
    pub(crate) fn new() -> Deferred {
        Deferred { scheduler: runtime::with_current(Runtime::handle), options: SpawnOptions::inherited() }
    }

    /// Spawns `run(state)`, or gives `state` back if the scheduler has shut down.
    pub(crate) fn start<S: Send + 'static>(self, state: S, run: fn(S)) -> Result<(), S> {
        let runtime = &*self.scheduler.0;
        let Some(_open) = runtime.tasks.keep_open() else { return Err(state) };
        cell::spawn_detached(runtime, Place::Any, self.options, move || run(state));
        Ok(())
    }
}
