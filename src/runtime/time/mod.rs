//! A worker's own deadlines: those of its parked fibers, and the end of its time slice.

mod slice;
mod worker_timers;

pub(super) use slice::TimeSlice;
pub(super) use worker_timers::WorkerTimers;
