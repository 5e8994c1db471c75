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

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};

use crossbeam_utils::CachePadded;

use super::error::Cause;
use super::gate::Gate;
use super::values::Value;
use super::{Dag, Index, Inputs, Outputs, RunError};
use crate::base::tuning::FAN_LEN;
use crate::base::{Defer, IgnorePoison};
use crate::context::unwind::{self, Cancellation};
use crate::context::{self, cancel};
use crate::task::{self, Scope};

/// A node's closure, with its types erased.
pub(super) type Work<'env, C> = Box<dyn Fn(&Inputs<'_, C>) -> Result<Value, Cause> + Send + Sync + 'env>;

/// What a run does to its scope when a node has returned an error.
type OnFailure = fn(&Scope<'_, '_>);

struct Run<'run, C: ?Sized> {
    work: &'run [Work<'run, C>],
    context: &'run C,
    on_failure: OnFailure,
    waiting_for: Box<[AtomicU32]>,
    outputs: Outputs,
    gate: Option<Gate<'run>>,
    /// In the order in which they happened.
    failures: Mutex<Vec<(Index, Cause)>>,
}

#[track_caller]
pub(super) fn run<C: ?Sized + Sync>(dag: &Dag<'_, C>, context: &C, on_failure: OnFailure) -> Result<Outputs, RunError> {
    let mut run = Run {
        work: &dag.work,
        context,
        on_failure,
        waiting_for: dag.shape.dependency_counts().map(AtomicU32::new).collect(),
        outputs: Outputs::empty(Arc::clone(&dag.shape)),
        gate: dag.rules.as_deref().map(Gate::new),
        failures: Mutex::default(),
    };
    if let Err(reason) = task::scope(|scope| run.begin(scope)) {
        panic!("{reason}");
    }
    run.outputs.release_rest();
    if run.outputs.unfinished().next().is_none() {
        return Ok(run.outputs);
    }
    Err(RunError::new(run.outputs, run.failures.into_inner().ignore_poison()))
}

impl<'run, C: ?Sized + Sync> Run<'run, C> {
    /// The caller's part: starts the roots, and then the nodes that are placed on its thread.
    fn begin<'s>(&'s self, scope: &'s Scope<'s, '_>) -> Result<(), String> {
        scope.start_newest_first();
        self.spread(scope, &Fan::new(&self.outputs.shape.roots));
        let Some(gate) = &self.gate else { return Ok(()) };
        gate.rules.check_places(&self.outputs.shape, scope)?;
        self.admit(scope, gate);
        gate.nodes_for_caller().for_each(|node| self.spawn_admitted(scope, gate, node));
        Ok(())
    }

    fn admit<'s>(&'s self, scope: &'s Scope<'s, '_>, gate: &'s Gate<'run>) {
        let is_over = gate.admit(|node| match gate.rules.is_here(node) {
            _ if scope.group.children.observe_cancellation() => {}
            true => gate.send_to_caller(Some(node)),
            false => self.spawn_admitted(scope, gate, node),
        });
        // A cancelled task whose thread is busy is discarded only once the caller waits for the scope itself.
        if is_over || scope.group.children.is_cancelled() {
            gate.send_to_caller(None);
        }
    }

    fn spawn_admitted<'s>(&'s self, scope: &'s Scope<'s, '_>, gate: &'s Gate<'run>, node: Index) {
        // The closure owns this, so the node is seen to end even if it unwinds, or is dropped without having run.
        let end = Defer(move || {
            gate.note_end(node);
            self.admit(scope, gate);
        });
        gate.rules.options[node as usize].spawn_for(&gate.caller, scope, self.outputs.shape.name(node), move || {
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
            let dependents = if self.execute(scope, node) { shape.dependents.of(node) } else { &[] };
            uncounted += 1;
            let mut next = None;
            if dependents.len() > FAN_LEN {
                self.spread(scope, fan.insert(Fan::new(dependents)));
            } else if !dependents.is_empty() {
                let is_twin = |other| shape.dependents.of(other).iter().eq(dependents);
                if let Some(twin) = fan.as_ref().and_then(|fan| fan.claim_if(is_twin))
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
            unsafe { self.outputs.release(node) };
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
                self.failures.lock().ignore_poison().push((node, cause));
                (self.on_failure)(scope);
                false
            }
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

/// A stretch of a long list of nodes that several tasks work through. Clones share it, and each node is claimed once.
#[derive(Clone)]
struct Fan<'run> {
    nodes: &'run [Index],
    /// The first unclaimed position in the low half, and the end in the high half.
    left: Arc<CachePadded<AtomicU64>>,
}

fn pack(start: u32, end: u32) -> u64 {
    u64::from(end) << 32 | u64::from(start)
}

fn unpack(left: u64) -> (u32, u32) {
    (left as u32, (left >> 32) as u32)
}

impl<'run> Fan<'run> {
    /// No list is longer than the graph, whose nodes have 32-bit numbers.
    fn new(nodes: &'run [Index]) -> Fan<'run> {
        Fan { nodes, left: Arc::new(AtomicU64::new(pack(0, nodes.len() as u32)).into()) }
    }

    /// Claims the next node, if there is one and it is `wanted`.
    #[inline]
    fn claim_if(&self, wanted: impl Fn(Index) -> bool) -> Option<Index> {
        let is_wanted = |(start, end)| start < end && wanted(self.nodes[start as usize]);
        let left = self.left.fetch_update(Relaxed, Relaxed, |left| is_wanted(unpack(left)).then_some(left + 1)).ok()?;
        Some(self.nodes[unpack(left).0 as usize])
    }

    /// Takes the later half of what is left, so that two threads need not share one count.
    fn split(&self) -> Option<Fan<'run>> {
        let earlier_half = |(start, end): (u32, u32)| (start < end).then(|| pack(start, start.midpoint(end)));
        let (start, end) = unpack(self.left.fetch_update(Relaxed, Relaxed, |left| earlier_half(unpack(left))).ok()?);
        Some(Fan::new(&self.nodes[start.midpoint(end) as usize..end as usize]))
    }
}
