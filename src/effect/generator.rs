//! Computations as iterators.
//!
//! An emitter names its own computation rather than a type. So items may borrow, and nested generators of one type of
//! item cannot take each other's.

use std::iter::FusedIterator;
use std::marker::PhantomData;

use super::computation::Stop;
use super::coroutine::Coroutine;
use super::operation::{refuse, search};
use super::{Computation, Scope};
use crate::base::impl_debug;
use crate::context::{self, HandlerLink, unwind};

/// An iterator over what a computation emits, from [`Scope::generate`]. Dropping it unwinds the computation.
///
/// `next` is a [step](Computation::step), and waits and panics as one does. After a panic it gives `None`.
///
/// ```
/// use marline::effect::{self, Emitter};
///
/// fn moves(discs: u32, from: char, to: char, spare: char, out: &Emitter<(char, char)>) {
///     if discs > 0 {
///         moves(discs - 1, from, spare, to, out);
///         out.emit((from, to));
///         moves(discs - 1, spare, to, from, out);
///     }
/// }
///
/// let opening: Vec<_> = effect::scope(|s| s.generate(|out| moves(64, 'a', 'c', 'b', out)).take(2).collect());
/// assert_eq!(opening, [('a', 'b'), ('a', 'c')]);
/// ```
#[must_use = "a generator runs only when it is iterated"]
pub struct Generator<'s, T> {
    rest: Option<Computation<'s, ()>>,
    _item: PhantomData<fn(T) -> T>,
}

/// Passes items to the caller of [`Generator`]'s `next`, which has an example.
pub struct Emitter<T> {
    handler: *const HandlerLink,
    _item: PhantomData<fn(T) -> T>,
}

impl<'s> Scope<'s, '_> {
    /// Makes an iterator that runs `body` as far as its next [`emit`](Emitter::emit) for each item.
    pub fn generate<T: 's>(&'s self, body: impl FnOnce(&Emitter<T>) + 's) -> Generator<'s, T> {
        let run = move |coroutine: &Coroutine| body(&Emitter { handler: coroutine.as_handler(), _item: PhantomData });
        Generator { rest: Some(self.start_with_coroutine(run)), _item: PhantomData }
    }
}

impl<T> Generator<'_, T> {
    /// As [`Computation::stack_size`].
    #[track_caller]
    pub fn stack_size(self, bytes: usize) -> Self {
        let rest = self.rest.expect("the stack size of a started computation cannot change");
        Generator { rest: Some(rest.stack_size(bytes)), _item: PhantomData }
    }
}

impl<T> Iterator for Generator<'_, T> {
    type Item = T;

    #[inline(always)]
    fn next(&mut self) -> Option<T> {
        match self.rest.take()?.advance(HandlerLink::NOTHING, None) {
            Stop::Performed(request) => {
                // SAFETY: only the generator's own emitter stops a step that handles no effect.
                let (item, rest) = unsafe { request.open::<T, ()>() };
                self.rest = Some(rest.reply(()));
                Some(item)
            }
            Stop::Ended(Ok(())) => None,
            Stop::Ended(Err(payload)) => unwind::resume(payload),
        }
    }
}

impl<T> FusedIterator for Generator<'_, T> {}

impl<T> Emitter<T> {
    /// Suspends the generator until its next item is wanted. Unwinds if it is dropped instead. This is no
    /// cancellation point.
    ///
    /// # Panics
    /// Where [`perform`](super::perform) could not reach the generator: in another task, a side of a `join`, a
    /// fiber, an `isolate` or the clause of an outer handler, or on a stack that is unwinding.
    #[inline(always)]
    #[track_caller]
    pub fn emit(&self, item: T) {
        // SAFETY: the current region and its handlers enclose this call, and the generator's is among them, unsealed.
        // Its steps expect a `T`.
        unsafe {
            let current = context::current();
            if current.handlers() != self.handler || (*self.handler).seal.get().is_some() {
                check_reach(self.handler);
            }
            let coroutine = &*self.handler.cast::<Coroutine>();
            if coroutine.suspend::<T, ()>(current, item).is_none() {
                coroutine.follow_command();
                unreachable!("a generator is resumed or dropped");
            }
        }
    }
}

/// Unwinds unless `wanted` is among the current handlers, and no seal comes before it or with it.
#[track_caller]
fn check_reach(wanted: *const HandlerLink) {
    let (found, seal) = search(|handler, _| std::ptr::eq(handler, wanted));
    if let Some(seal) = seal {
        refuse(seal, "emit");
    }
    if found.is_null() {
        panic!(
            "`emit` cannot reach its generator from another task, a fiber, `isolate` or the clause of an outer handler"
        );
    }
}

impl_debug!([T] Generator<'_, T>, |generator| { rest: generator.rest });
impl_debug!([T] Emitter<T>, |_| {} ..);
