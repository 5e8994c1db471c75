//! Keeping other crates' thread-local state with the code that set it, as that code leaves its thread and comes back.
//!
//! Each thread has a list of the *hooks* around its running code, innermost first. Code that is about to be suspended
//! takes its own hooks off the list, undoes them, and redoes them when it goes on. Every kind of switch does that
//! through [`leave`] or [`leave_inside`]: a wait, a child that runs in place, a `perform` and a `switch_to`.
//!
//! The spans of `tracing` are undone at the same moments, but nobody tells us when one is entered. So each hook
//! notes the innermost span around it, and all the spans inside that one belong to the code inside the hook.

use std::cell::Cell;
use std::ops::ControlFlow::{Break, Continue};
use std::ptr;

use super::spans::{self, Exited, Innermost};
use super::{Region, cancel, isolate, unwind, with_current};
use crate::base::{Defer, Id};
use crate::shim::per_thread;

/// The first two methods are called inside [`undisturbed`], and do not unwind.
pub(crate) trait SwitchHook {
    fn on_leave(&self) {}

    fn on_return(&self) {}

    /// Whether it has cancelled the code inside it, in order to pass on a panic.
    fn has_failed(&self) -> bool {
        false
    }
}

/// Only notes which spans are outside it.
impl SwitchHook for () {}

struct Link<'a> {
    hook: &'a dyn SwitchHook,
    outer: Cell<*const Link<'static>>,
    /// The region that was current when it was added.
    region: Id,
    span_around: Cell<Innermost>,
}

per_thread! {
    static INNERMOST: Cell<*const Link<'static>> = Cell::new(ptr::null());
}

/// The listed hooks, innermost first.
///
/// # Safety
/// None is used after the code that encloses the caller has ended.
unsafe fn links<'a>() -> impl Iterator<Item = &'a Link<'a>> {
    // SAFETY: a link is listed only while the running code is inside its `with_hook`.
    let follow = |link: *const Link<'static>| unsafe { link.cast::<Link<'a>>().as_ref() };
    std::iter::successors(follow(INNERMOST.with(Cell::get)), move |link| follow(link.outer.get()))
}

impl Link<'_> {
    fn push(&self) {
        self.span_around.set(Innermost::now());
        self.outer.set(INNERMOST.with(|innermost| innermost.replace(ptr::from_ref(self).cast())));
    }

    fn pop(&self) {
        INNERMOST.with(|innermost| innermost.set(self.outer.get()));
    }

    fn exit_spans_inside(&self) -> Exited {
        let around = self.span_around.take();
        let exited = spans::exit_inside(&around);
        self.span_around.set(around);
        exited
    }
}

/// Runs `f` with `hook` told of each time that `f` leaves the thread and comes back.
pub(crate) fn with_hook<R>(hook: &dyn SwitchHook, f: impl FnOnce() -> R) -> R {
    let region = with_current(Id::of);
    let link = Link { hook, outer: Cell::new(ptr::null()), region, span_around: Cell::default() };
    link.push();
    let _pop = Defer(|| link.pop());
    f()
}

/// Runs `f`, which switches to other stacks that run as part of it. Those leave the spans around this call alone.
#[inline(always)]
pub(crate) fn keeping_spans<R>(f: impl FnOnce() -> R) -> R {
    if spans::are_tracked() { with_hook(&(), f) } else { f() }
}

/// Whether a switch may have anything to undo.
#[inline(always)]
pub(crate) fn are_in_use() -> bool {
    !INNERMOST.with(Cell::get).is_null() | spans::are_tracked()
}

pub(crate) fn has_any_failed() -> bool {
    // SAFETY: the links are used only within this call.
    unsafe { links() }.any(|link| link.hook.has_failed())
}

/// Runs user code in the midst of a switch, where it may neither switch nor be cancelled. `f` catches all that it
/// throws.
pub(crate) fn undisturbed<R>(f: impl FnOnce() -> R) -> R {
    unwind::with_unwinding_hidden(|| isolate(|| cancel::shield(f)))
}

/// What has been undone, innermost first. Dropping it redoes that.
pub(crate) struct Absence<'a> {
    /// Each with the spans directly inside it.
    hooks: Vec<(&'a Link<'a>, Exited)>,
    outermost_spans: Exited,
}

/// Undoes every hook and span, for code that is about to give up its thread.
///
/// # Safety
/// The caller drops the result before it returns, with the hooks that are listed by then enclosing it.
#[inline(always)]
pub(crate) unsafe fn leave<'a>() -> Option<Absence<'a>> {
    // SAFETY: the caller's contract.
    if are_in_use() { unsafe { Absence::begin(usize::MAX) } } else { None }
}

/// As [`leave`], for only those that were added at or below `root`, which is around the running code.
///
/// # Safety
/// As for [`leave`].
#[cold]
pub(crate) unsafe fn leave_inside<'a>(root: &Region) -> Option<Absence<'a>> {
    if !are_in_use() {
        return None;
    }
    // SAFETY: the links are used only within this call.
    let (mut links, mut count) = (unsafe { links() }.peekable(), 0);
    // The links are in the order of their regions, all of which are above the current one.
    let count_links_in = |region: &Region| {
        count += std::iter::from_fn(|| links.next_if(|link| link.region == Id::of(region))).count();
        if ptr::eq(region, root) { Break(()) } else { Continue(()) }
    };
    with_current(|current| current.walk_up(count_links_in));
    // SAFETY: the caller's contract.
    unsafe { Absence::begin(count) }
}

impl<'a> Absence<'a> {
    /// Undoes up to `count` hooks, and the spans inside the next.
    ///
    /// # Safety
    /// As for [`leave`].
    #[cold]
    #[inline(never)]
    unsafe fn begin(count: usize) -> Option<Absence<'a>> {
        if count == 0 && !spans::are_tracked() {
            return None;
        }
        // SAFETY: the links enclose the caller, which outlasts the result.
        let innermost = || unsafe { links() }.next();
        let undo = |link: &'a Link<'a>| {
            let spans = link.exit_spans_inside();
            link.pop();
            link.hook.on_leave();
            (link, spans)
        };
        undisturbed(|| {
            let hooks: Vec<_> = std::iter::from_fn(innermost).take(count).map(undo).collect();
            let exit_all = || spans::exit_inside(&Innermost::default());
            let outermost_spans = innermost().map_or_else(exit_all, Link::exit_spans_inside);
            (!(hooks.is_empty() && outermost_spans.is_empty())).then(|| Absence { hooks, outermost_spans })
        })
    }
}

impl Drop for Absence<'_> {
    #[cold]
    #[inline(never)]
    fn drop(&mut self) {
        undisturbed(|| {
            self.outermost_spans.enter_again();
            for (link, spans) in self.hooks.iter_mut().rev() {
                link.hook.on_return();
                link.push();
                spans.enter_again();
            }
        });
    }
}
