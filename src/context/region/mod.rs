//! One node in the tree of regions, and the thread-local that points to the current one.
//!
//! Most code makes and enters a region through a closure, such as that of [`nest`], which needs no `unsafe`. The
//! unsafe constructors are for `join`, fibers and computations, whose regions are fields of larger structures.

mod cancellation;
mod env;
mod movable;

use std::cell::{Cell, UnsafeCell};

use std::mem::MaybeUninit;
use std::ops::ControlFlow;
use std::ptr;

use cancellation::{CancelLinks, STALE_FOR_PLAIN_THREADS};
pub(crate) use env::{AnyScheduler, Env, HandlerLink, Seal, TaskInfo, TaskPtr, VarScope};
use movable::MoveLock;

use super::strand::Locals;
use crate::base::{Defer, Id};
use crate::shim::atomic::Ordering::{Acquire, Relaxed};
use crate::shim::atomic::{AtomicU32, AtomicU64};
use crate::shim::{const_fn, per_thread};

// The flags of `Region::state`. They share a word so that the end of a `join` can test them all at once.

/// Cancellation from outside does not pass this region.
pub(super) const SHIELD: u32 = 1;
/// This very region has been cancelled.
const CANCELLED_HERE: u32 = 1 << 1;
/// A cancellation has reached this region: its own, or that of a region above it to which it is linked.
const REACHED: u32 = 1 << 2;
/// User code at or below this region has seen a cancellation since `REACHED` was set.
const SEEN: u32 = 1 << 3;
/// User code saw a cancellation while this very region was cancelled. Unlike `SEEN`, this is never cleared.
pub(crate) const OWN_CANCEL_SEEN: u32 = 1 << 4;
/// `links` is initialised, and the region is in its parent's list of children if it inherits from that.
const LINKED: u32 = 1 << 5;
/// A spin lock, for this region's list of children and for changes to `REACHED`.
const LOCKED: u32 = 1 << 6;
/// The region belongs to a `join` whose second closure has been put in a queue.
pub(crate) const FORK_QUEUED: u32 = 1 << 7;
/// `locals` is initialised.
pub(super) const HAS_LOCALS: u32 = 1 << 8;
/// The root of an effect computation, whose parent changes with each step.
const MOVABLE: u32 = 1 << 9;
/// A movable region that has other threads running below it.
pub(crate) const SHARED: u32 = 1 << 10;
/// A scope, which makes the movable regions above it `SHARED` for as long as it is open.
const SPAWNS: u32 = 1 << 11;
/// The region of an `isolate`.
pub(crate) const ISOLATES: u32 = 1 << 12;
/// The queued second closure of this region's `join` has been started.
pub(crate) const FORK_STARTED: u32 = 1 << 13;
/// The shield of a construct that a destructor has opened during a panic. Nothing may be thrown out of it.
pub(crate) const CLEANUP: u32 = 1 << 14;
/// User code at or below this region has seen a cancellation that came from this region or from above it.
pub(super) const TOLD: u32 = 1 << 15;
/// The region of a `timeout` that may expire.
pub(crate) const TIMED: u32 = 1 << 16;
/// It is the region of a fiber of the user's, whose code may switch to another.
pub(crate) const SWITCHES: u32 = 1 << 17;
/// The cancel root of a scope whose own code has called `cancel_all`, and so knows that children were lost.
pub(crate) const CANCELLED_FROM_INSIDE: u32 = 1 << 18;

per_thread! {
    static CURRENT: Cell<*const Region> = Cell::new(Region::outermost());
}

/// A stretch of a program's run, such as the inside of one call to `timeout`.
///
/// Making one is a handful of stores, since every `join` does. It has no destructor, because `drop` would take
/// `&mut self` while other threads may still be writing the flags and links. Its owner calls [`Region::end`] instead.
///
/// Every child of a scope reads the first field, and those that wait write the last two. This order keeps them in
/// different cache lines.
#[repr(C)]
pub(crate) struct Region {
    /// The last cancellation epoch in which this region was found not to be cancelled.
    uncancelled_at: AtomicU64,
    parent: Cell<*const Region>,
    env: Cell<*const Env<'static>>,
    /// The root of the strand that this region is in. Null if it is that root.
    strand: *const Region,
    /// The innermost effect handler. Only the strand's own thread uses it.
    handlers: Cell<*const HandlerLink>,
    /// Only a strand's root has these, and only the strand's own thread uses them.
    locals: UnsafeCell<MaybeUninit<Box<Locals>>>,
    links: UnsafeCell<MaybeUninit<CancelLinks>>,
    state: AtomicU32,
}

