//! Tasks that wait for each other.

use std::collections::HashMap;

use super::snapshot::Entry;
use crate::base::Id;

/// Who each subject of a wait stands for.
pub(super) struct Subjects {
    holders: HashMap<Id, usize>,
    awaited: HashMap<Id, Vec<usize>>,
}

impl Subjects {
    /// Knows only the subjects that somebody is waiting for, which keeps it small beside a million entries.
    pub(super) fn of(entries: &[Entry]) -> Subjects {
        let subjects = entries.iter().filter_map(Entry::wait).filter_map(|wait| wait.subject);
        let mut awaited: HashMap<_, Vec<_>> = subjects.map(|subject| (subject, Vec::new())).collect();
        let mut holders = HashMap::new();
        for (index, entry) in entries.iter().enumerate() {
            if awaited.contains_key(&entry.record) {
                holders.insert(entry.record, index);
            }
            for subject in entry.awaited_as() {
                if let Some(all) = awaited.get_mut(&subject) {
                    all.push(index);
                }
            }
        }
        Subjects { holders, awaited }
    }

    /// The entries that `entry` is waiting for.
    pub(super) fn blocking(&self, entry: &Entry) -> &[usize] {
        let Some(wait) = entry.wait().filter(|wait| !wait.is_over) else { return &[] };
        let Some(subject) = wait.subject else { return &[] };
        if wait.reason.is_lock() {
            self.holders.get(&subject).map_or(&[], std::slice::from_ref)
        } else {
            self.awaited.get(&subject).map_or(&[], Vec::as_slice)
        }
    }

    /// Cycles of waits that have no deadline. No two share an entry, and each is in the order of its waits.
    pub(super) fn cycles(&self, entries: &[Entry]) -> Vec<Vec<usize>> {
        #[derive(Clone, Copy)]
        enum Mark {
            New,
            OnPathAt(usize),
            Done,
        }
        let edges = |index: usize| {
            let is_endless = entries[index].wait().is_some_and(|wait| wait.deadline.is_none());
            if is_endless { self.blocking(&entries[index]) } else { &[] }.iter()
        };
        let (mut marks, mut cycles, mut path) = (vec![Mark::New; entries.len()], Vec::new(), Vec::new());
        for start in 0..entries.len() {
            let mut next = Some(start);
            loop {
                match next.map(|index| (index, marks[index])) {
                    Some((index, Mark::New)) => {
                        marks[index] = Mark::OnPathAt(path.len());
                        path.push((index, edges(index)));
                    }
                    Some((_, Mark::OnPathAt(depth))) => {
                        let cycle: Vec<_> = path.drain(depth..).map(|(index, _)| index).collect();
                        for &index in &cycle {
                            marks[index] = Mark::Done;
                        }
                        cycles.push(cycle);
                    }
                    Some((_, Mark::Done)) => {}
                    None => {
                        if let Some((index, _)) = path.pop() {
                            marks[index] = Mark::Done;
                        }
                    }
                }
                let Some((_, rest)) = path.last_mut() else { break };
                next = rest.next().copied();
            }
        }
        cycles
    }
}
