//! Threads that are started on demand up to a cap, and end when they have been idle for a second.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::{io, mem};

use super::lifecycle::{Config, HelperThreads, at_ordinary_priority, join_retiring, retire_after};
use super::time::TimerThread;
use crate::base::IgnorePoison;
use crate::base::tuning::KEEP_ALIVE;
use crate::fiber::StackSize;
use crate::sys::fork::generation;

/// What std gives a thread.
const LEAST_STACK: usize = 2 << 20;

/// Something for a pooled thread to do. Neither method may unwind.
pub(super) trait Work: Send + Sync {
    fn run(&self);

    /// Called once the thread counts as free again, so that whoever this wakes can reuse it.
    fn end(&self) {}
}

impl<F: Fn() + Send + Sync> Work for F {
    fn run(&self) {
        self();
    }
}

#[derive(Clone)]
pub(super) struct PoolSettings {
    threads: HelperThreads,
    timer: Arc<TimerThread>,
    max_threads: usize,
    stack_size: usize,
    /// The default scheduler never shuts down, so nobody would join its threads.
    detaches_threads: bool,
}

impl PoolSettings {
    pub(super) fn new(
        threads: HelperThreads,
        timer: &Arc<TimerThread>,
        max_threads: usize,
        stack_size: StackSize,
        config: &Config,
    ) -> Self {
        let stack_size = stack_size.bytes().max(LEAST_STACK);
        PoolSettings {
            threads,
            timer: Arc::clone(timer),
            max_threads,
            stack_size,
            detaches_threads: config.is_permanent,
        }
    }

    pub(super) fn spawn(&self, f: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
        // The pool may go on to take every thread that the system allows.
        let _ = self.timer.start();
        self.threads.spawn(thread::Builder::new().stack_size(self.stack_size), f)
    }
}

/// What to do with work for which no thread is free and none can be started.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WhenFull {
    /// Queue it, unless the pool has no thread at all.
    Queue,
    Refuse,
}

pub(super) struct ThreadPool {
    settings: PoolSettings,
    state: Mutex<State>,
    /// Idle threads sleep on this at once. One that spun or yielded first would queue for a core behind the workers,
    /// and its work with it.
    has_news: Condvar,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Arc<dyn Work>>,
    is_closed: bool,
    /// How much work is queued or running.
    outstanding: usize,
    serving: usize,
    handles: Vec<JoinHandle<()>>,
    /// The last thread to end for want of work. The next one joins it, which frees its stack.
    retired: Option<JoinHandle<()>>,
}

impl ThreadPool {
    pub(super) fn new(settings: PoolSettings) -> Arc<ThreadPool> {
        Arc::new(ThreadPool { settings, state: Mutex::default(), has_news: Condvar::new() })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().ignore_poison()
    }

    /// An error means that `work` will never run.
    pub(super) fn execute(self: &Arc<Self>, work: Arc<dyn Work>, when_full: WhenFull) -> io::Result<()> {
        // This may start a thread under the pool's lock, which is just when a low thread would be preempted.
        at_ordinary_priority(|| self.enqueue(work, when_full))
    }

    fn enqueue(self: &Arc<Self>, work: Arc<dyn Work>, when_full: WhenFull) -> io::Result<()> {
        let mut state = self.state();
        if state.is_closed {
            return Err(io::Error::other("the scheduler has shut down"));
        }
        if state.outstanding >= state.serving
            && let Err(error) = self.add_thread(&mut state)
            && (state.serving == 0 || when_full == WhenFull::Refuse)
        {
            return Err(error);
        }
        state.outstanding += 1;
        state.queue.push_back(work);
        drop(state);
        self.has_news.notify_one();
        Ok(())
    }

    fn add_thread(self: &Arc<Self>, state: &mut State) -> io::Result<()> {
        let (pool, settings) = (Arc::clone(self), &self.settings);
        if state.serving == settings.max_threads {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        let thread = settings.spawn(move || pool.serve())?;
        state.handles.extend((!settings.detaches_threads).then_some(thread));
        state.serving += 1;
        Ok(())
    }

    fn serve(&self) {
        let started_in = generation();
        loop {
            let is_quiet = |state: &mut State| state.queue.is_empty() && !state.is_closed;
            let (mut state, _) = self.has_news.wait_timeout_while(self.state(), KEEP_ALIVE, is_quiet).ignore_poison();
            match state.queue.pop_front() {
                Some(work) => {
                    drop(state);
                    work.run();
                    if generation() != started_in {
                        super::fork::abort_child();
                    }
                    self.state().outstanding -= 1;
                    work.end();
                }
                None if state.is_closed => return,
                None => return retire(state),
            }
        }
    }

    /// Refuses further work.
    pub(super) fn close(&self) {
        self.state().is_closed = true;
        self.has_news.notify_all();
    }

    /// Refuses further work, and joins every thread.
    pub(super) fn stop(&self) {
        self.close();
        let mut state = self.state();
        let handles = mem::take(&mut state.handles).into_iter().chain(state.retired.take());
        drop(state);
        join_retiring(handles);
    }
}

fn retire(mut state: MutexGuard<'_, State>) {
    state.serving -= 1;
    let me = thread::current().id();
    let own = state.handles.extract_if(.., |handle| handle.thread().id() == me).next();
    let earlier = own.and_then(|own| state.retired.replace(own));
    drop(state);
    retire_after(earlier);
}
