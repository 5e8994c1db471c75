//! Named bounds on how many of some nodes run at once.
//!
//! A node takes a place in all its pools at once, or in none. Nodes that use the same pools form a *class* and wait
//! together, so a place that comes free costs a look at one node of each class, however many are waiting.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use super::plan::Settings;
use super::{CycleError, Index, Rank, Shape};

/// The pools of a graph.
pub(super) struct Pools {
    sizes: Vec<usize>,
    /// The pools of each class.
    classes: Vec<Vec<usize>>,
    class_of: BTreeMap<Index, usize>,
}

impl Pools {
    /// Fails for a pool of zero, and for a node that uses an unknown one.
    pub(super) fn new(shape: &Shape, settings: &Settings) -> Result<Pools, CycleError> {
        let (names, sizes): (Vec<&String>, Vec<usize>) = settings.pool_sizes.iter().unzip();
        if let Some(empty) = sizes.iter().position(|&size| size == 0) {
            let message = format!("pool {:?} has a size of 0, so no node could ever use it", names[empty]);
            return Err(CycleError { nodes: Vec::new(), message });
        }
        let (mut numbers, mut classes, mut class_of) = (BTreeMap::new(), Vec::new(), BTreeMap::new());
        for (&node, used) in &settings.pool_uses {
            let unknown = |pool| CycleError {
                nodes: vec![shape.name(node).clone()],
                message: format!("node {:?} uses pool {pool:?}, which is not declared", shape.name(node)),
            };
            let number_of = |pool| names.binary_search(&pool).map_err(|_| unknown(pool));
            let pools: BTreeSet<usize> = used.iter().map(number_of).collect::<Result<_, _>>()?;
            let class = *numbers.entry(pools).or_insert_with_key(|pools| {
                classes.push(pools.iter().copied().collect());
                classes.len() - 1
            });
            class_of.insert(node, class);
        }
        Ok(Pools { sizes, classes, class_of })
    }
}

/// Who is in the pools, and who is waiting for them, in one run.
pub(super) struct Occupancy<'run> {
    pools: &'run Pools,
    /// For each pool, its free places and the classes that have found it full.
    by_pool: Vec<(usize, BinaryHeap<(Rank, usize)>)>,
    /// For each class, its waiting nodes and whether some pool lists it.
    by_class: Vec<(BinaryHeap<Rank>, bool)>,
}

impl<'run> Occupancy<'run> {
    pub(super) fn new(pools: &'run Pools) -> Occupancy<'run> {
        let by_pool = pools.sizes.iter().map(|&size| (size, BinaryHeap::new())).collect();
        Occupancy { pools, by_pool, by_class: vec![Default::default(); pools.classes.len()] }
    }

    /// Takes the node's places, or else keeps it until they may be free. Nodes that are worth a try go into `ready`.
    pub(super) fn enter(&mut self, rank: Rank, ready: &mut BinaryHeap<Rank>) -> bool {
        let Some(&class) = self.pools.class_of.get(&rank.node) else { return true };
        let (pools, (waiting, is_listed)) = (&self.pools.classes[class], &mut self.by_class[class]);
        let Some(&full) = pools.iter().find(|&&pool| self.by_pool[pool].0 == 0) else {
            pools.iter().for_each(|&pool| self.by_pool[pool].0 -= 1);
            if !*is_listed {
                ready.extend(waiting.pop());
            }
            return true;
        };
        waiting.push(rank);
        if !std::mem::replace(is_listed, true) {
            self.by_pool[full].1.push((rank, class));
        }
        // The node may have been given a free place that it cannot use.
        pools.iter().for_each(|&pool| self.offer(pool, ready));
        false
    }

    pub(super) fn leave(&mut self, node: Index, ready: &mut BinaryHeap<Rank>) {
        for &pool in self.pools.class_of.get(&node).into_iter().flat_map(|&class| &self.pools.classes[class]) {
            self.by_pool[pool].0 += 1;
            self.offer(pool, ready);
        }
    }

    /// Lets one node try again, if the pool has a free place.
    fn offer(&mut self, pool: usize, ready: &mut BinaryHeap<Rank>) {
        if let (1.., classes) = &mut self.by_pool[pool]
            && let Some((_, class)) = classes.pop()
        {
            self.by_class[class].1 = false;
            ready.extend(self.by_class[class].0.pop());
        }
    }
}
