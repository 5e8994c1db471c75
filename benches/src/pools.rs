//! Each library's pool at a worker count, and the few adapters that workloads share.

use std::sync::atomic::{AtomicU64, Ordering::AcqRel};

use marline::Scheduler;
use tokio::runtime::{self, Runtime};
use tokio::sync::Notify;

pub fn marline(workers: usize) -> Scheduler {
    Scheduler::builder().workers(workers).build().expect("cannot start marline")
}

/// Runs `f` on a worker, which the main task of `enter` is not.
pub fn in_task<T: Send + 'static>(scheduler: &Scheduler, f: impl FnOnce() -> T + Send + 'static) -> T {
    scheduler.spawn(f).join().expect("the root task failed")
}

pub fn rayon(workers: usize) -> rayon::ThreadPool {
    rayon::ThreadPoolBuilder::new().num_threads(workers).build().expect("cannot start rayon")
}

pub fn tokio(workers: usize) -> Runtime {
    start_tokio(workers, &mut runtime::Builder::new_multi_thread())
}

/// Timers add to the cost of parking a worker, so only the workloads that need them have them.
pub fn tokio_with_timers(workers: usize) -> Runtime {
    start_tokio(workers, runtime::Builder::new_multi_thread().enable_time())
}

fn start_tokio(workers: usize, builder: &mut runtime::Builder) -> Runtime {
    builder.worker_threads(workers).build().expect("cannot start tokio")
}

/// Runs `future` on a worker, which the future of `block_on` is not.
pub fn in_tokio_task(runtime: &Runtime, future: impl Future<Output = u64> + Send + 'static) -> u64 {
    runtime.block_on(runtime.spawn(future)).expect("the root task failed")
}

/// may has one pool per process, so only the first call has any effect.
pub fn configure_may(workers: usize) {
    may::config().set_workers(workers).set_pool_capacity(10_000);
}

/// Lets tasks that cannot borrow share a small value without paying for an `Arc` each.
pub fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

/// A wait group for tokio: cheaper than keeping and awaiting every handle.
pub struct Countdown {
    left: AtomicU64,
    zero: Notify,
}

impl Countdown {
    pub fn new(count: u64) -> &'static Self {
        leak(Self { left: AtomicU64::new(count), zero: Notify::new() })
    }

    pub fn done(&self) {
        if self.left.fetch_sub(1, AcqRel) == 1 {
            self.zero.notify_one();
        }
    }

    pub async fn wait(&self) {
        self.zero.notified().await;
    }
}

/// marline and rayon give `join` one signature, so a recursion is written once for both.
pub trait Fork {
    fn join<A: Send, B: Send>(a: impl FnOnce() -> A + Send, b: impl FnOnce() -> B + Send) -> (A, B);
}

pub struct Marline;
pub struct Rayon;

impl Fork for Marline {
    #[inline(always)]
    fn join<A: Send, B: Send>(a: impl FnOnce() -> A + Send, b: impl FnOnce() -> B + Send) -> (A, B) {
        marline::join(a, b)
    }
}

impl Fork for Rayon {
    #[inline(always)]
    fn join<A: Send, B: Send>(a: impl FnOnce() -> A + Send, b: impl FnOnce() -> B + Send) -> (A, B) {
        rayon::join(a, b)
    }
}
