//! What code inherits from the regions around it: its stack, task, scheduler, variables, priority and effect handlers.

use std::any::TypeId;
use std::cell::Cell;
use std::marker::PhantomData;
use std::ptr::{self, NonNull};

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
    pub(crate) unsafe fn new(header: NonNull<dyn TaskInfo>) -> TaskPtr<'a> {
        TaskPtr(header, PhantomData)
    }

    pub(crate) fn info(self) -> &'a dyn TaskInfo {
        // SAFETY: the header is valid for as long as this pointer is used.
        unsafe { self.0.as_ref() }
    }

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
    pub(crate) fn remaining_stack(&self) -> Option<usize> {
        self.stack?.remaining()
    }
}

/// Why a handler further out than this link may not suspend the code inside it.
#[derive(Clone, Copy)]
pub(crate) enum Seal {
    /// That code is a destructor, running during a panic.
    Unwinding,
    /// That code is a computation which has been dropped, and must run to its end. This is its root region.
    Abandoned(Id),
}

/// A link in the list of effect handlers that the running code can reach, innermost first.
///
/// Each region points to the head of its list. A nested region starts with its parent's, and a strand starts with none.
/// Inside a computation the list leads to the computation's own link, whose `outer` is set anew by each step. So code
/// that is resumed sees the handlers of whoever resumed it.
#[repr(C)]
pub(crate) struct HandlerLink {
    pub(crate) effect: Cell<TypeId>,
    pub(crate) outer: Cell<*const HandlerLink>,
    /// The function that answers in place, with its type erased. Null if the handler suspends a computation instead.
    pub(crate) clause: *const (),
    /// Every effect of a handler for several. `effect` is then the one that was last found.
    pub(crate) several: Cell<Option<NonNull<[TypeId]>>>,
    pub(crate) seal: Cell<Option<Seal>>,
}

impl HandlerLink {
    /// Matches no effect.
    pub(crate) const NOTHING: TypeId = TypeId::of::<HandlerLink>();

    pub(crate) fn new(effect: TypeId, outer: *const HandlerLink, clause: *const ()) -> HandlerLink {
        HandlerLink { effect: effect.into(), outer: outer.into(), clause, several: None.into(), seal: None.into() }
    }

    /// A link that handles nothing.
    pub(crate) fn sealing(seal: Seal, outer: *const HandlerLink) -> HandlerLink {
        HandlerLink { seal: Some(seal).into(), ..HandlerLink::new(HandlerLink::NOTHING, outer, ptr::null()) }
    }
}
