//! Deadlines. A worker times out its own parked fibers, and one thread serves what must happen while workers compute.

mod chore;
mod slice;
mod timer_thread;
mod worker_timers;

pub(super) use chore::Chore;
pub(super) use slice::TimeSlice;
pub(super) use timer_thread::TimerThread;
pub(super) use worker_timers::WorkerTimers;