// SAFETY: other threads use only the atomics, `links` under `LOCKED`, and fields that do not change while they look.
unsafe impl Sync for Region {}
// SAFETY: a region that can be moved has never been entered, so it holds nothing that is tied to a thread.
unsafe impl Send for Region {}

/// Calls `f` with the current region.
#[inline(always)]
pub(crate) fn with_current<R>(f: impl FnOnce(&Region) -> R) -> R {
    // SAFETY: the reference ends with this call.
    f(unsafe { current() })
}

/// # Safety
/// The reference does not outlive the calling function.
#[inline(always)]
pub(crate) unsafe fn current<'a>() -> &'a Region {
    // SAFETY: a region is current only while the code that owns it is running, and that code encloses the caller.
    unsafe { &*CURRENT.with(Cell::get) }
}

/// # Safety
/// `region` belongs to the running strand, and lasts for as long as it is current.
#[inline(always)]
pub(crate) unsafe fn set_current(region: *const Region) {
    CURRENT.with(|current| current.set(region));
}

/// The identity of the calling thread.
#[inline(always)]
pub(crate) fn thread_id() -> Id {
    CURRENT.with(Id::of)
}

/// Runs `f` in a new region below the current one, in the same strand.
#[inline(always)]
pub(crate) fn nest<R>(f: impl FnOnce(&Region) -> R) -> R {
    // SAFETY: the environment is the current one.
    unsafe { nest_with(current().env(), f) }
}

/// As [`nest`], with another environment.
///
/// # Safety
/// The `hooks` and `vars` of `env` are the caller's, or new ones that lead to no others. Those of another thread must
/// not be followed. Its `stack`, if it has one, is the one that the caller runs on.
#[inline(always)]
pub(crate) unsafe fn nest_with<R>(env: &Env<'_>, f: impl FnOnce(&Region) -> R) -> R {
    // SAFETY: the current region and `env` outlast this call, and `enter_and_end` is the new region's only use.
    unsafe { Region::nested(current(), env).enter_and_end(f) }
}

impl Region {
    /// The region of a thread that has entered no other. All such threads share it, and never write to it.
    #[cfg(not(marline_loom))]
    const fn outermost() -> *const Region {
        static OUTERMOST: Region = Region::new(ptr::null(), &Env::EMPTY, SHIELD, STALE_FOR_PLAIN_THREADS);
        &raw const OUTERMOST
    }

    #[cfg(marline_loom)]
    fn outermost() -> *const Region {
        Box::into_raw(Box::new(Region::new(ptr::null(), &Env::EMPTY, SHIELD, STALE_FOR_PLAIN_THREADS)))
    }

    const_fn! {
        /// The root of a strand, with no handlers.
        #[inline(always)]
        fn new(parent: *const Region, env: &Env<'_>, state: u32, uncancelled_at: u64) -> Region {
            Region {
                parent: Cell::new(parent),
                env: Cell::new(ptr::from_ref(env).cast()),
                state: AtomicU32::new(state),
                uncancelled_at: AtomicU64::new(uncancelled_at),
                strand: ptr::null(),
                handlers: Cell::new(ptr::null()),
                links: UnsafeCell::new(MaybeUninit::uninit()),
                locals: UnsafeCell::new(MaybeUninit::uninit()),
            }
        }
    }

    /// A region below this one and in its strand, with no handlers.
    #[inline(always)]
    fn child(&self, env: &Env<'_>, state: u32, uncancelled_at: u64) -> Region {
        Region { strand: self.strand_root(), ..Region::new(self, env, state, uncancelled_at) }
    }

    /// A region with no parent, which exists so that its children can be cancelled together.
    pub(crate) fn cancel_root() -> Region {
        Region::new(ptr::null(), &Env::EMPTY, 0, cancellation::stale_for_new_tree())
    }

    /// A region within the strand of `parent`.
    ///
    /// # Safety
    /// The caller runs in that strand. `parent` and `env` outlive the region. Once it has been used it does not move,
    /// and [`Region::end`] is its last use.
    #[inline(always)]
    pub(crate) unsafe fn nested(parent: &Region, env: &Env<'_>) -> Region {
        Region { handlers: parent.handlers.clone(), ..parent.child(env, 0, parent.uncancelled_at.load(Relaxed)) }
    }

    /// The root of a new strand.
    ///
    /// # Safety
    /// As for [`Region::nested`], but the caller may run in any strand.
    #[inline(always)]
    pub(crate) unsafe fn strand(parent: &Region, env: &Env<'_>) -> Region {
        Region::new(parent, env, 0, parent.uncancelled_at.load(Relaxed))
    }

