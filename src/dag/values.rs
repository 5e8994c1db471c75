//! The values of one run, as a node sees them and as the caller does.
//!
//! [`Inputs::get`] gives a value only to a direct dependent, and the reference cannot outlast that node's closure. So a
//! transient value is out of reach, and is dropped, once the closures of all its direct dependents have ended.
#![allow(unsafe_code)]

use std::any::Any;
use std::cell::UnsafeCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::AcqRel};

use smallbox::{SmallBox, smallbox, space::S2};

use super::{Index, Node, Shape};
use crate::base::impl_debug;
use crate::context::cancel;

/// It is `Sync` too, as the builder demands. One of up to two words takes no allocation.
pub(super) type Value = SmallBox<dyn Any + Send, S2>;

/// Takes the place of a transient value, so that its node still counts as finished.
struct Expired;

/// What a running node may read: the run's context and the values of its direct dependencies. Neither call waits.
///
/// ```
/// use marline::dag::{Dag, Inputs};
///
/// let mut graph = Dag::builder();
/// let price = graph.node("price", |_| 25);
/// let total = graph.node("total", move |run: &Inputs<u32>| run.get(price) * run.context());
/// graph.edge(price, total);
/// assert_eq!(graph.build().unwrap().run(&4).unwrap().get(total), &100);
/// ```
pub struct Inputs<'run, C: ?Sized = ()> {
    pub(super) context: &'run C,
    pub(super) outputs: &'run Outputs,
    pub(super) node: Index,
}

impl<'run, C: ?Sized> Inputs<'run, C> {
    /// What was passed to [`Dag::run`](super::Dag::run).
    pub fn context(&self) -> &'run C {
        self.context
    }

    /// The value of a direct dependency.
    ///
    /// # Panics
    ///
    /// If no edge leads from `dependency` to the running node, even if it happens to have finished, or if it belongs to
    /// another graph.
    #[track_caller]
    pub fn get<T: 'static>(&self, dependency: Node<T>) -> &'run T {
        let shape = &self.outputs.shape;
        let index = dependency.index_in(shape.id);
        assert!(
            shape.dependencies.of(self.node).binary_search(&index).is_ok(),
            "node {:?} reads node {:?}, which is not one of its direct dependencies: add an edge",
            shape.name(self.node),
            shape.name(index),
        );
        self.outputs.get(dependency)
    }
}

