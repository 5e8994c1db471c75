//! Threads that the operating system runs only when a core is spare.
//!
//! On Linux a new thread inherits the priority of the one that starts it, and cannot raise it again. So a low thread
//! has others started by the scheduler's *starter*, a thread of ordinary priority that does nothing else.

use std::cell::OnceCell;
use std::sync::{Mutex, mpsc};
use std::thread::JoinHandle;
use std::{io, mem};

use super::ThreadSpec;
use crate::base::IgnorePoison;
use crate::sys;
use crate::sys::panic_count::{HelperLease, keep_helper};

/// `None` ends the starter.
type Request = Option<Call>;

struct Call {
    /// On the stack of a caller that stays until this is dropped.
    closure: *mut (dyn FnMut() + Send),
    caller: mpsc::Sender<()>,
}

impl Drop for Call {
    fn drop(&mut self) {
        // A message orders the closure's writes before the caller's reads. Merely closing the channel would not.
        let _ = self.caller.send(());
    }
}

// SAFETY: the closure is `Send`, and its owner leaves it alone while this exists.
unsafe impl Send for Call {}

thread_local! {
    /// Set on a low thread, with the generation of the process that has the starter.
    static STARTER: OnceCell<(mpsc::Sender<Request>, u32, HelperLease)> = const { OnceCell::new() };
}

pub(in crate::runtime) struct Starter {
    spec: ThreadSpec,
    running: Mutex<Option<(mpsc::Sender<Request>, JoinHandle<()>)>>,
}

/// Lets one thread lower its priority.
pub(in crate::runtime) struct LowPriority(mpsc::Sender<Request>);

impl Starter {
    pub(in crate::runtime) fn new(spec: ThreadSpec) -> Starter {
        Starter { spec, running: Mutex::new(None) }
    }

    /// Starts the starter, if this is the first call.
    pub(in crate::runtime) fn low_priority(&self) -> io::Result<LowPriority> {
        let mut running = self.running.lock().ignore_poison();
        if let Some((requests, _)) = &*running {
            return Ok(LowPriority(requests.clone()));
        }
        let (requests, received) = mpsc::channel::<Request>();
        // SAFETY: the closure lasts for as long as the call, and only this thread uses it.
        let run = |call: Call| unsafe { (*call.closure)() };
        let serve = move || received.iter().map_while(|request| request).for_each(run);
        *running = Some((requests.clone(), self.spec.spawn(serve)?));
        Ok(LowPriority(requests))
    }

    pub(in crate::runtime) fn stop(&self) {
        if let Some((requests, thread)) = self.running.lock().ignore_poison().take() {
            let _ = requests.send(None);
            let _ = thread.join();
        }
    }
}

impl LowPriority {
    /// Lowers the calling thread's priority for good.
    pub(in crate::runtime) fn apply(self) {
        STARTER.with(|starter| _ = starter.set((self.0, sys::fork::generation(), keep_helper())));

        // Where a sandbox refuses, the thread still does its work.
        let _ = sys::lower_thread_priority();
    }
}

/// Calls `f` on a thread of ordinary priority, for work that starts a thread or holds a lock that others need.
pub(crate) fn at_ordinary_priority<R: Send>(f: impl FnOnce() -> R + Send) -> R {
    let starter = STARTER.try_with(|starter| starter.get().map(|it| (it.0.clone(), it.1))).ok().flatten();
    let Some((starter, _)) = starter.filter(|&(_, generation)| generation == sys::fork::generation()) else {
        return f();
    };
    let (mut f, mut result) = (Some(f), None);
    let closure: &mut (dyn FnMut() + Send) = &mut || result = f.take().map(|f| f());
    // SAFETY: only the lifetime changes, and this function goes on only once the call has been dropped.
    let closure = unsafe { mem::transmute::<*mut (dyn FnMut() + Send + '_), *mut (dyn FnMut() + Send)>(closure) };
    let (caller, call_dropped) = mpsc::channel();
    drop(starter.send(Some(Call { closure, caller })));
    call_dropped.recv().expect("a call answers as it is dropped");
    // The starter is gone if the scheduler has shut down, and the caller is a destructor on a thread that is ending.
    result.or_else(|| f.map(|f| f())).expect("the starter thread has panicked")
}
