//! Threads that the operating system runs only when a core is spare.
//!
//! On Linux a new thread inherits the priority of the one that starts it, and cannot raise it again. So a low thread
//! has others started by the scheduler's *starter*, a thread of ordinary priority that does nothing else.

use std::cell::OnceCell;
use std::io;
use std::sync::{Mutex, mpsc};
use std::thread::{self, JoinHandle};

use super::HelperThreads;
use crate::base::IgnorePoison;
use crate::sys;

/// `None` ends the starter.
type Request = Option<Box<dyn FnOnce() + Send>>;

thread_local! {
    /// Set on a low thread.
    static STARTER: OnceCell<mpsc::Sender<Request>> = const { OnceCell::new() };
}

pub(in crate::runtime) struct Starter {
    threads: HelperThreads,
    running: Mutex<Option<(mpsc::Sender<Request>, JoinHandle<()>)>>,
}

/// Lets one thread lower its priority.
pub(in crate::runtime) struct LowPriority(mpsc::Sender<Request>);

impl Starter {
    pub(in crate::runtime) fn new(threads: HelperThreads) -> Starter {
        Starter { threads, running: Mutex::new(None) }
    }

    /// Starts the starter, if this is the first call.
    pub(in crate::runtime) fn low_priority(&self) -> io::Result<LowPriority> {
        let mut running = self.running.lock().ignore_poison();
        if let Some((requests, _)) = &*running {
            return Ok(LowPriority(requests.clone()));
        }
        let (requests, received) = mpsc::channel::<Request>();
        let serve = move || received.iter().map_while(|request| request).for_each(|request| request());
        *running = Some((requests.clone(), self.threads.spawn(thread::Builder::new(), serve)?));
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
        STARTER.with(|starter| _ = starter.set(self.0));
        // Where a sandbox refuses, the thread still does its work.
        let _ = sys::lower_thread_priority();
    }
}

/// Calls `f` on a thread of ordinary priority, for work that starts a thread or holds a lock that others need.
pub(in crate::runtime) fn at_ordinary_priority<R: Send + 'static>(f: impl FnOnce() -> R + Send + 'static) -> R {
    let Ok(Some(starter)) = STARTER.try_with(|starter| starter.get().cloned()) else { return f() };
    let (reply, result) = mpsc::channel();
    if let Err(mpsc::SendError(Some(request))) = starter.send(Some(Box::new(move || _ = reply.send(f())))) {
        // The scheduler has shut down, and the caller is a destructor on a thread that is ending.
        request();
    }
    result.recv().expect("the starter outlives the low threads that use it")
}
