//! Threads that are started on demand up to a cap, and end when they have been idle for a second.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use std::io;

use super::{Roster, ThreadSpec, TimerThread, abort_child, at_ordinary_priority};
use crate::base::IgnorePoison;
use crate::base::tuning::KEEP_ALIVE;

use crate::sys::fork::generation;

/// Something for a pooled thread to do. Neither method may unwind.
pub(in crate::runtime) trait Work: Send + Sync {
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
pub(in crate::runtime) struct PoolSettings {
    pub(in crate::runtime) spec: ThreadSpec,
    pub(in crate::runtime) timer: Arc<TimerThread>,
    pub(in crate::runtime) max_threads: usize,
    /// The default scheduler never shuts down, so nobody would join its threads.
    pub(in crate::runtime) is_permanent: bool,
}

/// What to do with work for which no thread is free and none can be started.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::runtime) enum WhenFull {
    /// Queue it, unless the pool has no thread at all.
    Queue,
    Refuse,
}

pub(in crate::runtime) struct ThreadPool {
    settings: PoolSettings,
    /// Its own, so that a slow destructor on a thread of another kind keeps none of these from ending.
    roster: Option<Arc<Roster>>,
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
}

impl ThreadPool {
    pub(in crate::runtime) fn new(settings: PoolSettings) -> Arc<ThreadPool> {
        let roster = (!settings.is_permanent).then(Arc::default);
        Arc::new(ThreadPool { settings, roster, state: Mutex::default(), has_news: Condvar::new() })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().ignore_poison()
    }

    /// An error means that `work` will never run.
    pub(in crate::runtime) fn execute(self: &Arc<Self>, work: Arc<dyn Work>, when_full: WhenFull) -> io::Result<()> {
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
        // The pool may go on to take every thread that the system allows.
        let _ = settings.timer.start();
        match &self.roster {
            Some(roster) => roster.start(&settings.spec, move || pool.serve())?,
            None => drop(settings.spec.spawn(move || pool.serve())?),
        }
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
                        abort_child();
                    }
                    self.state().outstanding -= 1;
                    work.end();
                }
                None => return state.serving -= 1,
            }
        }
    }

    /// Refuses further work, and ends and joins every thread.
    pub(in crate::runtime) fn close(&self) {
        self.state().is_closed = true;
        self.has_news.notify_all();
        self.roster.iter().for_each(|roster| roster.join_all());
    }
}
