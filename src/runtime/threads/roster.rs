//! The threads that a scheduler joins when it shuts down.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle, ThreadId};
use std::{io, mem};

use super::{ThreadSpec, at_ordinary_priority};
use crate::base::IgnorePoison;

thread_local! {
    static HAS_RETIRED: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
pub(in crate::runtime) struct Roster(Mutex<State>);

#[derive(Default)]
struct State {
    /// These never retire, and so join no other.
    lasting: Vec<JoinHandle<()>>,
    running: HashMap<ThreadId, JoinHandle<()>>,
    /// The last thread to end before the shutdown. The next one joins it, which frees its stack.
    retired: Option<JoinHandle<()>>,
}

impl Roster {
    /// Adds a thread that lasts until the shutdown.
    pub(in crate::runtime) fn add(&self, thread: JoinHandle<()>) {
        self.0.lock().ignore_poison().lasting.push(thread);
    }

    /// Starts a thread that retires when `f` returns.
    pub(in crate::runtime) fn start(
        self: &Arc<Self>,
        spec: &ThreadSpec,
        f: impl FnOnce() + Send + 'static,
    ) -> io::Result<()> {
        let roster = Arc::clone(self);
        at_ordinary_priority(|| {
            // The lock keeps the thread from retiring before it is listed.
            let mut state = self.0.lock().ignore_poison();
            let thread = spec.spawn(move || {
                f();
                roster.retire();
            })?;
            state.running.insert(thread.thread().id(), thread);
            Ok(())
        })
    }

    fn retire(&self) {
        HAS_RETIRED.set(true);
        let mut state = self.0.lock().ignore_poison();
        let earlier = state.running.remove(&thread::current().id()).and_then(|own| state.retired.replace(own));
        drop(state);
        // The panic hook has reported any failure.
        let _ = earlier.map(JoinHandle::join);
    }

    /// Joins the threads, which have been told to end.
    ///
    /// A thread-local's destructor can drop a scheduler on one of its own threads, which cannot wait for itself. If
    /// that has retired, any other that retires may be joining it, and those are left to end by themselves.
    pub(in crate::runtime) fn join_all(&self) {
        let State { lasting, running, retired } = mem::take(&mut *self.0.lock().ignore_poison());
        let retiring = running.into_values().chain(retired).filter(|_| !HAS_RETIRED.get());
        let is_other = |it: &JoinHandle<()>| it.thread().id() != thread::current().id();
        lasting.into_iter().chain(retiring).filter(is_other).for_each(|thread| _ = thread.join());
    }
}
