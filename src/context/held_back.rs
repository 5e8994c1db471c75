//! Cancellations that may not be delivered yet, because of what another stack of the thread is doing.
//!
//! While one fiber is suspended in the middle of unwinding, another that has caught a panic seems to be unwinding too
//! (see `unwind`). And while one is suspended in the panic hook, no other may throw (see `panic_hook`). The waits and
//! constructs that begin at such a time are out of the reach of cancellers. They are listed here, and brought within
//! reach as soon as the doubt is over.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::mem::{self, ManuallyDrop};
use std::thread;

use super::{Env, Region, panic_hook, unwind, with_current};
use crate::base::Defer;
use crate::shim::per_thread;
use crate::wake::{Outcome, Waiter, WakeList};

enum HeldBack {
    Wait(*const Region, *const Waiter),
    /// A region from [`Region::enter_new_detached`].
    Construct(*const Region),
}

/// By a key that gives the order of arrival. An empty map is replaced by a new one, so that none needs to be dropped.
type List = RefCell<ManuallyDrop<BTreeMap<u64, HeldBack>>>;

per_thread! {
    /// Those whose own stacks seem to be unwinding.
    static UNTIL_UNWOUND: List = RefCell::new(ManuallyDrop::new(BTreeMap::new()));
    /// Those that only a hook holds back.
    static UNTIL_HOOK_RETURNS: List = RefCell::new(ManuallyDrop::new(BTreeMap::new()));
    static NEXT_KEY: Cell<u64> = Cell::new(0);
}

fn with_list<R>(seems_unwinding: bool, f: impl FnOnce(&mut BTreeMap<u64, HeldBack>) -> R) -> R {
    let call = |list: &List| {
        let mut list = list.borrow_mut();
        let result = f(&mut list);
        if list.is_empty() {
            **list = BTreeMap::new();
        }
        result
    };
    if seems_unwinding { UNTIL_UNWOUND.with(call) } else { UNTIL_HOOK_RETURNS.with(call) }
}

/// Lists `held` while `f` runs. If it has been released by the end, this calls `undo_release`.
fn hold<R>(seems_unwinding: bool, held: HeldBack, f: impl FnOnce() -> R, undo_release: impl Fn()) -> R {
    let key = NEXT_KEY.with(|next| next.replace(next.get() + 1));
    with_list(seems_unwinding, |list| list.insert(key, held));
    let _unlist = Defer(|| {
        if with_list(seems_unwinding, |list| list.remove(&key)).is_none() {
            undo_release();
        }
    });
    f()
}

/// Calls `park` for a cancellable wait on a stack that may not throw now. If that changes meanwhile, the waiter is
/// registered in `region`.
///
/// # Safety
/// `region` is the current one. `park` returns only once the waiter has been woken, or has claimed itself.
pub(crate) unsafe fn wait(region: &Region, waiter: &Waiter, park: impl FnOnce()) {
    if cfg!(panic = "abort") {
        return park();
    }
    // SAFETY: a wait that has been released has been registered.
    hold(unwind::is_unwinding(), HeldBack::Wait(region, waiter), park, || unsafe { region.unregister_waiter() });
}

/// Runs `f` where no cancellation from outside reaches it, until the running stack turns out not to be unwinding.
/// The flag in the result is true if that came about before `f` returned.
pub(super) fn construct<R>(f: impl FnOnce() -> R) -> (R, bool) {
    let run = |region: &Region| {
        // SAFETY: a region that has been released has been attached, and it ends next.
        hold(true, HeldBack::Construct(region), || (f(), !region.is_detached()), || unsafe { region.detach() })
    };
    // A scope with a cancel root of its own would be within the reach of `cancel_all`.
    with_current(|parent| Region::enter_new_detached(&Env { needs_cancel_root: false, ..*parent.env() }, run))
}

/// Lets cancellations reach what no longer needs to be held back. It is called after each catch of the library's, and
/// by workers from time to time for the catches of other code.
#[cold]
pub(crate) fn release() {
    let wakes = WakeList::new();
    let release_all = |seems_unwinding| {
        for held in with_list(seems_unwinding, mem::take).into_values() {
            // SAFETY: whatever is listed lasts until `hold` has ended, on a stack of this thread that cannot get that
            // far meanwhile. It is released once, since that takes it off the list.
            unsafe {
                match held {
                    HeldBack::Wait(region, waiter) if (*region).register_waiter(&*waiter) => {
                        wakes.claim(&*waiter, Outcome::CANCELLED);
                    }
                    HeldBack::Wait(..) => {}
                    HeldBack::Construct(region) => (*region).attach(&wakes),
                }
            }
        }
    };
    if !panic_hook::is_under_way() {
        release_all(false);
    }
    if !thread::panicking() {
        unwind::note_nothing_unwinding();
        release_all(true);
    }
}
