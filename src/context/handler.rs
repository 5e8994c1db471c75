//! The list of effect handlers that the running code can reach, innermost first.
//!
//! Each region points to the head of its list. A nested region starts with its parent's, and a strand starts with none.
//! Inside a computation the list leads to the computation's own link, whose `outer` is set anew by each step. So code
//! that is resumed sees the handlers of whoever resumed it.

use std::any::TypeId;
use std::cell::Cell;
use std::ptr::{self, NonNull};

use crate::base::Id;

/// Why a handler further out than this link may not suspend the code inside it.
#[derive(Clone, Copy)]
pub(crate) enum Seal {
    /// That code is a destructor, running during a panic.
    Unwinding,
    /// That code is a computation which has been dropped, and must run to its end. This is its root region.
    Abandoned(Id),
}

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

    #[inline(always)]
    pub(crate) fn new(effect: TypeId, outer: *const HandlerLink, clause: *const ()) -> HandlerLink {
        HandlerLink { effect: effect.into(), outer: outer.into(), clause, several: None.into(), seal: None.into() }
    }

    /// A link that handles nothing.
    pub(crate) fn sealing(seal: Seal, outer: *const HandlerLink) -> HandlerLink {
        HandlerLink { seal: Some(seal).into(), ..HandlerLink::new(HandlerLink::NOTHING, outer, ptr::null()) }
    }
}
