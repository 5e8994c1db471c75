//! Typed, one-shot effect handlers.
//!
//! Code [`perform`]s an operation without knowing what it means, and the nearest handler for that [`Effect`] decides:
//! it may reply at once, keep the rest of the computation for later, throw into it, or drop it. Handlers need no
//! scheduler, and inside a task a handled computation may wait, fork and be cancelled. `docs/effects.md` is the guide.
//!
//! | To | Use |
//! |---|---|
//! | Answer at once, with no stack or switch | [`provide`] |
//! | Run a computation up to its next operation (a shallow handler) | [`scope`], [`Computation::step`] |
//! | Handle several effects to the end (a deep handler) | [`Handler`] |
//! | Decide on several computations together | [`multi`] |
//! | Turn code that emits values into an `Iterator` | [`Scope::generate`] |
//!
//! ```
//! use marline::effect::{self, Effect, Step, perform};
//!
//! struct Ask(&'static str);
//! impl Effect for Ask {
//!     type Reply = usize;
//! }
//!
//! let area = effect::scope(|s| {
//!     let mut computation = s.start(|| perform(Ask("width")) * perform(Ask("height")));
//!     loop {
//!         match computation.step() {
//!             Step::Done(area) => break area,
//!             Step::Performed(Ask(name), rest) => computation = rest.reply(name.len()),
//!         }
//!     }
//! });
//! assert_eq!(area, 30);
//! ```
#![allow(unsafe_code)]

mod computation;
mod coroutine;
mod deep;
mod generator;
mod multi;
mod operation;
mod scope;

pub use computation::{Computation, Continuation, Step};
pub use deep::{Handler, Next};
pub use generator::{Emitter, Generator};
pub use multi::{Outcomes, multi};
pub use operation::{Effect, perform, provide};
pub use scope::{Scope, scope};

#[cfg(doctest)]
#[doc = include_str!("../../docs/effects.md")]
struct Guide;
