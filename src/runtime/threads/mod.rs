//! Every thread of a scheduler. [`ThreadSpec::spawn`] starts them all, and a [`Roster`] joins the workers and the
//! dedicated and pooled ones.
//!
//! | Thread | Starts | Ends |
//! |---|---|---|
//! | workers, and background workers | with the scheduler (`launch`) | with it |
//! | the timer | on first use | with it |
//! | pooled: for `blocking`, hooks, a sweep or a report, or (named `drain`) to run a waiter's tasks | on demand | when idle |
//! | dedicated | with their task | with it |
//! | drain: shuts down a scheduler that one of its own tasks has dropped | with that drop | with it |
//!
//! On Linux a new thread inherits the priority of the one that starts it, and cannot raise it again. So a thread of low
//! priority has the timer thread start others for it.

mod pool;
mod timer;

use std::cell::{Cell, OnceCell};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Instant;
use std::{io, mem};

pub(crate) use pool::{Call, Purpose, ThreadPool};
pub(super) use timer::{Alarm, AlarmKey, Chore, TimerThread, UNSCHEDULED};

use crate::base::{Id, IgnorePoison, SpinLock, fatal};
use crate::sys::panic_count::{HelperLease, keep_helper};
use crate::sys::{self, fork::generation};

thread_local! {
    /// Set on a thread of low priority: the timer that starts threads for it, and the process that has that timer.
    static STARTER: OnceCell<(Arc<TimerThread>, u32, HelperLease)> = const { OnceCell::new() };
    /// The roster that the thread has retired from.
    static RETIRED_FROM: Cell<Option<Id>> = const { Cell::new(None) };
}

/// How to start one kind of thread.
#[derive(Clone, Default)]
pub(crate) struct ThreadSpec {
    pub(super) name: String,
    /// Without these a thread would inherit the one core of whichever worker started it.
    pub(super) cores: Option<Arc<[usize]>>,
    pub(super) stack_size: Option<usize>,
}

impl ThreadSpec {
    /// The same, with `role` added to the name.
    pub(crate) fn named(&self, role: impl std::fmt::Display) -> ThreadSpec {
        ThreadSpec { name: format!("{}-{role}", self.name), ..self.clone() }
    }

    pub(crate) fn spawn(self, f: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
        sys::stay_loaded();
        let builder = self.stack_size.into_iter().fold(thread::Builder::new(), thread::Builder::stack_size);
        let run = move || {
            // On fewer cores it still works.
            let _ = self.cores.map(|cores| sys::affinity::confine_to(&cores));
            f();
        };
        at_ordinary_priority(|| builder.name(self.name).spawn(run))
    }
}

/// Threads that a scheduler joins when it shuts down.
#[derive(Default)]
pub(super) struct Roster(Mutex<Threads>);

#[derive(Default)]
struct Threads {
    running: Vec<JoinHandle<()>>,
    /// The last thread to end before the shutdown. The next one joins it, which frees its stack.
    retired: Option<JoinHandle<()>>,
}

impl Roster {
    /// Lists the thread that `start` gives, which is told how many are running. It cannot retire before it is listed.
    pub(super) fn add(&self, start: impl FnOnce(usize) -> io::Result<JoinHandle<()>> + Send) -> io::Result<()> {
        at_ordinary_priority(|| {
            let running = &mut self.0.lock().ignore_poison().running;
            start(running.len()).map(|thread| running.push(thread))
        })
    }

    /// The last act of a thread that ends before the shutdown.
    pub(super) fn retire(&self) {
        RETIRED_FROM.set(Some(Id::of(self)));
        let (mut threads, me) = (self.0.lock().ignore_poison(), thread::current().id());
        let own = threads.running.extract_if(.., |it| it.thread().id() == me).next();
        let earlier = own.and_then(|own| threads.retired.replace(own));
        drop(threads);
        // The panic hook has reported any failure.
        let _ = earlier.map(JoinHandle::join);
    }

    /// Joins the threads, which have been told to end.
    ///
    /// A thread-local's destructor can drop a scheduler on one of its own threads, which cannot wait for itself. If
    /// that has retired, any other of its roster may be joining it, and those are left to end by themselves.
    pub(super) fn join_all(&self) {
        let Threads { running, retired } = mem::take(&mut *self.0.lock().ignore_poison());
        for thread in running.into_iter().chain(retired) {
            if RETIRED_FROM.get() != Some(Id::of(self)) && thread.thread().id() != thread::current().id() {
                let _ = thread.join();
            }
        }
    }
}

/// Lowers the calling thread's priority for good. The thread of `timer` is running.
pub(super) fn lower_priority(timer: &Arc<TimerThread>) {
    STARTER.with(|starter| _ = starter.set((Arc::clone(timer), generation(), keep_helper())));
    // Where a sandbox refuses, the thread still does its work.
    let _ = sys::lower_thread_priority();
}

/// Calls `f` on a thread of ordinary priority, for work that starts a thread or holds a lock that others need.
fn at_ordinary_priority<R: Send>(f: impl FnOnce() -> R + Send) -> R {
    let starter = STARTER.try_with(|it| it.get().filter(|it| it.1 == generation()).map(|it| Arc::clone(&it.0)));
    let Ok(Some(timer)) = starter else { return f() };
    // The closure owns all that it has, since it may still be ending when this call returns.
    let (call, (reply, replies)) = (Arc::new(SpinLock::new(Some(f))), mpsc::channel());
    let (lent, take) = (Arc::clone(&call), |call: &SpinLock<Option<_>>| call.lock().take());
    let run: Box<dyn FnOnce() + Send + '_> = Box::new(move || _ = reply.send(take(&lent).map(|f| f())));
    // SAFETY: only the lifetime changes, and this function goes on only once the closure has run or been dropped.
    let run = unsafe { mem::transmute::<Box<dyn FnOnce() + Send + '_>, Box<dyn FnOnce() + Send>>(run) };
    // The timer refuses after the shutdown, when the caller is a destructor on a thread that is ending.
    let _ = timer.set(Instant::now(), Alarm::Awaited(run));
    replies.recv().unwrap_or_else(|_| take(&call).map(|f| f())).expect("the timer thread has panicked")
}

/// Ends a child process that is about to go on with its parent's work, or to wait for that.
#[cold]
pub(super) fn abort_child() -> ! {
    fatal(format_args!("a child process must exit or exec before it leaves the task, scope or `blocking` that forked"))
}
