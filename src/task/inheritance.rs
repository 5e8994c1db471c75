//! What a task takes from the code that spawns it, kept so that other code can spawn in its stead.

use super::Priority;
use crate::context::vars::Vars;
use crate::context::{self, Env};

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
