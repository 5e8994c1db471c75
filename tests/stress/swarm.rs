//! Random trees of tasks that do next to nothing, so that a soak gets through very many.
//!
//! A tree adds up a range of numbers, one task to each. Each node deals its range to children in one of several ways,
//! so a task that is lost or runs twice changes the sum. Its tasks wait only for each other, so it is safe anywhere.

use std::ops::Range;

use marline::sync::{Event, Mutex};
use marline::{JoinError, channel, scope};

use crate::common::Rng;
use crate::program::Program;
use crate::settings;
use crate::support::OnDrop;
use crate::world::Tally;

const MOST_CHILDREN: usize = 48;

impl Program {
    pub fn swarm(&mut self) {
        let size = 1 + self.rng.below(*settings::SWARM);
        let tree = Tree { seed: self.rng.next_u64(), numbers: 1..size + 1, may_spawn: !self.at.is_isolated };
        let (sum, expected) = (tree.sum(), (1..=size).sum());
        assert!(sum == expected || (sum < expected && !self.world().is_calm), "a swarm made {sum} of {expected}");
    }
}

struct Tree {
    seed: u64,
    numbers: Range<usize>,
    may_spawn: bool,
}

impl Tree {
    fn sum(self) -> usize {
        let (rng, len) = (&mut Rng::new(self.seed), self.numbers.len());
        if len == 1 {
            if rng.below(128) == 0 {
                marline::yield_now();
            }
            return self.numbers.start;
        }
        let count = if len <= MOST_CHILDREN { len } else { 2 + rng.below(len.min(MOST_CHILDREN * 16) / 16 - 1) };
        let (way, bound) = (rng.below(32), |index| self.numbers.start + len * index / count);
        let child = |index| Tree { seed: rng.next_u64(), numbers: bound(index)..bound(index + 1), ..self };
        let children = (0..count).map(child).collect();
        match way {
            0..4 if self.may_spawn => by_handles(children),
            4..8 => by_scoped_handles(children),
            8..10 => by_channel(children, way - 8),
            10..12 => by_mutex(children),
            12 => behind_a_gate(children),
            13 if len <= MOST_CHILDREN => cancelled(children),
            14..18 if len > MOST_CHILDREN => by_joins(children),
            _ => by_tally(children),
        }
    }
}

/// A child that has been cancelled from outside adds nothing.
fn or_nothing(joined: Result<usize, JoinError>) -> usize {
    joined.inspect_err(|error| assert!(error.is_cancelled(), "{error}")).unwrap_or(0)
}

fn by_tally(children: Vec<Tree>) -> usize {
    let total = &Tally::default();
    scope(|s| children.into_iter().for_each(|child| _ = s.spawn(move || total.add(child.sum()))));
    total.get()
}

fn by_handles(children: Vec<Tree>) -> usize {
    let tasks: Vec<_> = children.into_iter().map(|child| marline::spawn(|| child.sum())).collect();
    tasks.into_iter().map(|task| or_nothing(task.join())).sum()
}

fn by_scoped_handles(children: Vec<Tree>) -> usize {
    scope(|s| {
        let tasks: Vec<_> = children.into_iter().map(|child| s.spawn(|| child.sum())).collect();
        tasks.into_iter().rev().map(|task| or_nothing(task.join())).sum()
    })
}

fn by_joins(mut children: Vec<Tree>) -> usize {
    if children.len() == 1 {
        return children.remove(0).sum();
    }
    let later = children.split_off(children.len() / 2);
    let (first, second) = marline::join(|| by_joins(children), || by_joins(later));
    first + second
}

fn by_channel(children: Vec<Tree>, room_for_each: usize) -> usize {
    let (sender, receiver) = channel::bounded(room_for_each * children.len());
    scope(|s| {
        for (child, sender) in children.into_iter().zip(std::iter::repeat(sender)) {
            s.spawn(move || sender.send(child.sum()));
        }
        receiver.iter().sum()
    })
}

fn by_mutex(children: Vec<Tree>) -> usize {
    let total = &Mutex::new(0);
    let add = |sum| *total.lock() += sum;
    scope(|s| children.into_iter().for_each(|child| _ = s.spawn(move || add(child.sum()))));
    *total.lock()
}

fn behind_a_gate(children: Vec<Tree>) -> usize {
    let (total, gate) = (&Tally::default(), &Event::manual());
    scope(|s| {
        children.into_iter().for_each(|child| _ = s.spawn(move || (gate.wait(), total.add(child.sum()))));
        s.spawn(|| gate.signal());
    });
    total.get()
}

/// Each child is a leaf, which adds its number when its closure is dropped, whether or not that has run.
fn cancelled(children: Vec<Tree>) -> usize {
    let total = &Tally::default();
    scope(|s| {
        for child in children {
            let add = OnDrop::new(move || _ = total.add(child.numbers.start));
            s.spawn(move || drop(add));
        }
        s.cancel();
    });
    total.get()
}
