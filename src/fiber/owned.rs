//! The coroutines that a `fiber::scope` or an `effect::scope` owns, and the end of such a scope.
//!
//! A suspended stack may borrow from around its scope, so none may outlive it, even if its handle was forgotten. The
//! scope therefore keeps a list, and unwinds whatever is left in it.

use std::cell::{Cell, RefCell};
use std::ptr::NonNull;

use super::{Stack, StackCache, StackPool, StackSize, raw};
use crate::context::cancel;
use crate::context::unwind::Payload;

pub(crate) struct Owned<T> {
    /// Leaked boxes, so that they stay in place and handles can point to them.
    coroutines: RefCell<Vec<NonNull<T>>>,
    stacks: StackCache<&'static StackPool>,
    is_closing: Cell<bool>,
    /// The first panic that nobody has seen yet.
    panic: Cell<Option<Payload>>,
}

impl<T> Owned<T> {
    pub(crate) fn new() -> Owned<T> {
        let (coroutines, is_closing, panic) = Default::default();
        Owned { coroutines, stacks: StackCache::new(StackPool::unscheduled()), is_closing, panic }
    }

    /// Also the index that the next coroutine will get.
    pub(crate) fn len(&self) -> usize {
        self.coroutines.borrow().len()
    }

    /// The result is valid until it is removed, or the list is dropped.
    pub(crate) fn push(&self, coroutine: T) -> NonNull<T> {
        let coroutine = NonNull::from(Box::leak(Box::new(coroutine)));
        self.coroutines.borrow_mut().push(coroutine);
        coroutine
    }

    /// Frees the coroutine at `index`, and gives the one that has taken its place. While the scope closes nothing is
    /// freed, because a forgotten coroutine that is being unwound may hold the handle of another.
    ///
    /// # Safety
    /// Nothing refers to that coroutine any more, apart from a `close` that is under way.
    pub(crate) unsafe fn swap_remove(&self, index: usize) -> Option<NonNull<T>> {
        if self.is_closing() {
            return None;
        }
        let removed = self.coroutines.borrow_mut().swap_remove(index);
        // SAFETY: `push` leaked this box, and nothing refers to it.
        drop(unsafe { Box::from_raw(removed.as_ptr()) });
        self.coroutines.borrow().get(index).copied()
    }

    /// # Panics
    /// If the system has no stack to give, or this thread cannot run fibers.
    #[track_caller]
    pub(crate) fn take_stack(&self, size: StackSize) -> Stack {
        let prepared = if self.stacks.is_empty() { raw::prepare_thread() } else { Ok(()) };
        match prepared.and_then(|()| self.stacks.take(size)) {
            Ok(stack) => stack,
            Err(error) => panic!("cannot make a fiber with a stack of {} bytes: {error}", size.bytes()),
        }
    }

    /// # Safety
    /// As for [`StackCache::put`].
    pub(crate) unsafe fn put_stack(&self, stack: Stack) {
        // SAFETY: the caller's promise is the cache's.
        unsafe { self.stacks.put(stack) };
    }

    pub(crate) fn is_closing(&self) -> bool {
        self.is_closing.get()
    }

    /// Keeps a panic for the scope's own code, unless it has an earlier one.
    pub(crate) fn report_panic(&self, payload: Payload) {
        match self.panic.take() {
            Some(first) => {
                self.panic.set(Some(first));
                cancel::discard(payload);
            }
            None => self.panic.set(Some(payload)),
        }
    }

    pub(crate) fn take_panic(&self) -> Option<Payload> {
        self.panic.take()
    }

    /// Shows each coroutine to `visit`, oldest first, and those that it adds too. Says whether any call returned true.
    /// From then on the scope counts as closing.
    pub(crate) fn visit_for_closing(&self, mut visit: impl FnMut(&T) -> bool) -> bool {
        self.is_closing.set(true);
        let coroutines = (0..).map_while(|index| self.coroutines.borrow().get(index).copied());
        // SAFETY: no coroutine is freed while the scope closes.
        coroutines.fold(false, |any, coroutine| visit(unsafe { coroutine.as_ref() }) | any)
    }

    /// Ends the scope, whose own code gave `result`. `end` unwinds a coroutine if it is still alive, and says so.
    ///
    /// A panic of the scope's own code is preferred to one of a coroutine.
    pub(crate) fn close<R>(&self, result: Result<R, Payload>, mut end: impl FnMut(&T) -> bool) -> Result<R, Payload> {
        // A destructor may start or suspend a coroutine that has been passed already.
        while self.visit_for_closing(&mut end) {}
        match (result, self.take_panic()) {
            (result, None) => result,
            (Ok(value), Some(panic)) => {
                cancel::discard(value);
                Err(panic)
            }
            (Err(own), other) => {
                cancel::discard(other);
                Err(own)
            }
        }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        for coroutine in self.coroutines.get_mut().drain(..) {
            // SAFETY: `push` leaked this box, and no handle outlives the scope.
            drop(unsafe { Box::from_raw(coroutine.as_ptr()) });
        }
    }
}
