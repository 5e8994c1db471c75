//! The clock that timers follow.

pub use crate::wait::now;
