//! Memory for stacks and for tasks.

pub(crate) mod chunks;
mod stacks;

pub(super) use stacks::{StackSupply, WorkerStacks};
