//! Making a call that blocks on a pooled thread, while its caller waits.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::{io, mem};

use super::pool::{PoolSettings, ThreadPool, WhenFull, Work};
use crate::context::unwind::{self, Payload};
use crate::wait::{Deadline, Wait, WaitQueue};

/// A call may wait for a task that makes another. With a pool for each level of that, a full pool cannot wait for
/// itself. Deeper calls share the last.
const LEVELS: usize = 8;

#[derive(PartialEq)]
enum Stage {
    Queued,
    Running,
    /// Finished, or withdrawn while it was queued.
    Over,
}

pub(crate) struct Call {
    /// On the stack of a caller that stays until the call is over.
    closure: *mut (dyn FnMut() + Send),
    stage: WaitQueue<Stage>,
}

// SAFETY: the closure is `Send`, and only the thread that sets `Running` uses it.
unsafe impl Send for Call {}
// SAFETY: as above.
unsafe impl Sync for Call {}

impl Work for Call {
    fn run(&self) {
        self.run_if_queued();
    }

    fn end(&self) {
        let mut stage = self.stage.lock();
        *stage = Stage::Over;
        stage.notify_one();
    }
}

impl Call {
    /// # Safety
    /// `f` does not unwind. If the call is started, the caller waits for it before it uses or drops `f`.
    pub(crate) unsafe fn new(f: &mut (dyn FnMut() + Send)) -> Arc<Call> {
        // SAFETY: only the lifetime changes, and nobody uses the closure once the call is over.
        let closure = unsafe { mem::transmute::<*mut (dyn FnMut() + Send + '_), *mut (dyn FnMut() + Send)>(f) };
        Arc::new(Call { closure, stage: WaitQueue::new(Stage::Queued) })
    }

    /// False if the call has been withdrawn, or has been started elsewhere.
    fn run_if_queued(&self) -> bool {
        let mut stage = self.stage.lock();
        let is_queued = *stage == Stage::Queued;
        if is_queued {
            *stage = Stage::Running;
            drop(stage);
            // SAFETY: the caller does not leave a running call.
            unsafe { (*self.closure)() };
        }
        is_queued
    }

    /// For a call that no pool has taken: makes it, unless other code has begun to.
    pub(crate) fn run_here(&self) {
        if self.run_if_queued() {
            self.end();
        }
    }

    /// Waits until the call is over, and never unwinds. A cancellation withdraws it if it has not begun.
    fn wait(&self, wait: &Wait<'_>) {
        let stage = self.stage.lock();
        if *stage != Stage::Over
            && let Err(mut missed) = stage.wait_in(0, wait, ())
        {
            match *missed.locked {
                Stage::Running => {
                    _ = missed.locked.wait(&Wait { cancellable: false, deadline: Deadline::Never, ..*wait })
                }
                _ => *missed.locked = Stage::Over,
            }
        }
    }
}

type Levels = [OnceLock<Arc<ThreadPool>>; LEVELS];

pub(crate) struct BlockingPool {
    settings: PoolSettings,
    calls: Levels,
    /// For the hooks of `on_cancel`, which may be all that can end the calls that fill another pool.
    hooks: Levels,
    under_way: AtomicUsize,
}

impl BlockingPool {
    pub(in crate::runtime) fn new(settings: PoolSettings) -> BlockingPool {
        BlockingPool { settings, calls: Levels::default(), hooks: Levels::default(), under_way: AtomicUsize::new(0) }
    }

    pub(in crate::runtime) fn is_busy(&self) -> bool {
        self.under_way.load(Relaxed) != 0
    }

    /// Ends and joins every thread. No call may be left.
    pub(in crate::runtime) fn close(&self) {
        self.pools().for_each(|pool| pool.close());
    }

    fn pools(&self) -> impl Iterator<Item = &Arc<ThreadPool>> {
        self.calls.iter().chain(&self.hooks).filter_map(OnceLock::get)
    }

    fn start(&self, pools: &Levels, level: usize, call: &Arc<Call>) -> io::Result<()> {
        let pool = pools[level.min(LEVELS - 1)].get_or_init(|| ThreadPool::new(self.settings.clone()));
        pool.execute(call.clone(), WhenFull::Queue)
    }

    /// Queues the hook of an `on_cancel`. A main task may outlast the pool, so the hook may get a thread of its own
    /// instead. An error means that the system has refused a thread, and that the hook has not been started.
    pub(crate) fn start_hook(&self, level: usize, call: &Arc<Call>) -> io::Result<()> {
        self.start(&self.hooks, level, call).or_else(|_| {
            let call = Arc::clone(call);
            self.settings.spec.spawn(move || call.run_here()).map(drop)
        })
    }

    /// Waits until a call is over, and never unwinds. If `wait` is cut short before that has begun, it never will.
    pub(crate) fn wait_for(&self, call: &Call, wait: &Wait<'_>) {
        self.under_way.fetch_add(1, Relaxed);
        call.wait(wait);
        self.under_way.fetch_sub(1, Relaxed);
    }

    /// Calls `f` on a pooled thread, and waits for it. `level` counts the blocking calls that have led to this one.
    /// Gives `None`, with `f` not called, if `wait` is cut short before a thread is free.
    pub(crate) fn call<R: Send>(
        &self,
        level: usize,
        wait: &Wait<'_>,
        f: impl FnOnce() -> R + Send,
    ) -> io::Result<Option<Result<R, Payload>>> {
        let (mut f, mut result) = (Some(f), None);
        let mut run = || result = f.take().map(unwind::catch);
        // SAFETY: the closure catches all that `f` throws, and the call is waited for once it has been started.
        let call = unsafe { Call::new(&mut run) };
        self.start(&self.calls, level, &call)?;
        self.wait_for(&call, wait);
        Ok(result)
    }
}
