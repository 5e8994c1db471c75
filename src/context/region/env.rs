//! What code inherits from the regions around it.

use std::marker::PhantomData;
use std::ptr::NonNull;

use super::Region;
use crate::base::{Id, Priority};
use crate::context::switch_hooks::Hooks;
use crate::context::vars::{Link, Vars};
use crate::sys::StackBounds;

/// What the layers below `task` can ask of a task.
pub(crate) trait TaskInfo: Sync {
    /// This must not allocate: the report of a stack overflow calls it from a signal handler.
    fn name(&self) -> Option<&str>;
}

/// A borrowed task. Unlike a reference, it can be turned back into an owning pointer that frees the task.
#[derive(Clone, Copy)]
pub(crate) struct TaskPtr<'a>(NonNull<dyn TaskInfo>, PhantomData<&'a dyn TaskInfo>);

// SAFETY: this is a shared borrow of a `Sync` value.
unsafe impl Sync for TaskPtr<'_> {}

impl<'a> TaskPtr<'a> {
    /// # Safety
    /// `header` is a task's header, which stays valid for as long as the result is used.
    #[inline(always)]
    pub(crate) unsafe fn new(header: NonNull<dyn TaskInfo>) -> TaskPtr<'a> {
        TaskPtr(header, PhantomData)
    }

    pub(crate) fn info(self) -> &'a dyn TaskInfo {
        // SAFETY: the header is valid for as long as this pointer is used.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    pub(crate) fn as_ptr(self) -> NonNull<dyn TaskInfo> {
        self.0
    }
}

/// A scheduler, whose type only the layers above know.
///
/// # Safety
/// Only one type implements this, so that those layers may cast to it.
pub(crate) unsafe trait AnyScheduler: Sync {}

/// Where to look for the value of a task variable.
pub(crate) enum VarScope<'a> {
    /// Every binding is in this table.
    Table(&'a Vars),
    /// One binding, which leads to the others.
    Link(&'a Link<'a>),
    /// The bindings of whoever is stepping the computation that has this root region.
    OfStepper(&'a Region),
}

/// A region shares its parent's, or has a copy with some fields changed. It is never written once a region has it.
#[derive(Clone, Copy)]
pub(crate) struct Env<'a> {
    /// `None` on a thread's own stack.
    pub(crate) stack: Option<&'a StackBounds>,
    /// What has to be undone when this code leaves its thread.
    pub(crate) hooks: Option<&'a Hooks<'a>>,
    /// How many panics were unwinding this stack when the innermost construct began.
    pub(crate) panics_outside: u32,
    pub(crate) task: Option<TaskPtr<'a>>,
    /// The record by which a dump lists this code, and names it as the holder of a lock.
    pub(crate) record: Option<Id>,
    /// The scheduler that `spawn` uses. `None` stands for the default one.
    pub(crate) scheduler: Option<&'a dyn AnyScheduler>,
    pub(crate) vars: Option<&'a VarScope<'a>>,
    /// The region of the innermost `on_cancel`, whose hook may cut this code's work short without its knowing.
    pub(crate) interruptible: Option<&'a Region>,
    pub(crate) priority: Priority,
    /// Whether a scope opened here must register with its scheduler, for `cancel_all` to reach its children. There is
    /// no need inside an ordinary task, which `cancel_all` reaches anyway, or under a shield, which it must not pass.
    pub(crate) needs_cancel_root: bool,
}

impl Env<'_> {
    pub(crate) const EMPTY: Env<'static> = Env {
        stack: None,
        hooks: None,
        panics_outside: 0,
        task: None,
        record: None,
        scheduler: None,
        vars: None,
        interruptible: None,
        priority: Priority::Normal,
        needs_cancel_root: true,
    };

    /// Roughly how many bytes of the running stack are free, if that is known.
    #[inline]
    pub(crate) fn remaining_stack(&self) -> Option<usize> {
        self.stack?.remaining()
    }
}
