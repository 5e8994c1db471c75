//! The entered spans of the `tracing` crate, which a subscriber keeps for each thread. Without the feature `tracing`
//! there are none, and all of this compiles to nothing.

#[cfg_attr(feature = "tracing", path = "tracked.rs")]
#[cfg_attr(not(feature = "tracing"), path = "untracked.rs")]
mod imp;

pub(super) use imp::{Exited, Innermost, enter_again, exit_inside, innermost};
pub(crate) use imp::{Inherited, are_tracked};

impl Inherited {
    /// Calls `f` in `span`, if there is one.
    pub(crate) fn run_in(span: Option<&Inherited>, f: &mut dyn FnMut()) {
        if let Some(span) = span { span.run(f) } else { f() }
    }
}

/// A closure that runs `f` in the span that is current now, wherever it is called.
pub(crate) fn inherit<R>(f: impl FnOnce() -> R) -> impl FnOnce() -> R {
    #[cold]
    #[inline(never)]
    fn run_in<R>(span: Inherited, f: impl FnOnce() -> R) -> R {
        let (mut f, mut result) = (Some(f), None);
        span.run(&mut || result = f.take().map(|f| f()));
        result.expect("the closure has run")
    }
    let span = Inherited::current();
    move || match span {
        Some(span) => run_in(span, f),
        None => f(),
    }
}
