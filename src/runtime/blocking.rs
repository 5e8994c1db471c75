//! Making a call that blocks on a pooled thread, while its caller waits.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::{io, mem};

use super::thread_pool::{PoolSettings, ThreadPool, WhenFull, Work};
use crate::base::Defer;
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

struct Call {
    /// On the stack of a caller that stays until the call is over.
    closure: *mut (dyn FnMut() + Send),
    stage: WaitQueue<Stage>,
}

// SAFETY: the closure is `Send`, and only the thread that sets `Running` uses it.
unsafe impl Send for Call {}
// SAFETY: as above.
unsafe impl Sync for Call {}

impl Work for Call {
    /// Does nothing if the call has been withdrawn.
    fn run(&self) {
        let mut stage = self.stage.lock();
        if *stage == Stage::Queued {
            *stage = Stage::Running;
            drop(stage);
            // SAFETY: the caller does not leave a running call.
            unsafe { (*self.closure)() };
        }
    }

    fn end(&self) {
        let mut stage = self.stage.lock();
        *stage = Stage::Over;
        stage.notify_one();
    }
}

impl Call {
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

pub(crate) struct BlockingPool {
    settings: PoolSettings,
    levels: [OnceLock<Arc<ThreadPool>>; LEVELS],
    under_way: AtomicUsize,
}

impl BlockingPool {
    pub(super) fn new(settings: PoolSettings) -> BlockingPool {
        BlockingPool { settings, levels: Default::default(), under_way: AtomicUsize::new(0) }
    }

    pub(in crate::runtime) fn is_busy(&self) -> bool {
        self.under_way.load(Relaxed) != 0
    }

    /// Ends and joins every thread. No call may be left.
    pub(in crate::runtime) fn stop(&self) {
        self.levels.iter().filter_map(OnceLock::get).for_each(|pool| pool.stop());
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
        // SAFETY: the closure catches all that `f` throws.
        unsafe { self.call_erased(level, wait, &mut || result = f.take().map(unwind::catch_job)) }?;
        Ok(result)
    }

    /// # Safety
    /// `f` does not unwind.
    unsafe fn call_erased(&self, level: usize, wait: &Wait<'_>, f: &mut (dyn FnMut() + Send)) -> io::Result<()> {
        let pool = self.levels[level.min(LEVELS - 1)].get_or_init(|| ThreadPool::new(self.settings.clone()));
        // SAFETY: the pool is done with the closure when the call is over, which this waits for.
        let closure = unsafe { mem::transmute::<*mut (dyn FnMut() + Send + '_), *mut (dyn FnMut() + Send)>(f) };
        let call = Arc::new(Call { closure, stage: WaitQueue::new(Stage::Queued) });
        pool.execute(call.clone(), WhenFull::Queue)?;
        self.under_way.fetch_add(1, Relaxed);
        let _over = Defer(|| _ = self.under_way.fetch_sub(1, Relaxed));
        call.wait(wait);
        Ok(())
    }
}
