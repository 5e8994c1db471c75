//! Models that loom runs in every order, up to a bound on preemptions, and with the stale values that weak orderings
//! allow. `scripts/checks/loom` runs them, and `scripts/loom-mutations` shows that they can fail.
//!
//! This is a second root over the library's own source files. It takes in the layers that wait, with [`shim`] in place
//! of the library's, and leaves out those that switch stacks. To check another primitive, name its file in `sync` below
//! and give it a model.
//!
//! A lost wake shows as a deadlock. A missing ordering shows as a race on a [`harness::Data`], on a link of the
//! protocol's own, or between a late access and the drop of what it touches.
#![cfg(marline_loom)]

#[allow(dead_code, unused_imports)]
#[path = "../base/mod.rs"]
mod base;
#[allow(dead_code, unused_imports)]
#[path = "../channel/mod.rs"]
mod channel;
#[allow(dead_code, unused_imports)]
#[allow(clippy::modulo_one, reason = "under loom there is only one epoch for the trees to share")]
#[path = "../context/mod.rs"]
mod context;
#[allow(dead_code)]
#[path = "../runtime"]
mod runtime {
    pub(crate) mod idle;

    pub(crate) mod queues {
        pub(crate) mod board;
        pub(crate) mod forks;
        pub(crate) mod job;

        /// A fork belongs to no scope, so the models need only the name of this type.
        mod group {
            pub(crate) type GroupPtr = std::ptr::NonNull<()>;
        }
    }

    pub(crate) fn run_job(job: queues::job::JobRef) {
        // SAFETY: the jobs of the models need no worker.
        unsafe { job.run() }
    }
}
#[allow(dead_code, unused_imports)]
#[path = "../sync"]
mod sync {
    mod condition_variable;
    mod event;
    mod mutex;
    mod rw_lock;
    mod semaphore;
    mod wait_group;

    pub(crate) use {condition_variable::*, event::*, mutex::*, rw_lock::*, semaphore::*, wait_group::*};
}
#[allow(dead_code)]
#[path = "../sys"]
mod sys {
    mod stack;

    pub(crate) use stack::StackBounds;

    /// The threads of a model share a real one, so its panics cannot be told apart.
    pub(crate) mod panic_count {
        pub(crate) struct Hidden;

        pub(crate) fn hide() -> Hidden {
            Hidden
        }

        impl Hidden {
            pub(crate) fn count(&self) -> Option<usize> {
                None
            }
        }
    }
}
#[allow(dead_code, unused_imports)]
#[path = "../task"]
mod task {
    pub(crate) mod state;
}
#[allow(dead_code, unused_imports)]
#[path = "../wait/mod.rs"]
mod wait;
#[allow(dead_code, unused_imports)]
#[path = "../wake/mod.rs"]
mod wake;

mod harness;
mod shim;

mod biased_lock;
mod board;
mod cancel;
mod channels;
mod forks;
mod isolation;
mod latch;
mod mailbox;
mod movable;
mod mutex;
mod rw_lock;
mod sleepers;
mod task_state;
mod wait_group;
mod waiter;
