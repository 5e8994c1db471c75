//! One run of a graph: a scope, and for each node a count of the dependencies that it still waits for.
//!
//! The node that finishes last among another's dependencies spawns it. All nodes are children of the one scope, so a
//! long chain nests nothing, and waiting, cancellation and panics are the scope's. A node that does not finish leaves
//! its dependents' counts above zero, which is all that skipping them takes.
//!
//! A task that has finished its node goes on as the task of the next, where nobody could tell the difference. A long
//! list of dependents is a *fan*, from which such tasks claim one node after another. Until a fan is used up, there is
//! always a queued task that knows of it, so no node is stranded behind one that waits or computes.
//!
//! If the graph has a limit, pools or options, a node that is ready goes to the [`Gate`] instead, and gets a task of
//! its own when that admits it.
#![allow(unsafe_code)]

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Arc, Mutex};

use super::error::{Cause, Failure};
use super::fan::Fan;
use super::gate::Gate;
use super::node::Index;
use super::plan::Plan;
use super::shape::Shape;
use super::transient::Transients;
use super::values::Value;
use super::{Inputs, Outputs, RunError};
use crate::base::tuning::FAN_LEN;
use crate::base::{Defer, IgnorePoison};
use crate::context::unwind::{self, Cancellation};
use crate::context::{self, cancel};
use crate::task::{self, Scope};

/// A node's closure, with its types erased.
pub(super) type Work<'env, C> = Box<dyn Fn(&Inputs<'_, C>) -> Result<Value, Cause> + Send + Sync + 'env>;

#[derive(PartialEq)]
pub(super) enum OnFailure {
    Stop,
    KeepGoing,
}

struct Run<'run, C: ?Sized> {
    work: &'run [Work<'run, C>],
    context: &'run C,
    on_failure: OnFailure,
    waiting_for: Box<[AtomicU32]>,
    outputs: Outputs,
    transients: Transients<'run>,
    gate: Option<Gate<'run>>,
    /// In the order in which they happened.
    failures: Mutex<Vec<Failure>>,
}

