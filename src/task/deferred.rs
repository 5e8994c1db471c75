//! Tasks that are set up in one place, and started later from another.

use super::{Place, Priority, cell, header::SpawnOptions};
use crate::context::{self, Env, vars::Vars};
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

/// What a task takes from the code that spawns it, kept so that other code can spawn in its stead.
pub(crate) struct Inheritance {
    pub(super) priority: Priority,
    vars: Vars,
}

impl Inheritance {
    /// What a task would inherit from the running code.
    pub(crate) fn capture() -> Inheritance {
        Inheritance { priority: context::with_current(|region| region.env().priority), vars: Vars::capture() }
    }

    /// A snapshot of the variables for one more task.
    pub(super) fn vars(&self) -> Vars {
        let Some(vars) = self.vars.scope() else { return Vars::default() };
        context::with_current(|region| {
            context::nest_with(&Env { vars: Some(&vars), ..*region.env() }, |_| Vars::capture())
        })
    }
}
