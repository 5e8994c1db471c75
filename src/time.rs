//! The clock that timers follow.

use std::time::Instant;

/// The monotonic clock; or, in a task of a [simulated](crate::scheduler::Builder::simulate) scheduler, its virtual one.
/// Never waits.
///
/// ```
/// use std::time::Duration;
///
/// let hour = Duration::from_secs(3600);
/// let slept = marline::Scheduler::builder().simulate(1).build()?.enter(|| {
///     let start = marline::time::now();
///     marline::sleep(hour); // Returns at once.
///     marline::time::now() - start
/// });
/// assert_eq!(slept, hour);
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn now() -> Instant {
    crate::wait::now()
}