    /// Runs `f` as the bottom of a stack that belongs to no task, where nothing is ever cancelled.
    ///
    /// # Safety
    /// As for [`nest_with`].
    #[inline(always)]
    pub(crate) unsafe fn enter_new_base<R>(env: &Env<'_>, f: impl FnOnce() -> R) -> R {
        // SAFETY: `env` outlasts this call, and the region is used for nothing else.
        unsafe { Region::new(ptr::null(), env, SHIELD, STALE_FOR_PLAIN_THREADS).enter_and_end(|_| f()) }
    }

    /// Runs `f` in a new region below the current one, which may be a shield or isolate, as `flags` say. One that
    /// isolates has no effect handlers. `panics_outside` replaces that of the environment.
    #[inline]
    pub(super) fn enter_new<R>(flags: u32, panics_outside: Option<u32>, f: impl FnOnce() -> R) -> R {
        with_current(|parent| {
            let (flags, mut env) = (flags & (SHIELD | CLEANUP | ISOLATES), *parent.env());
            env.needs_cancel_root &= flags & SHIELD == 0;
            env.panics_outside = panics_outside.unwrap_or(env.panics_outside);
            let handlers = if flags & ISOLATES == 0 { parent.handlers() } else { ptr::null() };
            let region = Region { handlers: Cell::new(handlers), ..parent.child(&env, flags, parent.stale_epoch()) };
            // SAFETY: the parent and `env` outlast this call, and the region is used for nothing else.
            unsafe { region.enter_and_end(|_| f()) }
        })
    }

    /// Whether a `timeout` can end a wait in this region.
    pub(crate) fn is_under_timeout(&self) -> bool {
        self.is_below(TIMED, |region| region.has(SHIELD))
    }

    /// Whether this region is in an effect computation that can be suspended within the innermost `isolate`.
    pub(crate) fn may_be_suspended(&self) -> bool {
        self.is_below(MOVABLE, |region| region.has(ISOLATES) || region.strand.is_null())
    }

    /// Whether a region from this one up to the first that `is_last` has `flag`.
    fn is_below(&self, flag: u32, is_last: impl Fn(&Region) -> bool) -> bool {
        MoveLock::default().path(self).find(|it| it.has(flag) || is_last(it)).is_some_and(|it| it.has(flag))
    }

    /// Lends `f` a child of this region without entering it, to be the parent of other strands.
    #[inline(always)]
    pub(crate) fn with_child<R>(&self, f: impl FnOnce(&Region) -> R) -> R {
        let child = self.child(self.env(), 0, self.uncancelled_at.load(Relaxed));
        // SAFETY: `f` only borrows the child, so nothing uses it afterwards.
        let _end = Defer(|| unsafe { child.end() });
        f(&child)
    }

    /// Runs `f` with this as the current region, and then ends it.
    ///
    /// # Safety
    /// The region was made on this thread, has not been entered, and is not used afterwards.
    #[inline(always)]
    pub(crate) unsafe fn enter_and_end<R>(&self, f: impl FnOnce(&Region) -> R) -> R {
        let outer = CURRENT.with(|current| current.replace(self));
        // SAFETY: the outer region was current when this call began, and the regions made inside `f` have ended.
        let _leave = Defer(|| unsafe {
            set_current(outer);
            self.end();
        });
        f(self)
    }

    /// Takes the region out of the tree. No other thread touches it once this has returned.
    ///
    /// # Safety
    /// Every region below it has ended. Afterwards only its own flags and epoch are read.
    #[inline(always)]
    pub(crate) unsafe fn end(&self) {
        if self.state.load(Relaxed) & LINKED != 0 {
            // SAFETY: the region is linked.
            unsafe { self.leave_parent() };
        }
    }

