//! Keeping other crates' thread-local state with the code that set it, as that code leaves its thread and comes back.
//!
//! A region's environment leads to the *hooks* around its code, innermost first. Code that is about to be suspended
//! undoes its own hooks, and redoes them when it goes on. Every kind of switch does that through [`leave`]: a wait,
//! a child that runs in place, a `perform` and a `switch_to`.
//!
//! The spans of `tracing` are undone at the same moments, but nobody tells us when one is entered. So each hook
//! notes the innermost span around it, and all the spans inside that one belong to the code inside the hook.

use std::cell::{Cell, RefCell};
use std::{iter, ptr};

use super::spans::{self, Exited, Innermost};
use super::{Env, Region, cancel, isolate, nest_with, with_current};
use crate::base::Defer;
use crate::shim::per_thread;

/// The first two methods are called inside [`undisturbed`].
///
/// # Safety
/// They do not unwind, since the code around them may be in a list of waiters.
pub(crate) unsafe trait SwitchHook {
    fn on_leave(&self) {}

    fn on_return(&self) {}

    /// Whether it has cancelled the code inside it, in order to pass on a panic.
    fn has_failed(&self) -> bool {
        false
    }
}

// SAFETY: it does nothing. Its link only notes which spans are outside it.
unsafe impl SwitchHook for () {}

/// Where to look for the hooks around some code. Only that code's own thread follows it.
pub(crate) enum Hooks<'a> {
    One(Link<'a>),
    /// Those of whoever is stepping the computation that has this root region.
    OfStepper(&'a Region),
}

pub(crate) struct Link<'a> {
    hook: &'a dyn SwitchHook,
    outer: Option<&'a Hooks<'a>>,
    is_in_place: Cell<bool>,
    span_around: RefCell<Innermost>,
}

per_thread! {
    /// How many hooks are in place on this thread. It only spares a switch the search for them.
    static IN_PLACE: Cell<usize> = Cell::new(0);
}

/// The hooks that are in place around the code in `current`, innermost first, as far out as `end`.
///
/// # Safety
/// `current` is the current region, and no hook is used after the code that encloses the caller has ended.
unsafe fn links<'a>(current: &'a Region, end: Option<&'a Hooks<'a>>) -> impl Iterator<Item = &'a Link<'a>> {
    let outer = |hooks: &&'a Hooks<'a>| match hooks {
        Hooks::One(link) => link.outer,
        // SAFETY: the caller runs inside the computation, so the step that is running it has not ended.
        Hooks::OfStepper(root) => unsafe { root.parent() }?.env().hooks,
    };
    let link = |hooks: &'a Hooks<'a>| match hooks {
        Hooks::One(link) if link.is_in_place.get() => Some(link),
        _ => None,
    };
    let is_inside = move |hooks: &&Hooks<'_>| end.is_none_or(|end| !ptr::eq(*hooks, end));
    iter::successors(current.env().hooks, outer).take_while(is_inside).filter_map(link)
}

impl Link<'_> {
    fn put_in_place(&self) {
        self.span_around.replace(spans::innermost());
        self.is_in_place.set(true);
        IN_PLACE.with(|count| count.set(count.get() + 1));
    }

    fn take_away(&self) {
        self.is_in_place.set(false);
        IN_PLACE.with(|count| count.set(count.get() - 1));
    }

    fn exit_spans_inside(&self) -> Exited {
        // A copy, since the subscriber may wait, which undoes and redoes this very link.
        spans::exit_inside(&self.span_around.clone().into_inner())
    }
}

/// Runs `f` in a new region, with `hook` told of each time that `f` leaves the thread and comes back.
pub(crate) fn with_hook<R>(hook: &dyn SwitchHook, f: impl FnOnce() -> R) -> R {
    with_current(|parent| {
        let outer = parent.env().hooks;
        let hooks = Hooks::One(Link { hook, outer, is_in_place: Cell::new(false), span_around: Default::default() });
        let Hooks::One(link) = &hooks else { unreachable!("it has just been made") };
        link.put_in_place();
        let _take_away = Defer(|| link.take_away());
        // SAFETY: the new hook leads to the caller's.
        unsafe { nest_with(&Env { hooks: Some(&hooks), ..*parent.env() }, |_| f()) }
    })
}

/// Runs `f`, which switches to other stacks that run as part of it. Those leave the spans around this call alone.
#[inline(always)]
pub(crate) fn keeping_spans<R>(f: impl FnOnce() -> R) -> R {
    if spans::are_tracked() { with_hook(&(), f) } else { f() }
}

/// Whether a switch may have anything to undo.
#[inline(always)]
pub(crate) fn are_in_use() -> bool {
    (IN_PLACE.with(Cell::get) != 0) | spans::are_tracked()
}

pub(crate) fn has_any_failed() -> bool {
    // SAFETY: the links are used only within this call.
    with_current(|current| unsafe { links(current, None) }.any(|link| link.hook.has_failed()))
}

/// Runs user code in the midst of a switch, where it may neither switch nor be cancelled. `f` catches all that it
/// throws.
pub(crate) fn undisturbed<R>(f: impl FnOnce() -> R) -> R {
    isolate(|| cancel::shield(f))
}

/// What has been undone, innermost first. Dropping it redoes that.
pub(crate) struct Absence<'a> {
    /// Each with the spans directly inside it.
    hooks: Vec<(&'a Link<'a>, Exited)>,
    outermost_spans: Exited,
}

/// Undoes hooks and spans, for code that is about to be suspended: those that were added below `root`, which is around
/// the running code, or with `None` all of them.
///
/// # Safety
/// The caller drops the result before it returns.
#[inline(always)]
pub(crate) unsafe fn leave(root: Option<&Region>) -> Option<Box<Absence<'_>>> {
    // SAFETY: the caller's contract.
    if are_in_use() { unsafe { Absence::begin(root.and_then(|root| root.env().hooks)) } } else { None }
}

impl<'a> Absence<'a> {
    /// Undoes the hooks as far out as `end`, and the spans inside the next.
    ///
    /// # Safety
    /// As for [`leave`].
    #[cold]
    unsafe fn begin(end: Option<&'a Hooks<'a>>) -> Option<Box<Absence<'a>>> {
        // SAFETY: the current region and its hooks enclose the caller, which outlasts the result.
        let (mut inside, mut all) = unsafe {
            let current = super::current();
            (links(current, end).peekable(), links(current, None))
        };
        if inside.peek().is_none() && !spans::are_tracked() {
            return None;
        }
        let undo = |link: &'a Link<'a>| {
            let spans = link.exit_spans_inside();
            link.take_away();
            link.hook.on_leave();
            (link, spans)
        };
        undisturbed(|| {
            let hooks: Vec<_> = inside.map(undo).collect();
            let outermost_spans = match all.next() {
                Some(next) => next.exit_spans_inside(),
                None => spans::exit_inside(&None),
            };
            (!(hooks.is_empty() && outermost_spans.is_empty())).then(|| Box::new(Absence { hooks, outermost_spans }))
        })
    }
}

impl Drop for Absence<'_> {
    #[cold]
    fn drop(&mut self) {
        undisturbed(|| {
            spans::enter_again(&mut self.outermost_spans);
            for (link, exited) in self.hooks.iter_mut().rev() {
                link.hook.on_return();
                link.put_in_place();
                spans::enter_again(exited);
            }
        });
    }
}
