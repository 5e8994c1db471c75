//! The coroutines that a `fiber::scope` or an `effect::scope` owns, and the end of such a scope.
//!
//! A suspended stack may borrow from around its scope, so none may outlive it, even if its handle was forgotten. The
//! scope therefore keeps a list, and unwinds whatever is left in it.

use std::cell::{Cell, RefCell};
use std::ptr::NonNull;
use std::rc::Rc;

use crate::base::Defer;
use crate::context::cancel;
use crate::context::unwind::Payload;

pub(crate) struct Owned<T> {
    /// Each stays in place, so that handles can point to it.
    coroutines: RefCell<Vec<Rc<T>>>,
    is_closing: Cell<bool>,
    /// The first panic that nobody has seen yet.
    pub(super) panic: Cell<Option<Payload>>,
    /// It comes last, so that the coroutines have let go of their stacks by then.
    _return_spares: Defer<fn()>,
}

impl<T> Owned<T> {
    pub(crate) fn new() -> Owned<T> {
        let (coroutines, is_closing, panic) = Default::default();
        Owned { coroutines, is_closing, panic, _return_spares: Defer(super::loan::return_spares) }
    }

    /// Also the index that the next coroutine will get.
    pub(crate) fn len(&self) -> usize {
        self.coroutines.borrow().len()
    }

    /// The result is valid for as long as the coroutine is in the list.
    pub(crate) fn push(&self, coroutine: T) -> NonNull<T> {
        let coroutine = Rc::new(coroutine);
        let pointer = NonNull::from(&*coroutine);
        self.coroutines.borrow_mut().push(coroutine);
        pointer
    }

    /// Takes out the coroutine at `index`, and shows `on_move` the one that gets its place. While the scope closes the
    /// list keeps them all, because a forgotten coroutine that is being unwound may hold the handle of another.
    pub(crate) fn swap_remove(&self, index: usize, on_move: impl FnOnce(&T)) -> Rc<T> {
        let mut coroutines = self.coroutines.borrow_mut();
        if self.is_closing() {
            return Rc::clone(&coroutines[index]);
        }
        on_move(&coroutines[coroutines.len() - 1]);
        coroutines.swap_remove(index)
    }

    pub(crate) fn is_closing(&self) -> bool {
        self.is_closing.get()
    }

    /// Keeps a panic for the scope's own code, unless it has an earlier one.
    pub(crate) fn report_panic(&self, payload: Payload) {
        if let Some(first) = self.panic.replace(Some(payload)) {
            cancel::discard(self.panic.replace(Some(first)));
        }
    }

    /// Shows each coroutine to `visit`, oldest first, and those that it adds too. Says whether any call returned true.
    /// From then on the scope counts as closing.
    pub(crate) fn visit_for_closing(&self, mut visit: impl FnMut(&T) -> bool) -> bool {
        self.is_closing.set(true);
        let coroutines = (0..).map_while(|index| self.coroutines.borrow().get(index).cloned());
        coroutines.fold(false, |any, coroutine| visit(&coroutine) | any)
    }

    /// Ends the scope, whose own code gave `result`. `end` unwinds a coroutine if it is still alive, and says so.
    ///
    /// A panic of the scope's own code is preferred to one of a coroutine.
    pub(crate) fn close<R>(&self, result: Result<R, Payload>, mut end: impl FnMut(&T) -> bool) -> Result<R, Payload> {
        // A destructor may start or suspend a coroutine that has been passed already.
        while self.visit_for_closing(&mut end) {}
        let Some(panic) = self.panic.take() else { return result };
        let (kept, unwanted) = if result.is_ok() { (Err(panic), result) } else { (result, Err(panic)) };
        cancel::discard(unwanted);
        kept
    }
}