    #[inline(always)]
    pub(crate) fn env(&self) -> &Env<'_> {
        // SAFETY: every constructor makes sure that the environment outlives the region.
        unsafe { &*self.env.get() }
    }

    /// # Safety
    /// `env` lasts until it is replaced or the region ends. No region is below this one, and nothing still borrows the
    /// old environment through it.
    pub(crate) unsafe fn set_env(&self, env: &Env<'_>) {
        self.env.set(ptr::from_ref(env).cast());
    }

    /// # Safety
    /// This region is not movable, or does not move while the result is in use.
    pub(crate) unsafe fn parent(&self) -> Option<&Region> {
        // SAFETY: a parent outlives the children that stay under it.
        unsafe { self.parent.get().as_ref() }
    }

    pub(crate) fn is_child_of(&self, parent: *const Region) -> bool {
        self.parent.get() == parent
    }

    /// Shows `visit` this region and then each one above it, until it breaks.
    ///
    /// A lock may be held meanwhile, so `visit` must be quick and must not start another walk.
    #[inline]
    pub(crate) fn walk_up<T>(&self, visit: impl FnMut(&Region) -> ControlFlow<T>) -> Option<T> {
        MoveLock::default().path(self).try_for_each(visit).break_value()
    }

    /// Whether the code in this region can leave its stack by itself, through an effect or a switch of fibers.
    pub(crate) fn may_leave_stack(&self) -> bool {
        !self.handlers().is_null() || self.is_below(SWITCHES, |region| region.strand.is_null())
    }

    /// Whether this region is `ancestor`, or is below it.
    pub(crate) fn is_within(&self, ancestor: Id) -> bool {
        MoveLock::default().path(self).any(|it| Id::of(it) == ancestor)
    }

    #[inline(always)]
    pub(crate) fn strand_root(&self) -> &Region {
        // SAFETY: the root outlives every region of its strand.
        unsafe { self.strand.as_ref() }.unwrap_or(self)
    }

    /// Whether this region is inside the strand whose root is `root`. The root itself does not count.
    pub(crate) fn is_inside_strand(&self, root: *const Region) -> bool {
        self.strand == root
    }

    /// Whether no flag has been set. A `join` or task whose region is untouched has nothing to clean up.
    #[inline(always)]
    pub(crate) fn is_untouched(&self) -> bool {
        self.state.load(Relaxed) == 0
    }

    /// # Safety
    /// This is the region of a fork whose latch has been made, and which is about to be queued.
    pub(crate) unsafe fn mark_fork_queued(&self) {
        self.state.fetch_or(FORK_QUEUED, Relaxed);
    }

    /// Whether any of `flags` is set.
    #[inline(always)]
    pub(crate) fn has(&self, flags: u32) -> bool {
        self.state.load(Acquire) & flags != 0
    }

    /// Sets one of the flags on which no unsafe code relies.
    #[inline]
    pub(crate) fn mark(&self, flag: u32) {
        assert!(matches!(flag, TIMED | SWITCHES | FORK_STARTED | CANCELLED_FROM_INSIDE));
        self.state.fetch_or(flag, Relaxed);
    }

    /// The innermost effect handler of code that runs in this region.
    #[inline(always)]
    pub(crate) fn handlers(&self) -> *const HandlerLink {
        self.handlers.get()
    }

    /// # Safety
    /// No other thread can see this region's handlers, and the list lasts until it is replaced or the region ends.
    pub(crate) unsafe fn set_handlers(&self, handlers: *const HandlerLink) {
        self.handlers.set(handlers);
    }

    /// Runs `f` with another list of handlers.
    ///
    /// # Safety
    /// This is the current region, and not the outermost one, which all threads share. The list outlives the call.
    #[inline(always)]
    pub(crate) unsafe fn with_handlers<R>(&self, handlers: *const HandlerLink, f: impl FnOnce() -> R) -> R {
        let before = self.handlers.replace(handlers);
        let _restore = Defer(|| self.handlers.set(before));
        f()
    }

    /// Calls `f` with the task-locals of the running strand, which are made if `are_needed`. A bare thread has none.
    #[inline(always)]
    pub(super) fn with_locals<R>(are_needed: bool, f: impl FnOnce(Option<&Locals>) -> R) -> R {
        with_current(|region| {
            let root = region.strand_root();
            if are_needed && !root.has(HAS_LOCALS) && !root.parent.get().is_null() {
                // SAFETY: only the strand's own thread uses the field, and with the flag clear nothing refers to it.
                unsafe { (*root.locals.get()).write(Box::default()) };
                root.state.fetch_or(HAS_LOCALS, Relaxed);
            }
            // SAFETY: the field is initialised while the flag is set.
            f(root.has(HAS_LOCALS).then(|| unsafe { &**(*root.locals.get()).assume_init_ref() }))
        })
    }

    /// Drops the task-locals, if this is the root of the running strand and has any.
    #[cold]
    pub(super) fn drop_locals(&self) {
        if self.has(HAS_LOCALS) && with_current(|region| ptr::eq(region.strand_root(), self)) {
            Region::with_locals(false, |locals| locals.expect("the flag is set").drop_newest(0, 0));
            self.state.fetch_and(!HAS_LOCALS, Relaxed);
            // SAFETY: the field was initialised. Of the calls of `with_locals`, only the one above runs other code, and
            // that in regions below, so nothing still borrows it.
            unsafe { (*self.locals.get()).assume_init_drop() };
        }
    }
}
