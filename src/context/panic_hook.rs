//! The library's panic hook, which runs around the program's.
//!
//! It marks the stack as unwinding (see `unwind`), and it tells a worker that a wait is being made inside a hook. That
//! matters because std counts the whole thread as inside the hook: another panic on it aborts the process, and a
//! `resume_unwind` corrupts std's count of panics. So such a wait *holds* the thread for a while. If it lasts longer,
//! the other fibers run after all, but nothing is thrown on their stacks until the hook has returned.

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{panic, thread};

use super::{is_isolated, unwind};
use crate::base::Defer;
use crate::shim::per_thread;

/// How long the waits of one call of the hook may hold the thread, in all.
const HOLD: Duration = Duration::from_secs(1);
/// A hook that the program has chained around ours waits before or after ours runs, which looks just like a wait in a
/// destructor. So the first waits of any panic hold the thread too, but not for as long.
const HOLD_IN_DOUBT: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
enum Hook {
    NotCalled,
    Running,
    /// The function lets the thread's other fibers run for a moment.
    Suspended(fn()),
}

per_thread! {
    static HOOK: Cell<Hook> = Cell::new(Hook::NotCalled);
    /// When the present hold ends. `None` until the hook's first wait.
    static HOLD_END: Cell<Option<Instant>> = Cell::new(None);
}

static IS_INSTALLED: AtomicBool = AtomicBool::new(false);

pub(super) fn is_installed() -> bool {
    IS_INSTALLED.load(Relaxed)
}

/// Chains the library's hook around the current one, unless it is there already.
pub(crate) fn install() {
    // `set_hook` may not be called during a panic. Workers try again from time to time.
    if cfg!(panic = "abort") || is_installed() || thread::panicking() || IS_INSTALLED.swap(true, Relaxed) {
        return;
    }
    // A program that sets a hook of its own drops this one, after std has released its lock.
    let reinstall = Defer(|| {
        IS_INSTALLED.store(false, Relaxed);
        install();
    });
    let previous = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        let _dropped_with_the_hook = &reinstall;
        unwind::note_unwinding();
        HOOK.with(|hook| hook.set(Hook::Running));
        HOLD_END.with(Cell::take);
        previous(info);
        HOOK.with(|hook| hook.set(Hook::NotCalled));
        unwind::note_hook_returned();
    }));
}

/// Whether any stack of this thread is inside the hook.
pub(super) fn is_under_way() -> bool {
    !matches!(HOOK.with(Cell::get), Hook::NotCalled)
}

/// For how long a wait must keep its thread from running other fibers.
pub(crate) enum Hold {
    InHook(Instant),
    /// The wait may be in a hook, or else in a destructor.
    InDoubt(Instant),
}

/// The hold for a wait that the running stack begins `now`, if it has one.
pub(crate) fn hold(now: Instant) -> Option<Hold> {
    let end_after = |length| {
        let end = HOLD_END.with(Cell::get).unwrap_or(now + length);
        HOLD_END.with(|cell| cell.set(Some(end)));
        Some(end).filter(|&end| now < end)
    };
    match HOOK.with(Cell::get) {
        Hook::Running => end_after(HOLD).map(Hold::InHook),
        Hook::NotCalled if unwind::may_be_in_other_hook() => {
            if unwind::note_held() {
                HOLD_END.with(Cell::take);
            }
            end_after(HOLD_IN_DOUBT).map(Hold::InDoubt)
        }
        Hook::NotCalled | Hook::Suspended(_) => None,
    }
}

/// Calls `run_others`, which suspends the running stack. If that stack is in the hook, another that has to throw
/// meanwhile calls `pause` until the hook has returned.
pub(crate) fn suspend<R>(pause: fn(), run_others: impl FnOnce() -> R) -> R {
    if !matches!(HOOK.with(Cell::get), Hook::Running) {
        return run_others();
    }
    HOOK.with(|hook| hook.set(Hook::Suspended(pause)));
    let _resume = Defer(|| HOOK.with(|hook| hook.set(Hook::Running)));
    run_others()
}

/// Returns once no other stack of this thread is suspended in the hook. An isolated thread cannot wait for that.
pub(super) fn wait_for_suspended() {
    while let Hook::Suspended(pause) = HOOK.with(Cell::get)
        && !is_isolated()
    {
        pause();
    }
}
