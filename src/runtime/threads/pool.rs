//! Threads that are started on demand, and end when they have been idle for a second.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex};
use std::{io, mem};

use super::{Roster, ThreadSpec, TimerThread, abort_child, at_ordinary_priority};
use crate::base::IgnorePoison;
use crate::base::tuning::{KEEP_ALIVE, MOST_SPARE_THREADS};
use crate::context::unwind::{self, Payload};
use crate::runtime::Config;
use crate::sys::fork::generation;
use crate::wait::{Reason, Wait, WaitQueue};

/// A call may wait for a task that makes another. With threads of its own for each level of that, a full pool cannot
/// wait for itself. Deeper calls share the last.
const LEVELS: usize = 8;
/// The last section of a pool.
const STANDBY: usize = 2 * LEVELS + 1;

/// What a pooled thread is for. Each has its own threads and its own cap, so that none queues behind another.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    /// The closures of `blocking`, by how many such calls have led to them.
    Blocking(usize),
    /// The hooks of `on_cancel`, which may be all that can end those calls.
    Hook(usize),
    /// Work that is too long for the timer thread, or runs user code: a sweep, or the report of a stall.
    Spare,
    /// Running tasks that need an entered thread, for a waiter that cannot be one.
    Standby,
}

pub(crate) struct ThreadPool {
    spec: ThreadSpec,
    timer: Arc<TimerThread>,
    max_blocking_threads: usize,
    /// The default scheduler never shuts down, so nobody would join its threads.
    is_permanent: bool,
    sections: [Section; STANDBY + 1],
    /// How many `blocking` calls and hooks are being waited for.
    awaited: AtomicUsize,
}

/// The threads for one purpose.
#[derive(Default)]
struct Section {
    state: Mutex<State>,
    /// Idle threads sleep on this at once. One that spun or yielded first would queue for a core behind the workers,
    /// and its work with it.
    has_news: Condvar,
    /// Its own, so that a slow destructor on a thread for another purpose keeps none of these from ending.
    roster: Roster,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Arc<Call>>,
    is_closed: bool,
    /// How much work is queued or running.
    outstanding: usize,
    serving: usize,
}

impl ThreadPool {
    pub(in crate::runtime) fn new(spec: ThreadSpec, timer: Arc<TimerThread>, config: &Config) -> Arc<ThreadPool> {
        let (max_blocking_threads, is_permanent) = (config.max_blocking_threads.unwrap_or(512), config.is_permanent);
        let (sections, awaited) = Default::default();
        Arc::new(ThreadPool { spec, timer, max_blocking_threads, is_permanent, sections, awaited })
    }

    /// Queues work that wakes nobody and does not unwind. An error means that it will never run.
    pub(crate) fn execute(self: &Arc<Self>, purpose: Purpose, f: impl FnOnce() + Send + 'static) -> io::Result<()> {
        self.queue(purpose, Call::owning(Box::new(f)))
    }

    /// Starts a thread for `call` if none is free.
    fn queue(self: &Arc<Self>, purpose: Purpose, call: Arc<Call>) -> io::Result<()> {
        let (index, name, cap) = match purpose {
            Purpose::Blocking(level) => (level.min(LEVELS - 1), "blocking", self.max_blocking_threads),
            Purpose::Hook(level) => (LEVELS + level.min(LEVELS - 1), "blocking", self.max_blocking_threads),
            Purpose::Spare => (2 * LEVELS, "spare", MOST_SPARE_THREADS),
            Purpose::Standby => (STANDBY, "drain", usize::MAX),
        };
        // This may start a thread under the lock, which is just when a thread of low priority would be preempted.
        at_ordinary_priority(|| {
            let mut state = self.sections[index].state.lock().ignore_poison();
            if state.is_closed {
                return Err(io::Error::new(io::ErrorKind::BrokenPipe, "the scheduler has shut down"));
            }
            if state.outstanding >= state.serving && state.serving < cap {
                // The pool may go on to take every thread that the system allows.
                let (_, pool) = (self.timer.start(), Arc::clone(self));
                let spawn = |_| self.spec.named(name).spawn(move || pool.sections[index].serve());
                match if self.is_permanent { spawn(0).map(drop) } else { self.sections[index].roster.add(spawn) } {
                    Ok(()) => state.serving += 1,
                    Err(error) if state.serving == 0 => return Err(error),
                    Err(_) => {}
                }
            }
            state.outstanding += 1;
            state.queue.push_back(call);
            drop(state);
            self.sections[index].has_news.notify_one();
            Ok(())
        })
    }

