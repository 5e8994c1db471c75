//! Running code as a strand, and the task-local values that belong to it.
//!
//! A thread that is in no task and no `join` counts as a strand too, and keeps its values in a thread-local.

use std::any::Any;
use std::mem::ManuallyDrop;
use std::rc::Rc;

use super::locals::Locals;
use super::unwind::{self, Payload};
use super::{Env, Region, SchedulerRef, cancel, with_current};
use crate::base::{Defer, Id};

/// A task-local's destructor may make another task-local, whose destructor makes another. The chain is cut, by leaking
/// a value, when it is this long.
const MAX_GENERATIONS: u32 = 8;

/// Runs `f` as a new strand below `parent`, and then drops its task-locals.
#[inline(always)]
pub(crate) fn run<R>(parent: &Region, env: &Env<'_>, f: impl FnOnce(&Region) -> R) -> R {
    // SAFETY: `parent` and `env` outlast this call, and `enter_and_end` is the new region's only use.
    unsafe {
        Region::strand(parent, env).enter_and_end(
            #[inline(always)]
            |root| {
                let _end = Defer(|| drop_locals_of(root));
                f(root)
            },
        )
    }
}

/// Runs `f` on this thread for code in `parent` that is waiting on another. It has that code's cancellation and
/// variables, but is in no task. Its own tasks go to `scheduler`.
pub(crate) fn run_for<R>(parent: &Region, scheduler: SchedulerRef<'_>, f: impl FnOnce() -> R) -> Result<R, Payload> {
    with_current(|here| {
        let Env { stack, hooks, panics_outside, .. } = *here.env();
        let env = Env { stack, hooks, panics_outside, task: None, scheduler: Some(scheduler), ..*parent.env() };
        run(parent, &env, |_| unwind::catch(f))
    })
}

/// Calls an observer or a waker. It gets a shielded strand of its own, because the task that it is told of may be
/// cancelled or may have dropped its locals for good. A panic goes no further than the panic hook.
pub(crate) fn call_back(f: impl FnOnce()) {
    let call = |_: &Region| unwind::catch(f).unwrap_or_else(cancel::discard);
    cancel::shield(|| with_current(|shield| run(shield, shield.env(), call)));
}

/// A number for the running strand, which is never zero and which no other strand of the process ever has.
pub(crate) fn serial() -> u64 {
    with_locals(Locals::serial)
}

/// The running strand's value for `key`, made by `make` if it has none.
#[inline]
pub(crate) fn local(key: Id, make: impl FnOnce() -> Rc<dyn Any>) -> Rc<dyn Any> {
    Region::local(key).unwrap_or_else(|| find_or_make(key, make))
}

#[inline(never)]
fn find_or_make(key: Id, make: impl FnOnce() -> Rc<dyn Any>) -> Rc<dyn Any> {
    with_locals(|locals| locals.get(key)).unwrap_or_else(|| {
        let made = make();
        // `make` may have used the same key.
        with_locals(|locals| {
            locals.get(key).unwrap_or_else(|| {
                locals.push(key, Rc::clone(&made));
                made
            })
        })
    })
}

/// Drops the task-locals of the strand whose root is `root`, newest first. It does nothing in any other strand.
#[inline(always)]
pub(crate) fn drop_locals_of(root: &Region) {
    #[cold]
    fn drop_all(root: &Region) {
        if with_current(|region| std::ptr::eq(region.strand_root(), root)) {
            with_locals(|locals| drop_newest(locals, 0, 0));
            Region::free_locals();
        }
    }
    if root.has_locals() {
        drop_all(root);
    }
}

/// Drops all but the oldest `keep`. One at a time, since a destructor may use the others or make new ones.
fn drop_newest(locals: &Locals, keep: usize, generation: u32) {
    while locals.len() > keep {
        let local = locals.pop();
        let older = locals.len();
        if generation == MAX_GENERATIONS {
            std::mem::forget(local);
        } else {
            cancel::discard(local);
            drop_newest(locals, older, generation + 1);
        }
    }
}

fn with_locals<R>(f: impl FnOnce(&Locals) -> R) -> R {
    match Region::locals() {
        Some(locals) => f(&locals),
        None if OF_THREAD.try_with(|_| ()).is_ok() => OF_THREAD.with(|own| f(&own.0)),
        None => OF_ENDING_THREAD.with(|locals| f(locals)),
    }
}

struct ThreadLocals(Locals);

thread_local! {
    static OF_THREAD: ThreadLocals = ThreadLocals(Locals::default());
    /// std closes `OF_THREAD` before it drops it, so the values move here for their destructors to use. This one has no
    /// destructor, so what is made in it after that drop is leaked.
    static OF_ENDING_THREAD: ManuallyDrop<Locals> = ManuallyDrop::default();
}

impl Drop for ThreadLocals {
    fn drop(&mut self) {
        OF_ENDING_THREAD.with(|locals| {
            locals.take_over(&self.0);
            drop_newest(locals, 0, 0);
            locals.shrink();
        });
    }
}
