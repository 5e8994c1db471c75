//! Giving back the unused pages of stacks whose tasks stay parked.
//!
//! Stacks are reused, so a small task can hold all the memory that an earlier, deeper one touched. Each job is
//! therefore listed when it first parks. If it is still on its stack a period later, its worker discards the pages
//! below the stack pointer. Only that worker can do it, since it alone knows that the fiber will not resume meanwhile.

use std::cell::{Cell, RefCell};
use std::ptr;
use std::time::Instant;

use super::Fiber;
use crate::base::tuning::IDLE_PERIOD;
use crate::sys::{self, StackBounds};

/// How many fibers one call looks at, which bounds the pause.
const BATCH: usize = 32;

/// A fiber's part of the state.
#[derive(Default)]
pub(super) struct TrimState {
    slot: Cell<Option<usize>>,
    has_seen_a_period: Cell<bool>,
    /// The stack that the fiber last parked on, which is not its own if it was inside a generator, say. May be null.
    pub(super) stack: Cell<*const StackBounds>,
}

#[derive(Default)]
pub(super) struct StackTrimmer(RefCell<State>);

#[derive(Default)]
struct State {
    /// Null where a slot is free.
    slots: Vec<*const Fiber>,
    free: Vec<usize>,
    /// The next slot to look at.
    cursor: usize,
    next_pass: Option<Instant>,
}

impl State {
    fn remove(&mut self, slot: usize) {
        self.slots[slot] = ptr::null();
        self.free.push(slot);
    }
}

impl StackTrimmer {
    /// # Safety
    /// [`StackTrimmer::remove`] is called before the fiber ends.
    pub(super) unsafe fn add(&self, fiber: &Fiber) {
        fiber.trim.has_seen_a_period.set(false);
        if fiber.trim.slot.get().is_none() {
            let mut state = self.0.borrow_mut();
            let slot = state.free.pop().unwrap_or(state.slots.len());
            if slot == state.slots.len() {
                state.slots.push(fiber)
            } else {
                state.slots[slot] = fiber
            }
            fiber.trim.slot.set(Some(slot));
        }
    }

    #[inline(always)]
    pub(super) fn remove(&self, fiber: &Fiber) {
        if let Some(slot) = fiber.trim.slot.get() {
            self.0.borrow_mut().remove(slot);
        }
    }

    /// Trims some stacks if that is due, and says when to call again.
    ///
    /// # Safety
    /// Every fiber of this worker but `running` is suspended, and has set its [`TrimState::stack`].
    pub(super) unsafe fn trim(&self, running: &Fiber, now: Instant) -> Option<Instant> {
        let mut state = self.0.borrow_mut();
        let listed = state.slots.len() - state.free.len();
        if listed == usize::from(running.trim.slot.get().is_some()) {
            if state.slots.len() > BATCH {
                *state =
                    State { slots: Vec::from_iter((listed > 0).then_some(ptr::from_ref(running))), ..State::default() };
                running.trim.slot.set((listed > 0).then_some(0));
            }
            return None;
        }
        if state.next_pass.is_some_and(|at| now < at) {
            return state.next_pass;
        }
        let mut looked_at = 0;
        while looked_at < BATCH && state.cursor < state.slots.len() {
            let slot = state.cursor;
            state.cursor += 1;
            // SAFETY: a listed fiber has not ended.
            let Some(fiber) = (unsafe { state.slots[slot].as_ref() }) else { continue };
            looked_at += 1;
            if fiber.trim.has_seen_a_period.replace(true) && !ptr::eq(fiber, running) {
                fiber.trim.slot.set(None);
                state.remove(slot);
                // SAFETY: the fiber is suspended.
                unsafe { discard_unused_pages(fiber) };
            }
        }
        if state.cursor < state.slots.len() {
            return Some(now);
        }
        (state.cursor, state.next_pass) = (0, Some(now + IDLE_PERIOD));
        state.next_pass
    }
}

/// # Safety
/// The fiber is suspended, and has set its [`TrimState::stack`].
unsafe fn discard_unused_pages(fiber: &Fiber) {
    // SAFETY: the bounds belong to a region that encloses the fiber's wait.
    let Some((stack, in_use)) = unsafe { fiber.trim.stack.get().as_ref() }.zip(fiber.context.lowest_used_address())
    else {
        return;
    };
    // Another library may have moved the code to a stack of its own, and then nothing is known of this one's use.
    if (stack.limit..stack.top).contains(&in_use) {
        // SAFETY: the pages are part of the stack, and lie below all that its suspended code still needs.
        unsafe { sys::discard_pages(stack.limit..in_use - in_use % sys::page_size()) };
    }
}