#[track_caller]
pub(super) fn run<C: ?Sized + Sync>(
    shape: &Arc<Shape>,
    work: &[Work<'_, C>],
    plan: &Plan,
    context: &C,
    on_failure: OnFailure,
) -> Result<Outputs, RunError> {
    let mut run = Run {
        work,
        context,
        on_failure,
        waiting_for: shape.dependency_counts().map(AtomicU32::new).collect(),
        outputs: Outputs::empty(Arc::clone(shape)),
        transients: Transients::new(shape, &plan.is_transient),
        gate: plan.rules.as_deref().map(Gate::new),
        failures: Mutex::default(),
    };
    if let Err(reason) = task::scope(|scope| run.begin(scope)) {
        panic!("{reason}");
    }
    run.transients.release_rest(&mut run.outputs);
    if run.outputs.unfinished().next().is_none() {
        return Ok(run.outputs);
    }
    Err(RunError::new(run.outputs, run.failures.into_inner().ignore_poison()))
}

impl<'run, C: ?Sized + Sync> Run<'run, C> {
    /// The caller's part: starts the roots, and then the nodes that are placed on its thread.
    fn begin<'s>(&'s self, scope: &'s Scope<'s, '_>) -> Result<(), String> {
        scope.start_newest_first();
        self.spread(scope, &Fan::new(self.outputs.shape.roots()));
        let Some(gate) = &self.gate else { return Ok(()) };
        gate.rules.check_places(&self.outputs.shape, scope)?;
        self.admit(scope, gate);
        if let Some(here) = &gate.here {
            here.remove_producer();
            here.nodes().for_each(|node| self.spawn_admitted(scope, gate, node));
        }
        Ok(())
    }

    fn admit<'s>(&'s self, scope: &'s Scope<'s, '_>, gate: &'s Gate<'run>) {
        gate.admit(|node| match &gate.here {
            _ if scope.observe_cancellation() => {}
            Some(here) => {
                here.add_producer();
                if gate.rules.is_here(node) { here.push(node) } else { self.spawn_admitted(scope, gate, node) }
            }
            None => self.spawn_admitted(scope, gate, node),
        });
    }

    fn spawn_admitted<'s>(&'s self, scope: &'s Scope<'s, '_>, gate: &'s Gate<'run>, node: Index) {
        // The closure owns this, so the node is seen to end even if it unwinds, or is dropped without having run.
        let end = Defer(move || {
            gate.note_end(node);
            self.admit(scope, gate);
            if let Some(here) = &gate.here {
                // A cancelled task whose thread is busy is discarded only once the caller waits for the scope itself.
                if scope.is_cancelled() {
                    here.close();
                }
                here.remove_producer();
            }
        });
        gate.rules.options(node).spawn_for(&gate.caller, scope, self.outputs.shape.name(node), move || {
            let _end = end;
            gate.note_start(node);
            self.admit(scope, gate);
            self.run_from(scope, node, None);
        });
    }

    fn spawn<'s>(&'s self, scope: &'s Scope<'s, '_>, node: Index) {
        scope.spawn_named(self.outputs.shape.name(node), move || self.run_from(scope, node, None));
    }

    /// Queues a task that will take over half of `fan`, unless that is used up.
    fn spread<'s>(&'s self, scope: &'s Scope<'s, '_>, fan: &Fan<'s>) {
        let Some(node) = self.claim(fan) else { return };
        let fan = fan.clone();
        scope.spawn_named(self.outputs.shape.name(node), move || {
            let own = fan.split();
            self.spread(scope, &fan);
            if let Some(own) = &own {
                self.spread(scope, own);
            }
            self.run_from(scope, node, own);
        });
    }

    /// The next node of `fan` that was waiting for nothing else.
    #[inline]
    fn claim(&self, fan: &Fan<'_>) -> Option<Index> {
        std::iter::from_fn(|| fan.claim_if(|_| true)).find(|&node| self.count_down(node, 1))
    }

    /// Runs `node`, and then whichever nodes its task may go on as.
    fn run_from<'s>(&'s self, scope: &'s Scope<'s, '_>, mut node: Index, mut fan: Option<Fan<'s>>) {
        let shape = &*self.outputs.shape;
        let go_on_as = |next| {
            let goes_on = scope.reuse_task(shape.name(next));
            if !goes_on {
                self.spawn(scope, next);
            }
            goes_on
        };
        // Nodes with the same dependents are counted together: those cannot start before the last of them anyway.
        let mut uncounted = 0;
        loop {
            let dependents = if self.execute(scope, node) { shape.dependents(node) } else { &[] };
            uncounted += 1;
            let mut next = None;
            if dependents.len() > FAN_LEN {
                self.spread(scope, fan.insert(Fan::new(dependents)));
            } else if !dependents.is_empty() {
                let twin = fan.as_ref().and_then(|fan| fan.claim_if(|it| shape.dependents(it).iter().eq(dependents)));
                if let Some(twin) = twin
                    && self.count_down(twin, 1)
                    && go_on_as(twin)
                {
                    node = twin;
                    continue;
                }
                // The last that becomes ready is kept for this task.
                for &dependent in dependents {
                    if self.count_down(dependent, uncounted)
                        && let Some(earlier) = next.replace(dependent)
                    {
                        self.spawn(scope, earlier);
                    }
                }
            }
            match next.or_else(|| self.claim(fan.as_ref()?)) {
                Some(next) if go_on_as(next) => (node, uncounted) = (next, 0),
                _ => return,
            }
        }
    }

    /// Runs a node, and says whether it has finished.
    #[inline(always)]
    fn execute(&self, scope: &Scope<'_, '_>, node: Index) -> bool {
        let outcome = unwind::catch(|| self.call(scope, node));
        // The scope would cancel the other nodes only after this one had given its turn to the next.
        if outcome.as_ref().is_err_and(|payload| !Cancellation::is(payload)) {
            scope.cancel();
        } else {
            // SAFETY: a node runs once, and its closure has ended.
            unsafe { self.transients.release(&self.outputs, node) };
        }
        outcome.unwrap_or_else(|payload| unwind::resume(payload))
    }

    #[inline(always)]
    fn call(&self, scope: &Scope<'_, '_>, node: Index) -> bool {
        match self.work[node as usize](&Inputs { context: self.context, outputs: &self.outputs, node }) {
            // A node that knows of a cancellation may have returned half an answer.
            Ok(_) if context::with_current(cancel::is_cut_short) => false,
            Ok(value) => {
                // SAFETY: a node runs once, and those who may read its value start only after it has been counted.
                unsafe { self.outputs.finish(node, value) };
                true
            }
            Err(cause) => {
                self.fail(scope, Failure { node, cause });
                false
            }
        }
    }

    #[cold]
    fn fail(&self, scope: &Scope<'_, '_>, failure: Failure) {
        self.failures.lock().ignore_poison().push(failure);
        if self.on_failure == OnFailure::Stop {
            scope.cancel();
        }
    }

    /// Notes that some of `node`'s dependencies have finished, and tells whether it is now the caller's to start.
    #[inline]
    fn count_down(&self, node: Index, finished: u32) -> bool {
        let count = &self.waiting_for[node as usize];
        // Nobody reads the count after the last one, who therefore need not write it.
        let is_ready = count.load(Acquire) <= finished || count.fetch_sub(finished, AcqRel) == finished;
        if is_ready && let Some(gate) = &self.gate {
            gate.add_ready(node);
            return false;
        }
        is_ready
    }
}
