//! How long a worker with nothing to do searches, and how it sleeps without missing a job.

mod sleepers;
mod spin_budget;

pub(super) use sleepers::{SleepSlot, Sleepers};
pub(super) use spin_budget::SpinBudget;
