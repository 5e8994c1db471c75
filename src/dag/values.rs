//! The values of one run, as a node sees them and as the caller does.
#![allow(unsafe_code)]

use std::any::Any;
use std::cell::UnsafeCell;
use std::fmt;
use std::sync::Arc;

use smallbox::space::S2;
use smallbox::{SmallBox, smallbox};

use super::Node;
use super::node::Index;
use super::shape::Shape;

/// It is `Sync` too, as the builder demands. One of up to two words takes no allocation.
pub(super) type Value = SmallBox<dyn Any + Send, S2>;

/// Takes the place of a transient value, so that its node still counts as finished.
struct Expired;

const TYPED: &str = "a `Node<T>` is made only for a closure that returns `T`";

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
    /// If no edge leads from `dependency` to the running node, even if it happens to have finished.
    #[track_caller]
    pub fn get<T: 'static>(&self, dependency: Node<T>) -> &'run T {
        let shape = &self.outputs.shape;
        let index = dependency.index_in(shape.id);
        assert!(
            shape.depends_on(self.node, index),
            "node {:?} reads node {:?}, which is not one of its direct dependencies: add an edge",
            shape.name(self.node),
            shape.name(index),
        );
        self.outputs.get(dependency)
    }
}

impl<C: ?Sized> fmt::Debug for Inputs<'_, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inputs").field("node", self.outputs.shape.name(self.node)).finish_non_exhaustive()
    }
}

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
}

// SAFETY: values are `Sync`, and the contracts of `finish` and `expire` keep each write apart from every read.
unsafe impl Sync for Outputs {}

impl Outputs {
    pub(super) fn empty(shape: Arc<Shape>) -> Outputs {
        Outputs { values: shape.nodes().map(|_| UnsafeCell::new(None)).collect(), shape }
    }

    /// # Safety
    /// Nothing reads this node's value meanwhile, or still refers to it.
    #[inline]
    pub(super) unsafe fn finish(&self, node: Index, value: Value) {
        // SAFETY: the caller's contract.
        unsafe { self.values[node as usize].get().write(Some(value)) };
    }

    /// Takes out the value of a transient node, if it has finished.
    ///
    /// # Safety
    /// As for [`Outputs::finish`].
    pub(super) unsafe fn expire(&self, node: Index) -> Option<Value> {
        // SAFETY: the caller's contract.
        let value = unsafe { &mut *self.values[node as usize].get() }.as_mut()?;
        Some(std::mem::replace(value, smallbox!(Expired)))
    }

    #[inline]
    fn value(&self, node: Index) -> Option<&Value> {
        // SAFETY: the contracts of `finish` and `expire`.
        unsafe { &*self.values[node as usize].get() }.as_ref()
    }

    pub(super) fn unfinished(&self) -> impl Iterator<Item = Index> {
        self.shape.nodes().filter(|&node| self.value(node).is_none())
    }

    /// A node's value.
    ///
    /// # Panics
    ///
    /// If the node did not finish, is [transient](super::Builder::transient), or its value was taken.
    #[track_caller]
    pub fn get<T: 'static>(&self, node: Node<T>) -> &T {
        let Some(value) = self.try_get(node) else { self.explain_absence(node.index_in(self.shape.id)) };
        value
    }

    #[cold]
    #[track_caller]
    fn explain_absence(&self, node: Index) -> ! {
        let name = self.shape.name(node);
        match self.value(node) {
            Some(_) => panic!("node {name:?} has no value: it is transient, so the value was dropped during the run"),
            None => panic!("node {name:?} has no value: it did not finish, or the value was taken"),
        }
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
        Some(value.downcast::<T>().expect(TYPED).into_inner())
    }
}

impl fmt::Debug for Outputs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let values = self.shape.nodes().filter_map(|node| self.value(node)).filter(|it| !it.is::<Expired>()).count();
        f.debug_struct("Outputs").field("values", &values).finish_non_exhaustive()
    }
}
