//! Threads for calls that block: started on demand up to a cap, and ended when idle.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, mem};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::lifecycle::{Config, HelperThreads};
use crate::base::{Defer, IgnorePoison};
use crate::context::unwind::{self, Payload};
use crate::fiber::StackSize;
use crate::wait::{Deadline, Wait, WaitQueue};

const KEEP_ALIVE: Duration = Duration::from_secs(1);
/// What std gives a thread.
const LEAST_STACK: usize = 2 << 20;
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

impl Call {
    fn run_unless_withdrawn(&self) {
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
    max_threads: usize,
    stack_size: usize,
    /// The default scheduler never shuts down, so nobody would join its threads.
    detaches_threads: bool,
    levels: [OnceLock<Arc<Pool>>; LEVELS],
    threads: HelperThreads,
    under_way: AtomicUsize,
}

struct Pool {
    calls: Receiver<Arc<Call>>,
    state: Mutex<State>,
}

struct State {
    /// `None` after the shutdown.
    sender: Option<Sender<Arc<Call>>>,
    /// The calls that are queued or running.
    outstanding: usize,
    serving: usize,
    handles: Vec<JoinHandle<()>>,
    /// The last thread to end for want of work. The next one joins it, which frees its stack.
    retired: Option<JoinHandle<()>>,
}

impl Pool {
    fn new() -> Arc<Pool> {
        let (sender, calls) = crossbeam_channel::unbounded();
        let state = State { sender: Some(sender), outstanding: 0, serving: 0, handles: Vec::new(), retired: None };
        Arc::new(Pool { calls, state: Mutex::new(state) })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().ignore_poison()
    }

    fn serve(&self) {
        loop {
            match self.calls.recv_timeout(KEEP_ALIVE) {
                Ok(call) => {
                    call.run_unless_withdrawn();
                    // Before the caller goes on, so that its next call finds this thread free.
                    self.state().outstanding -= 1;
                    call.end();
                }
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    let state = self.state();
                    if state.outstanding < state.serving {
                        return retire(state);
                    }
                }
            }
        }
    }
}

fn retire(mut state: MutexGuard<'_, State>) {
    state.serving -= 1;
    let me = thread::current().id();
    let own = state.handles.extract_if(.., |handle| handle.thread().id() == me).next();
    let earlier = own.and_then(|own| state.retired.replace(own));
    drop(state);
    if let Some(earlier) = earlier {
        let _ = earlier.join();
    }
}

impl BlockingPool {
    pub(super) fn new(threads: HelperThreads, config: &Config, stack_size: StackSize) -> BlockingPool {
        BlockingPool {
            max_threads: config.max_blocking_threads,
            stack_size: stack_size.bytes().max(LEAST_STACK),
            detaches_threads: config.is_permanent,
            levels: Default::default(),
            threads,
            under_way: AtomicUsize::new(0),
        }
    }

    pub(in crate::runtime) fn is_busy(&self) -> bool {
        self.under_way.load(Relaxed) != 0
    }

    /// Ends and joins every thread. No call may be left.
    pub(in crate::runtime) fn stop(&self) {
        for pool in self.levels.iter().filter_map(OnceLock::get) {
            let mut state = pool.state();
            state.sender = None;
            let handles = mem::take(&mut state.handles).into_iter().chain(state.retired.take());
            drop(state);
            for thread in handles {
                let _ = thread.join();
            }
        }
    }

    /// Calls `f` on a pooled thread, and waits for it. `level` counts the blocking calls that have led to this one.
    /// Gives `None`, with `f` not called, if `wait` is cut short before a thread is free.
    ///
    /// # Panics
    /// If the pool has been stopped.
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
        let pool = self.levels[level.min(LEVELS - 1)].get_or_init(Pool::new);
        let mut state = pool.state();
        if state.outstanding >= state.serving && state.serving < self.max_threads {
            let pool = Arc::clone(pool);
            match self.threads.spawn(thread::Builder::new().stack_size(self.stack_size), move || pool.serve()) {
                Ok(thread) => {
                    state.handles.extend((!self.detaches_threads).then_some(thread));
                    state.serving += 1;
                }
                Err(error) if state.serving == 0 => return Err(error),
                Err(_) => {}
            }
        }
        state.outstanding += 1;
        // SAFETY: the pool is done with the closure when the call is over, which this waits for.
        let closure = unsafe { mem::transmute::<*mut (dyn FnMut() + Send + '_), *mut (dyn FnMut() + Send)>(f) };
        let call = Arc::new(Call { closure, stage: WaitQueue::new(Stage::Queued) });
        let sent = state.sender.as_ref().is_some_and(|sender| sender.send(Arc::clone(&call)).is_ok());
        assert!(sent, "a pool is open for as long as its scheduler is");
        drop(state);
        self.under_way.fetch_add(1, Relaxed);
        let _over = Defer(|| _ = self.under_way.fetch_sub(1, Relaxed));
        call.wait(wait);
        Ok(())
    }
}
