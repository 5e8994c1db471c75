//! The entered spans of the `tracing` crate, which a subscriber keeps for each thread. Without the feature `tracing`
//! there are none, and all of this compiles to nothing.

#[cfg_attr(feature = "tracing", path = "tracked.rs")]
#[cfg_attr(not(feature = "tracing"), path = "untracked.rs")]
mod imp;

pub(super) use imp::{Exited, Innermost, exit_inside};
pub(crate) use imp::{are_tracked, inherit};
