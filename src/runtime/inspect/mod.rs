//! What dumps and observers see of the tasks.

#[cfg(feature = "backtrace")]
mod backtrace;
mod loops;
mod observer;
mod registry;

#[cfg(feature = "backtrace")]
pub(super) use backtrace::{BacktraceRequests, TaskBacktrace};
pub(crate) use loops::{HeldLoop, WatchedLoop, WatchedLoops};
pub(crate) use observer::{Moment, Observed, Observer};
pub(crate) use registry::{Activity, ParkedWait, TaskRecord};
pub(super) use registry::{FiberEntry, FiberRegistry, RegistryOwner};
