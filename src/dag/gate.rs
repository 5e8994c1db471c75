//! The ready nodes of a run that has a limit, pools or options, and the choice of which starts next.
//!
//! A graph's scope has workers take their newest job first, so queueing as many nodes as the limit allows would start
//! the costliest last whenever workers are fewer. Under a limit a node is therefore queued only if it outranks those
//! that are queued and have not yet started, and each node that starts makes way for the next. A node with a place or a
//! priority of its own may wait long for its thread, so it holds back no other.
//!
//! A node that is placed `Here` is sent to the task that called `run`, since only that can spawn on its thread. No
//! other node goes this way: the caller's thread may be busy for long, and must not hold up the rest of the graph.

use std::collections::BinaryHeap;
use std::sync::Mutex;

use super::pools::Occupancy;
use super::{Index, Rank, Rules};
use crate::base::{Id, IgnorePoison};
use crate::channel::{self, Receiver, Sender};
use crate::context;
use crate::task::SpawnOptions;

pub(super) struct Gate<'run> {
    pub(super) rules: &'run Rules,
    /// Each task takes these from the caller of `run`, so that one node's options do not spread to those it starts.
    pub(super) caller: SpawnOptions,
    /// The admitted nodes that are placed `Here`. `None` says that no more will come.
    here: (Sender<Option<Index>>, Receiver<Option<Index>>),
    state: Mutex<State<'run>>,
}

struct State<'run> {
    ready: BinaryHeap<Rank>,
    pools: Occupancy<'run>,
    /// The nodes that hold back cheaper ones until they start, in ascending order.
    queued: Vec<Rank>,
    /// How many nodes have been admitted and have not ended.
    admitted: usize,
    /// The threads that are inside `admit`.
    admitting: Vec<Id>,
}

impl<'run> Gate<'run> {
    pub(super) fn new(rules: &'run Rules) -> Gate<'run> {
        let (ready, queued, admitted, admitting) = Default::default();
        let state = Mutex::new(State { ready, pools: Occupancy::new(&rules.pools), queued, admitted, admitting });
        Gate { rules, caller: SpawnOptions::inherited(), here: channel::unbounded(), state }
    }

    /// The next `admit` considers the node.
    pub(super) fn add_ready(&self, node: Index) {
        self.state.lock().ignore_poison().ready.push(self.rules.ranks[node as usize]);
    }

    pub(super) fn note_start(&self, node: Index) {
        self.state.lock().ignore_poison().queued.retain(|queued| queued.node != node);
    }

    /// An admitted node has ended, whether or not it ever started.
    pub(super) fn note_end(&self, node: Index) {
        let state = &mut *self.state.lock().ignore_poison();
        state.queued.retain(|queued| queued.node != node);
        state.pools.leave(node, &mut state.ready);
        state.admitted -= 1;
    }

    /// Calls `spawn` for each node that may start now. Says whether the run is over, as no node is under way any more.
    ///
    /// A task that is refused ends inside `spawn` and so comes back here. That call leaves the work to the outer one,
    /// or the calls would nest as deeply as there are ready nodes.
    pub(super) fn admit(&self, spawn: impl Fn(Index)) -> bool {
        let thread = context::thread_id();
        let mut state = self.state.lock().ignore_poison();
        if state.admitting.contains(&thread) {
            return false;
        }
        state.admitting.push(thread);
        while let Some(node) = self.take_next(&mut state) {
            drop(state);
            spawn(node);
            state = self.state.lock().ignore_poison();
        }
        state.admitting.retain(|&it| it != thread);
        state.admitted == 0
    }

    pub(super) fn send_to_caller(&self, node: Option<Index>) {
        // Unlike `send`, this is no cancellation point.
        self.here.0.try_send(node).expect("the channel is unbounded, and has a receiver");
    }

    /// The nodes that are sent to the caller, as they come. Each step waits, and is a cancellation point.
    pub(super) fn nodes_for_caller(&self) -> impl Iterator<Item = Index> {
        let expected = (0..self.rules.options.len() as Index).filter(|&node| self.rules.is_here(node)).count();
        self.here.1.iter().take(expected).map_while(|node| node)
    }

    fn take_next(&self, state: &mut State<'_>) -> Option<Index> {
        while Some(state.admitted) != self.rules.limit {
            let best = *state.ready.peek()?;
            let is_ordered =
                self.rules.limit.is_some() && !self.rules.options[best.node as usize].has_place_or_priority();
            if is_ordered && state.queued.last() > Some(&best) {
                break;
            }
            state.ready.pop();
            if state.pools.enter(best, &mut state.ready) {
                state.queued.extend(is_ordered.then_some(best));
                state.admitted += 1;
                return Some(best.node);
            }
        }
        None
    }
}
