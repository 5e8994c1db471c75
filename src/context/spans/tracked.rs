//! Moving spans off a thread and back, through the calls that every subscriber has.

use tracing::level_filters::LevelFilter;
use tracing::span::{Id, Span};

use crate::context::cancel;

/// False until there is a subscriber that wants any span.
#[inline(always)]
pub(crate) fn are_tracked() -> bool {
    LevelFilter::current() != LevelFilter::OFF
}

/// A closure that runs `f` in the span that is current now, wherever it is called.
#[inline(always)]
pub(crate) fn inherit<R>(f: impl FnOnce() -> R + Send) -> impl FnOnce() -> R + Send {
    let span = are_tracked().then(current).flatten();
    move || {
        // The second side of a `join` is usually called in that span already.
        let _entered = span.filter(|span| span.id() != Innermost::now().0).map(Span::entered);
        f()
    }
}

#[inline(never)]
fn current() -> Option<Span> {
    Some(Span::current()).filter(|span| !span.is_disabled())
}

/// Names the span that was current at some time, if there was one.
#[derive(Default)]
pub(crate) struct Innermost(Option<Id>);

impl Innermost {
    pub(crate) fn now() -> Innermost {
        Innermost(tracing::dispatcher::get_default(|subscriber| subscriber.current_span().id().cloned()))
    }
}

/// Spans that have been exited, innermost first.
pub(crate) struct Exited(Vec<Span>);

/// Exits every span that has been entered since `outer` was the innermost. A subscriber's panic goes no further.
pub(crate) fn exit_inside(outer: &Innermost) -> Exited {
    let mut exited = Vec::new();
    cancel::run_destructors(&mut || {
        while let Some(span) = current().filter(|span| span.id() != outer.0) {
            // It is listed first, since the guard that entered it will exit it again even if this call panics.
            exited.push(span);
            exited[exited.len() - 1].with_subscriber(|(id, subscriber)| subscriber.exit(id));
        }
    });
    Exited(exited)
}

impl Exited {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn enter_again(&mut self) {
        while !self.0.is_empty() {
            cancel::run_destructors(&mut || {
                self.0.pop().and_then(|span| span.with_subscriber(|(id, subscriber)| subscriber.enter(id)));
            });
        }
    }
}