    /// Queues the hook of an `on_cancel`. A main task may outlast the pool, so the hook may get a thread of its own
    /// instead. An error means that the system has refused a thread, and that the hook has not been started.
    pub(crate) fn start_hook(self: &Arc<Self>, level: usize, call: &Arc<Call>) -> io::Result<()> {
        let alone = Arc::clone(call);
        self.queue(Purpose::Hook(level), Arc::clone(call))
            .or_else(|_| self.spec.named("blocking").spawn(move || alone.run(|| ())).map(drop))
    }

    /// Waits until a call is over, and never unwinds. If `wait` is cut short before that has begun, it never will.
    pub(crate) fn wait_for(&self, call: &Call, wait: &Wait<'_>) {
        let count = usize::from(wait.reason == Reason::Blocking);
        self.awaited.fetch_add(count, Relaxed);
        let stage = call.0.lock();
        if !stage.is_over
            && let Err(mut missed) = stage.wait_in(0, wait, ())
            && missed.locked.queued.take().is_none()
            && !missed.locked.is_over
        {
            missed.locked.wait(&Wait::uncancellable(wait.reason).at(wait.site));
        }
        self.awaited.fetch_sub(count, Relaxed);
    }

    /// Calls `f` on a pooled thread, and waits for it. Gives `None`, with `f` not called, if `wait` is cut short before
    /// a thread is free.
    pub(crate) fn call<R: Send>(
        self: &Arc<Self>,
        purpose: Purpose,
        wait: &Wait<'_>,
        f: impl FnOnce() -> R + Send,
    ) -> io::Result<Option<Result<R, Payload>>> {
        let (mut f, mut result) = (Some(f), None);
        let mut run = || result = f.take().map(unwind::catch);
        // SAFETY: the closure catches all that `f` throws, and the call is waited for once it has been started.
        let call = unsafe { Call::new(&mut run) };
        self.queue(purpose, Arc::clone(&call))?;
        self.wait_for(&call, wait);
        Ok(result)
    }

    pub(in crate::runtime) fn is_awaited(&self) -> bool {
        self.awaited.load(Relaxed) != 0
    }

    /// Refuses further work, and ends and joins every thread. If the scheduler `has_main_task`, those that stand by are
    /// not joined, since they may be running part of it, and it can outlast the scheduler.
    pub(in crate::runtime) fn close(&self, has_main_task: bool) {
        for (index, section) in self.sections.iter().enumerate() {
            let mut state = section.state.lock().ignore_poison();
            state.is_closed = true;
            if state.serving > 0 {
                section.has_news.notify_all();
            }
            drop(state);
            if index != STANDBY || !has_main_task {
                section.roster.join_all();
            }
        }
    }
}

impl Section {
    fn serve(&self) {
        let (started_in, lock) = (generation(), || self.state.lock().ignore_poison());
        loop {
            let is_quiet = |state: &mut State| state.queue.is_empty() && !state.is_closed;
            let (mut state, _) = self.has_news.wait_timeout_while(lock(), KEEP_ALIVE, is_quiet).ignore_poison();
            let Some(call) = state.queue.pop_front() else {
                state.serving -= 1;
                break;
            };
            drop(state);
            call.run(|| if generation() == started_in { lock().outstanding -= 1 } else { abort_child() });
        }
        self.roster.retire();
    }
}

type Closure<'a> = Box<dyn FnOnce() + Send + 'a>;

struct Stage {
    /// Whoever begins or withdraws the call takes it.
    queued: Option<Closure<'static>>,
    is_over: bool,
}

/// A closure that a pooled thread calls. It does not unwind.
pub(crate) struct Call(WaitQueue<Stage>);

impl Call {
    /// # Safety
    /// `f` does not unwind. If the call is started, the caller waits for it before it uses or drops `f`.
    pub(crate) unsafe fn new(f: &mut (dyn FnMut() + Send)) -> Arc<Call> {
        // SAFETY: only the lifetime changes, and nobody uses the closure once the call is over.
        Call::owning(unsafe { mem::transmute::<Closure<'_>, Closure<'static>>(Box::new(f)) })
    }

    fn owning(f: Closure<'static>) -> Arc<Call> {
        Arc::new(Call(WaitQueue::new(Stage { queued: Some(f), is_over: false })))
    }

    /// Makes the call, unless it has been withdrawn or begun. Calls `before_end` before the owner can go on.
    pub(crate) fn run(&self, before_end: impl FnOnce()) {
        let Some(closure) = self.0.lock().queued.take() else { return before_end() };
        closure();
        before_end();
        let mut stage = self.0.lock();
        stage.is_over = true;
        stage.notify_one();
    }
}
