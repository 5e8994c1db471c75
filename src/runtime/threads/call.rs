//! A borrowed closure that another thread calls, while its owner waits.

use std::mem;
use std::sync::Arc;

use crate::wait::{Deadline, Wait, WaitQueue};

type Closure<'a> = &'a mut (dyn FnMut() + Send);

enum Stage {
    /// The closure is on the stack of a caller that stays until the call is over.
    Queued(Closure<'static>),
    Running,
    /// Finished, or withdrawn while it was queued.
    Over,
}

pub(crate) struct Call(WaitQueue<Stage>);

impl Call {
    /// # Safety
    /// `f` does not unwind. If the call is started, the caller waits for it before it uses or drops `f`.
    pub(crate) unsafe fn new(f: Closure<'_>) -> Arc<Call> {
        // SAFETY: only the lifetime changes, and nobody uses the closure once the call is over.
        Arc::new(Call(WaitQueue::new(Stage::Queued(unsafe { mem::transmute::<Closure<'_>, Closure<'static>>(f) }))))
    }

    /// Makes the call, unless it has been withdrawn or begun. Calls `before_end` before the owner can go on.
    pub(crate) fn run(&self, before_end: impl FnOnce()) {
        let mut stage = self.0.lock();
        if !matches!(*stage, Stage::Queued(_)) {
            drop(stage);
            return before_end();
        }
        if let Stage::Queued(closure) = mem::replace(&mut *stage, Stage::Running) {
            drop(stage);
            closure();
        }
        before_end();
        let mut stage = self.0.lock();
        *stage = Stage::Over;
        stage.notify_one();
    }

    /// Waits until the call is over, and never unwinds. A cancellation withdraws it if it has not begun.
    pub(super) fn wait(&self, wait: &Wait<'_>) {
        let stage = self.0.lock();
        if !matches!(*stage, Stage::Over)
            && let Err(mut missed) = stage.wait_in(0, wait, ())
        {
            if matches!(*missed.locked, Stage::Running) {
                missed.locked.wait(&Wait { cancellable: false, deadline: Deadline::Never, ..*wait });
            } else {
                *missed.locked = Stage::Over;
            }
        }
    }
}
