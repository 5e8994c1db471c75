//! Drops each transient value of a run once no node can read it.
//!
//! [`Inputs::get`](super::Inputs::get) gives a value only to a direct dependent, and the reference cannot outlast that
//! node's closure. So a value is out of reach once the closures of all its direct dependents have ended.
#![allow(unsafe_code)]

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::AcqRel;

use super::Outputs;
use super::node::Index;

use super::shape::Shape;
use super::values::Value;
use crate::context::cancel;

pub(super) struct Transients<'run> {
    is_transient: &'run [bool],
    /// For each transient node, how many of its dependents have not ended.
    readers: Box<[AtomicU32]>,
}

impl<'run> Transients<'run> {
    pub(super) fn new(shape: &Shape, is_transient: &'run [bool]) -> Transients<'run> {
        let readers =
            (0..is_transient.len() as Index).map(|node| AtomicU32::new(shape.dependents(node).len() as u32)).collect();
        Transients { is_transient, readers }
    }

    /// Drops the values of which `node` was the last reader, and its own if that has no reader.
    ///
    /// # Safety
    /// Called at most once for a node of the run that `outputs` belongs to, by its task, after its closure has ended.
    #[inline]
    pub(super) unsafe fn release(&self, outputs: &Outputs, node: Index) {
        if self.is_transient.is_empty() {
            return;
        }
        let is_transient = |node: Index| self.is_transient[node as usize];
        let was_last_reader = |&it: &Index| is_transient(it) && self.readers[it as usize].fetch_sub(1, AcqRel) == 1;
        let inputs = outputs.shape.dependencies(node).iter().copied().filter(was_last_reader);
        let own = (is_transient(node) && outputs.shape.dependents(node).is_empty()).then_some(node);
        // SAFETY: the closure of every node that may read the value has ended, and the count orders that before this.
        drop_values(inputs.chain(own).filter_map(|it| unsafe { outputs.expire(it) }));
    }

    /// Drops the values that were kept for a dependent which never ran.
    pub(super) fn release_rest(&self, outputs: &mut Outputs) {
        let nodes = (0..self.is_transient.len() as Index).filter(|&node| self.is_transient[node as usize]);
        // SAFETY: the borrow is exclusive, so nothing refers to any value.
        drop_values(nodes.filter_map(|node| unsafe { outputs.expire(node) }));
    }
}

/// A destructor may wait, and must then not be cut short because the run has been cancelled.
fn drop_values(values: impl Iterator<Item = Value>) {
    let mut values = values.peekable();
    if values.peek().is_some() {
        cancel::shield(|| cancel::drop_each(values));
    }
}
