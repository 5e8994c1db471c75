//! The ready nodes of a run that has a limit, and the choice of which starts next.
//!
//! A graph's scope has workers take their newest job first, so queueing as many nodes as the limit allows would start
//! the costliest last whenever workers are fewer. A node is therefore queued only if it outranks those that are queued
//! and have not yet started, and each node that starts makes way for the next. A node with a place or a priority of its
//! own may wait long for its thread, so it holds back no other.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Mutex;

use super::node::Index;
use super::plan::{Limit, Plan};
use crate::base::{Id, IgnorePoison};
use crate::context;

/// The greatest starts first: the costliest path and, among equals, the node that was added first.
type Rank = (u64, Reverse<Index>);

pub(super) struct Limiter<'run> {
    plan: &'run Plan,
    limit: &'run Limit,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    ready: BinaryHeap<Rank>,
    /// The nodes that hold back cheaper ones until they start, in ascending order.
    queued: Vec<Rank>,
    /// How many nodes have been admitted and have not ended.
    admitted: usize,
    /// The threads that are inside `admit`.
    admitting: Vec<Id>,
}

impl<'run> Limiter<'run> {
    pub(super) fn new(plan: &'run Plan) -> Option<Limiter<'run>> {
        Some(Limiter { plan, limit: plan.limit.as_ref()?, state: Mutex::default() })
    }

    pub(super) fn add_ready(&self, nodes: impl Iterator<Item = Index>) {
        let ranks = nodes.map(|node| (self.limit.path_costs[node as usize], Reverse(node)));
        self.state.lock().ignore_poison().ready.extend(ranks);
    }

    pub(super) fn note_start(&self, node: Index) {
        self.state.lock().ignore_poison().unqueue(node);
    }

    /// An admitted node has ended, whether or not it ever started.
    pub(super) fn note_end(&self, node: Index) {
        let mut state = self.state.lock().ignore_poison();
        state.unqueue(node);
        state.admitted -= 1;
    }

    /// Calls `spawn` for each node that may start now.
    ///
    /// A task that is refused ends inside `spawn` and so comes back here. That call leaves the work to the outer one,
    /// or the calls would nest as deeply as there are ready nodes.
    pub(super) fn admit(&self, spawn: impl Fn(Index)) {
        let thread = context::thread_id();
        let mut state = self.state.lock().ignore_poison();
        if state.admitting.contains(&thread) {
            return;
        }
        state.admitting.push(thread);
        while let Some(node) = self.take_next(&mut state) {
            drop(state);
            spawn(node);
            state = self.state.lock().ignore_poison();
        }
        state.admitting.retain(|&it| it != thread);
    }

    fn take_next(&self, state: &mut State) -> Option<Index> {
        if state.admitted == self.limit.nodes_at_once {
            return None;
        }
        let best @ (_, Reverse(node)) = *state.ready.peek()?;
        if !self.plan.options(node).has_place_or_priority() {
            if state.queued.last().is_some_and(|&queued| queued > best) {
                return None;
            }
            state.queued.push(best);
        }
        state.ready.pop();
        state.admitted += 1;
        Some(node)
    }
}

impl State {
    fn unqueue(&mut self, node: Index) {
        self.queued.retain(|&(_, Reverse(queued))| queued != node);
    }
}
