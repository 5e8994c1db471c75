//! Ways for tasks and threads to wait for each other.
//!
//! Each is a plain value, shared by reference or in an `Arc`. A wait parks the calling task and frees its thread
//! for other tasks; outside a task it parks the thread. Tasks of different schedulers and plain threads may share
//! one value. No wait returns spuriously or times out early, and nothing is poisoned.
//!
//! A wait for an event, a wait group, a permit, a loan, a barrier, a ticket or a monitor's message may let other tasks
//! run even if it is over at once.
//!
//! A timed wait gives `true` or `Some` when it succeeded. A timeout of zero polls, and one of more than a century,
//! such as `Duration::MAX`, waits for ever.

mod barrier;
mod condition_variable;
mod event;
mod mutex;
mod once;
mod pool;
mod rw_lock;
mod semaphore;
mod ticket;
mod wait_group;

pub use barrier::{Barrier, BarrierWaitResult};
pub use condition_variable::{ConditionVariable, Condvar};
pub use event::Event;
pub use mutex::monitor::{Monitor, MonitorGuard, QueueInfo};
pub use mutex::{MappedMutexGuard, Mutex, MutexGuard, RawMutex};
pub use once::{Once, OnceLock};
pub use pool::{Loan, Pool};
pub use rw_lock::{
    MappedRwLockReadGuard, MappedRwLockWriteGuard, RawRwLock, RwLock, RwLockReadGuard, RwLockWriteGuard,
};
pub use semaphore::{OwnedPermit, Permit, Semaphore};
pub use ticket::{Ticket, TicketQueue};
pub use wait_group::{WaitGroup, WaitGroupGuard};