impl_debug!([C: ?Sized] Inputs<'_, C>, |inputs| { node: inputs.outputs.shape.name(inputs.node) } ..);

/// The values of the nodes that finished in one run. It may outlive the graph.
///
/// No call waits, and each panics if the node belongs to another graph.
///
/// ```
/// let mut graph = marline::Dag::builder();
/// let list = graph.node("list", |_| vec![1, 2]);
/// let mut outputs = graph.build().unwrap().run(&()).unwrap();
/// assert_eq!(outputs.get(list).len(), 2);
/// assert_eq!(outputs.take(list), Some(vec![1, 2]));
/// assert_eq!(outputs.try_get(list), None);
/// ```
pub struct Outputs {
    pub(super) shape: Arc<Shape>,
    values: Box<[UnsafeCell<Option<Value>>]>,
    /// For each node, how many of its dependents have not ended. Empty if no node is transient.
    readers: Box<[AtomicU32]>,
}

// SAFETY: values are `Sync`, and the contracts of `finish` and `release` keep each write apart from every read.
unsafe impl Sync for Outputs {}

impl Outputs {
    pub(super) fn empty(shape: Arc<Shape>) -> Outputs {
        let readers_of = |node| AtomicU32::new(shape.dependents.of(node).len() as u32);
        let readers = shape.nodes().take(shape.is_transient.len()).map(readers_of).collect();
        Outputs { values: shape.nodes().map(|_| UnsafeCell::new(None)).collect(), readers, shape }
    }

    /// # Safety
    /// Nothing reads this node's value meanwhile, or still refers to it.
    #[inline]
    pub(super) unsafe fn finish(&self, node: Index, value: Value) {
        // SAFETY: the caller's contract.
        unsafe { self.values[node as usize].get().write(Some(value)) };
    }

    /// Drops the transient values of which `node` was the last reader, and its own if that has no reader.
    ///
    /// # Safety
    /// Called at most once for a node, by its task, after its closure has ended.
    #[inline]
    pub(super) unsafe fn release(&self, node: Index) {
        if self.readers.is_empty() {
            return;
        }
        let is_transient = |node: Index| self.shape.is_transient[node as usize];
        let was_last_reader = |&it: &Index| is_transient(it) && self.readers[it as usize].fetch_sub(1, AcqRel) == 1;
        let inputs = self.shape.dependencies.of(node).iter().copied().filter(was_last_reader);
        let own = (is_transient(node) && self.shape.dependents.of(node).is_empty()).then_some(node);
        // SAFETY: the closure of every node that may read the value has ended, and the count orders that before this.
        expire(inputs.chain(own).map(|it| unsafe { &mut *self.values[it as usize].get() }));
    }

    /// Drops the transient values that were kept for a dependent which never ran.
    pub(super) fn release_rest(&mut self) {
        let slots = self.values.iter_mut().zip(&self.shape.is_transient);
        expire(slots.filter(|&(_, &is_transient)| is_transient).map(|(slot, _)| slot.get_mut()));
    }

    #[inline]
    pub(super) fn value(&self, node: Index) -> Option<&Value> {
        // SAFETY: the contracts of `finish` and `release`.
        unsafe { &*self.values[node as usize].get() }.as_ref()
    }

    pub(super) fn unfinished(&self) -> impl Iterator<Item = Index> {
        self.shape.nodes().filter(|&node| self.value(node).is_none())
    }

    fn count(&self) -> usize {
        self.shape.nodes().filter_map(|node| self.value(node)).filter(|value| !value.is::<Expired>()).count()
    }

    /// A node's value.
    ///
    /// # Panics
    ///
    /// If the node did not finish, is [transient](super::Builder::transient), or its value was taken.
    #[track_caller]
    pub fn get<T: 'static>(&self, node: Node<T>) -> &T {
        let index = node.index_in(self.shape.id);
        let reason = match self.value(index).map(|value| value.downcast_ref()) {
            Some(Some(value)) => return value,
            Some(None) => "it is transient, so the value was dropped during the run",
            None => "it did not finish, or the value was taken",
        };
        panic!("node {:?} has no value: {reason}", self.shape.name(index))
    }

    /// A node's value, or `None` if it did not finish, is transient, or its value was taken.
    #[track_caller]
    pub fn try_get<T: 'static>(&self, node: Node<T>) -> Option<&T> {
        // Only `Expired` is not a `T`.
        self.value(node.index_in(self.shape.id))?.downcast_ref()
    }

    /// Moves a node's value out, or gives `None` if it did not finish, is transient, or its value was taken.
    #[track_caller]
    pub fn take<T: 'static>(&mut self, node: Node<T>) -> Option<T> {
        let value = self.values[node.index_in(self.shape.id) as usize].get_mut().take_if(|it| !it.is::<Expired>())?;
        Some(value.downcast::<T>().expect("a `Node<T>` is made only for a closure that returns `T`").into_inner())
    }
}

impl_debug!([] Outputs, |outputs| { values: outputs.count() } ..);

/// Drops the values in `slots`, and leaves those that had one as [`Expired`].
fn expire<'a>(slots: impl Iterator<Item = &'a mut Option<Value>>) {
    let mut values = slots.flatten().map(|value| std::mem::replace(value, smallbox!(Expired))).peekable();
    if values.peek().is_some() {
        // A destructor may wait, and must then not be cut short because the run has been cancelled.
        cancel::shield(|| cancel::drop_each(values));
    }
}
