//! Running code as a strand, and the task-local values that belong to it.
//!
//! A thread that is in no task and no `join` counts as a strand too, and keeps its values in a thread-local.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::region::HAS_LOCALS;
use super::unwind::{self, Payload};
use super::{AnyScheduler, Env, Region, cancel, with_current};
use crate::base::{Defer, Id};

/// A task-local's destructor may make another task-local, whose destructor makes another. The chain is cut, by leaking
/// a value, when it is this long.
const MAX_GENERATIONS: u32 = 8;

/// Runs `f` as a new strand below `parent`, and then drops its task-locals.
///
/// # Safety
/// The stack and the hooks in `env` are those of the running code, or none.
#[inline(always)]
pub(crate) unsafe fn run<R>(parent: &Region, env: &Env<'_>, f: impl FnOnce(&Region) -> R) -> R {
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
pub(crate) fn run_for<R>(parent: &Region, scheduler: &dyn AnyScheduler, f: impl FnOnce() -> R) -> Result<R, Payload> {
    with_current(|here| {
        let Env { stack, hooks, panics_outside, .. } = *here.env();
        let env = Env { stack, hooks, panics_outside, task: None, scheduler: Some(scheduler), ..*parent.env() };
        // SAFETY: the stack and the hooks are the running code's.
        unsafe { run(parent, &env, |_| unwind::catch(f)) }
    })
}

/// Calls an observer or a waker. It gets a shielded strand of its own, because the task that it is told of may be
/// cancelled or may have dropped its locals for good. A panic goes no further than the panic hook.
pub(crate) fn call_back(f: impl FnOnce()) {
    let call = |_: &Region| unwind::catch(f).unwrap_or_else(cancel::discard);
    // SAFETY: the environment is the running code's.
    cancel::shield(|| with_current(|shield| unsafe { run(shield, shield.env(), call) }));
}

/// What one strand keeps for itself.
#[derive(Default)]
pub(super) struct Locals {
    /// Oldest first.
    values: RefCell<Vec<Local>>,
    /// The number by which a `Monitor` knows it. Zero until somebody asks for it.
    serial: Cell<u64>,
}

/// A task-local. It is counted, since code that is suspended in a generator may borrow it after the strand has ended.
struct Local {
    key: Id,
    /// From `Rc::as_ptr`. Finding it through `_owner` would take a look at the vtable.
    address: *const (),
    _owner: Rc<dyn Any>,
}

impl Locals {
    #[inline]
    fn get(&self, key: Id) -> Option<*const ()> {
        // SAFETY: no other code runs while the reference lasts.
        let values = unsafe { self.values.try_borrow_unguarded() }.ok()?;
        values.iter().find(|local| local.key == key).map(|local| local.address)
    }

    /// Drops all but the oldest `keep`. One at a time, since a destructor may use the others or make new ones.
    pub(super) fn drop_newest(&self, keep: usize, generation: u32) {
        while self.values.borrow().len() > keep {
            let local = ManuallyDrop::new(self.values.borrow_mut().pop());
            let older = self.values.borrow().len();
            if generation < MAX_GENERATIONS {
                cancel::discard(ManuallyDrop::into_inner(local));
                self.drop_newest(older, generation + 1);
            }
        }
    }
}

/// A number for the running strand, which is never zero and which no other strand of the process ever has.
pub(crate) fn serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    with_locals(|Locals { serial, .. }| {
        serial.update(|known| if known == 0 { NEXT.fetch_add(1, Relaxed) } else { known });
        serial.get()
    })
}

/// The running strand's value for `key`, made by `make` if it has none.
///
/// # Safety
/// Every call for one key has the same `T`.
#[inline]
pub(crate) unsafe fn local<T: Any>(key: Id, make: fn() -> T) -> Rc<T> {
    #[inline(never)]
    fn find_or_make<T: Any>(key: Id, make: fn() -> T) -> *const () {
        with_locals(|locals| locals.get(key)).unwrap_or_else(|| {
            let made = Rc::new(make());
            let mut made = Some(Local { key, address: Rc::as_ptr(&made).cast(), _owner: made });
            // `make` may have used the same key, and then that value stays.
            with_locals(|locals| {
                let new = made.take_if(|_| locals.get(key).is_none());
                locals.values.borrow_mut().extend(new);
            });
            drop(made);
            with_locals(|locals| locals.get(key)).expect("a task-local lasts while its strand runs")
        })
    }
    let own = Region::with_locals(false, |locals| locals?.get(key));
    let value = own.unwrap_or_else(|| find_or_make(key, make)).cast::<T>();
    // SAFETY: the strand has an `Rc` of this value, which is a `T`.
    unsafe {
        Rc::increment_strong_count(value);
        Rc::from_raw(value)
    }
}

/// Drops the task-locals of the strand whose root is `root`, newest first. It does nothing in any other strand.
#[inline(always)]
pub(crate) fn drop_locals_of(root: &Region) {
    if root.has(HAS_LOCALS) {
        root.drop_locals();
    }
}

#[inline(never)]
fn with_locals<R>(f: impl FnOnce(&Locals) -> R) -> R {
    Region::with_locals(true, |locals| match locals {
        Some(locals) => f(locals),
        None => {
            // Once that has been dropped, what is made here is leaked.
            let _ = THREAD_END.try_with(|_| ());
            OF_THREAD.with(|locals| f(locals))
        }
    })
}

fn drop_locals_of_thread() {
    OF_THREAD.with(|locals| {
        locals.drop_newest(0, 0);
        locals.values.take();
    });
}

thread_local! {
    /// It has no destructor, since std would close it before that ran, and the values' own destructors may use it.
    static OF_THREAD: ManuallyDrop<Locals> = ManuallyDrop::default();
    static THREAD_END: Defer<fn()> = const { Defer(drop_locals_of_thread) };
}
