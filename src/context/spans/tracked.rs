//! Moving spans off a thread and back, through the calls that every subscriber has.

use tracing::level_filters::LevelFilter;
use tracing::span::{Id, Span};
use tracing::{Dispatch, dispatcher};

use crate::base::Defer;
use crate::context::cancel;
use crate::context::switch_hooks::{self, SwitchHook};

/// False until there is a subscriber that wants any span.
#[inline(always)]
pub(crate) fn are_tracked() -> bool {
    LevelFilter::current() != LevelFilter::OFF
}

/// The span that some work was made in. It is one word, since every scoped task has room for one.
pub(crate) struct Inherited(Box<Span>);

impl Inherited {
    #[inline(always)]
    pub(crate) fn current() -> Option<Inherited> {
        #[cold]
        #[inline(never)]
        fn look() -> Option<Inherited> {
            current().map(|span| Inherited(Box::new(span)))
        }
        if are_tracked() { look() } else { None }
    }

    pub(crate) fn run(&self, f: &mut dyn FnMut()) {
        // The second side of a `join` is usually called in that span already.
        if self.0.id() == innermost() {
            return f();
        }
        self.on_return();
        let _exit = Defer(|| self.on_leave());
        switch_hooks::with_hook(self, f);
    }
}

/// An inherited span may belong to a scoped subscriber that is not this thread's, where [`exit_inside`] would miss it.
// SAFETY: `run_destructors` catches what a subscriber throws.
unsafe impl SwitchHook for Inherited {
    fn on_leave(&self) {
        // tracing-subscriber 0.3.20 releases a span that it exits through the thread's subscriber, whichever that is.
        let exit = |(id, subscriber): (&Id, &Dispatch)| dispatcher::with_default(subscriber, || subscriber.exit(id));
        cancel::run_destructors(&mut || _ = self.0.with_subscriber(exit));
    }

    fn on_return(&self) {
        enter(&self.0);
    }
}

fn enter(span: &Span) {
    cancel::run_destructors(&mut || _ = span.with_subscriber(|(id, subscriber)| subscriber.enter(id)));
}

#[inline(never)]
fn current() -> Option<Span> {
    Some(Span::current()).filter(|span| !span.is_disabled())
}

/// Names the span that was current at some time, if there was one.
pub(crate) type Innermost = Option<Id>;

/// A subscriber's panic goes no further, since this is called in the midst of a switch.
pub(crate) fn innermost() -> Innermost {
    let mut id = None;
    cancel::run_destructors(&mut || id = dispatcher::get_default(|it| it.current_span().id().cloned()));
    id
}

/// Spans that have been exited, innermost first.
pub(crate) type Exited = Vec<Span>;

/// Exits every span that has been entered since `outer` was the innermost. A subscriber's panic goes no further.
pub(crate) fn exit_inside(outer: &Innermost) -> Exited {
    let mut exited = Vec::new();
    cancel::run_destructors(&mut || {
        while let Some(span) = current().filter(|span| span.id() != *outer) {
            // It is listed first, since the guard that entered it will exit it again even if this call panics. The loop
            // must then end, as the span may still be current.
            exited.push(span);
            exited[exited.len() - 1].with_subscriber(|(id, subscriber)| subscriber.exit(id));
        }
    });
    exited
}

pub(crate) fn enter_again(exited: &mut Exited) {
    for span in exited.drain(..).rev() {
        enter(&span);
        cancel::discard(span);
    }
}
