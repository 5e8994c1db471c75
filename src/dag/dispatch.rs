//! Starts the nodes of a graph that has a [`Plan`].
//!
//! As in any run, the node that finishes last among another's dependencies makes it ready. But here each node gets a
//! new task, with its own options, and a ready node may first have to wait for the [`Limiter`]. A task takes the
//! priority and variables of the caller of `run`, so that one node's options do not spread to those that it starts.
#![allow(unsafe_code)]

use super::here::HereQueue;
use super::limit::Limiter;
use super::node::Index;
use super::plan::Plan;
use super::run::Run;
use super::transient::Transients;
use crate::base::Defer;
use crate::context::unwind::{self, Cancellation};
use crate::task::{self, Inheritance, Scope};

struct Dispatcher<'run, C: ?Sized> {
    run: &'run Run<'run, C>,
    plan: &'run Plan,
    caller: Inheritance,
    transients: &'run Transients<'run>,
    limiter: Option<Limiter<'run>>,
    here: Option<HereQueue>,
}

/// Runs every node that can be run, and leaves no transient value.
#[track_caller]
pub(super) fn run_nodes<C: ?Sized + Sync>(run: &mut Run<'_, C>, plan: &Plan) {
    let transients = Transients::new(&run.outputs.shape, plan);
    let dispatcher = Dispatcher {
        run,
        plan,
        caller: Inheritance::capture(),
        transients: &transients,
        limiter: Limiter::new(plan),
        here: HereQueue::new(plan.count_here()),
    };
    let checked = task::scope(|scope| {
        scope.start_newest_first();
        plan.check_places(&run.outputs.shape, scope).map(|()| dispatcher.begin(scope))
    });
    if let Err(reason) = checked {
        panic!("{reason}");
    }
    transients.release_rest(&mut run.outputs);
}

impl<'run, C: ?Sized + Sync> Dispatcher<'run, C> {
    /// The caller's part: starts the roots, and then the nodes that are placed on its thread.
    fn begin<'s>(&'s self, scope: &'s Scope<'s, '_>) {
        self.make_ready(scope, self.run.outputs.shape.roots().iter().copied());
        self.admit(scope);
        if let Some(here) = &self.here {
            here.remove_producer();
            here.nodes().for_each(|node| self.spawn(scope, node));
        }
    }

    /// Without a limit this starts the nodes. With one, the next `admit` considers them.
    fn make_ready<'s>(&'s self, scope: &'s Scope<'s, '_>, nodes: impl Iterator<Item = Index>) {
        match &self.limiter {
            Some(limiter) => limiter.add_ready(nodes),
            None => nodes.for_each(|node| self.launch(scope, node)),
        }
    }

    fn admit<'s>(&'s self, scope: &'s Scope<'s, '_>) {
        if let Some(limiter) = &self.limiter {
            limiter.admit(|node| {
                if !scope.observe_cancellation() {
                    self.launch(scope, node);
                }
            });
        }
    }

    fn launch<'s>(&'s self, scope: &'s Scope<'s, '_>, node: Index) {
        if let Some(here) = &self.here {
            here.add_producer();
            if self.plan.is_here(node) {
                return here.push(node);
            }
        }
        self.spawn(scope, node);
    }

    fn spawn<'s>(&'s self, scope: &'s Scope<'s, '_>, node: Index) {
        // The closure owns this, so the node is seen to end even if it unwinds, or is dropped without having run.
        let end = Defer(move || self.end(scope, node));
        self.plan.options(node).spawn_for(&self.caller, scope, self.run.outputs.shape.name(node), move || {
            let _end = end;
            self.run_node(scope, node);
        });
    }

    fn run_node<'s>(&'s self, scope: &'s Scope<'s, '_>, node: Index) {
        if let Some(limiter) = &self.limiter {
            limiter.note_start(node);
            self.admit(scope);
        }
        let outcome = unwind::catch(|| self.run.execute(scope, node));
        // The scope would cancel the other nodes only after this one had given its turn to the next.
        if outcome.as_ref().is_err_and(|payload| !Cancellation::is(payload)) {
            scope.cancel();
        } else {
            // SAFETY: a node gets one task, which this is, and its closure has ended.
            unsafe { self.transients.release(&self.run.outputs, node) };
        }
        if outcome.unwrap_or_else(|payload| unwind::resume(payload)) {
            let dependents = self.run.outputs.shape.dependents(node).iter().copied();
            self.make_ready(scope, dependents.filter(|&dependent| self.run.count_down(dependent, 1)));
        }
    }

    fn end<'s>(&'s self, scope: &'s Scope<'s, '_>, node: Index) {
        if let Some(limiter) = &self.limiter {
            limiter.note_end(node);
            self.admit(scope);
        }
        if let Some(here) = &self.here {
            // A cancelled task whose thread is busy is discarded only once the caller waits for the scope itself.
            if scope.is_cancelled() {
                here.close();
            }
            here.remove_producer();
        }
    }
}
