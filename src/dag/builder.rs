//! Collects nodes and edges, and erases the nodes' types.

use std::convert::Infallible;
use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use smallbox::smallbox;

use super::plan::Settings;
use super::shape::{Access, Draft};
use super::{CycleError, Dag, Index, Inputs, Node, Rules, Shape, Work};
use crate::base::impl_debug;
use crate::task;

/// A graph under construction, from [`Dag::builder`]. Nodes may be added and joined in any order.
///
/// Names appear in errors, drawings and dumps, and need not be unique. Nothing here waits or runs a node. Adding more
/// than `u32::MAX` nodes panics.
///
/// ```
/// let mut graph = marline::Dag::builder();
/// let parts = [1, 2, 3].map(|n| graph.node(format!("part {n}"), move |_| n * n));
/// let sum = graph.gather(parts, "sum", |squares| squares.iter().copied().sum::<i32>());
/// let text = graph.then(sum, "print", |sum| sum.to_string());
/// assert_eq!(graph.build().unwrap().run(&()).unwrap().get(text), "14");
/// ```
pub struct Builder<'env, C: ?Sized = ()> {
    id: u64,
    work: Vec<Work<'env, C>>,
    draft: Draft,
    settings: Settings,
}

impl<'env, C: ?Sized> Builder<'env, C> {
    /// Adds a node whose value is what `f` returns.
    ///
    /// ```
    /// let mut graph = marline::Dag::<str>::builder();
    /// let loud = graph.node("shout", |run| run.context().to_uppercase());
    /// assert_eq!(graph.build().unwrap().run("hey").unwrap().get(loud), "HEY");
    /// ```
    #[track_caller]
    pub fn node<T, F>(&mut self, name: impl Into<String>, f: F) -> Node<T>
    where
        T: Send + Sync + 'static,
        F: Fn(&Inputs<'_, C>) -> T + Send + Sync + 'env,
    {
        self.try_node(name, move |inputs| Ok::<T, Infallible>(f(inputs)))
    }

    /// Adds a node that may fail. Its error reaches the caller in a [`RunError`](super::RunError).
    ///
    /// ```
    /// let mut graph = marline::Dag::<u8>::builder();
    /// graph.try_node("double", |run| run.context().checked_mul(2).ok_or("too large"));
    /// let error = graph.build().unwrap().run(&200).unwrap_err();
    /// assert_eq!(error.to_string(), r#"node "double" failed: too large"#);
    /// ```
    #[track_caller]
    pub fn try_node<T, E, F>(&mut self, name: impl Into<String>, f: F) -> Node<T>
    where
        T: Send + Sync + 'static,
        E: Into<Box<dyn Error + Send + Sync>>,
        F: Fn(&Inputs<'_, C>) -> Result<T, E> + Send + Sync + 'env,
    {
        let index = self.work.len();
        assert!(index < Index::MAX as usize, "a graph holds at most {} nodes", Index::MAX);
        self.draft.names.push(name.into());
        self.work.push(Box::new(move |inputs| Ok(smallbox!(f(inputs).map_err(Into::into)?))));
        Node::new(self.id, index as Index)
    }

    /// Makes `to` wait for `from`, and lets it [`get`](Inputs::get) that value. Repeating an edge changes nothing.
    ///
    /// # Panics
    ///
    /// If either node belongs to another graph.
    ///
    /// ```
    /// let mut graph = marline::Dag::builder();
    /// let (word, count) = (graph.node("word", |_| "ho"), graph.node("count", |_| 3));
    /// let laugh = graph.node("laugh", move |run| run.get(word).repeat(*run.get(count)));
    /// graph.edge(word, laugh);
    /// graph.edge(count, laugh);
    /// assert_eq!(graph.build().unwrap().run(&()).unwrap().get(laugh), "hohoho");
    /// ```
    #[track_caller]
    pub fn edge<A, B>(&mut self, from: Node<A>, to: Node<B>) {
        self.draft.edges.push((from.index_in(self.id), to.index_in(self.id)));
    }

    /// Chains: adds a node that depends on `from` and is given its value.
    ///
    /// # Panics
    ///
    /// If `from` belongs to another graph.
    ///
    /// ```
    /// let mut graph = marline::Dag::builder();
    /// let six = graph.node("six", |_| 6);
    /// let answer = graph.then(six, "times seven", |six| six * 7);
    /// assert_eq!(graph.build().unwrap().run(&()).unwrap().get(answer), &42);
    /// ```
    #[track_caller]
    pub fn then<A, T, F>(&mut self, from: Node<A>, name: impl Into<String>, f: F) -> Node<T>
    where
        A: 'static,
        T: Send + Sync + 'static,
        F: Fn(&A) -> T + Send + Sync + 'env,
    {
        let source = from.index_in(self.id);
        let node = self.node(name, move |inputs| f(inputs.get(from)));
        self.draft.edges.push((source, node.index_in(self.id)));
        node
    }

    /// Fans in: adds a node that depends on all of `from` and is given their values, in that order.
    ///
    /// # Panics
    ///
    /// If one of `from` belongs to another graph.
    ///
    /// ```
    /// let mut graph = marline::Dag::builder();
    /// let bids = [30, 50, 40].map(|bid| graph.node("bid", move |_| bid));
    /// let best = graph.gather(bids, "best", |bids| bids.iter().map(|&&bid| bid).max());
    /// assert_eq!(graph.build().unwrap().run(&()).unwrap().get(best), &Some(50));
    /// ```
    #[track_caller]
    pub fn gather<A, T, F>(&mut self, from: impl IntoIterator<Item = Node<A>>, name: impl Into<String>, f: F) -> Node<T>
    where
        A: 'static,
        T: Send + Sync + 'static,
        F: Fn(&[&A]) -> T + Send + Sync + 'env,
    {
        let from: Vec<Node<A>> = from.into_iter().collect();
        // Every node is checked before the graph is changed.
        let mut edges = Vec::with_capacity(from.len());
        for source in &from {
            edges.push((source.index_in(self.id), self.work.len() as Index));
        }
        let node = self.node(name, move |inputs| f(&from.iter().map(|&it| inputs.get(it)).collect::<Vec<_>>()));
        self.draft.edges.extend(edges);
        node
    }

    /// Declares that `node` reads `resource`, so that it keeps its order with those that [write](Builder::writes) it.
    /// Readers may run at the same time. Never waits.
    ///
    /// # Panics
    ///
    /// If `node` belongs to another graph.
    ///
    /// ```
    /// use marline::sync::RwLock;
    ///
    /// let score = RwLock::new(1);
    /// let mut graph = marline::Dag::builder();
    /// let before = graph.node("before", |_| *score.read());
    /// let double = graph.node("double", |_| *score.write() *= 2);
    /// let after = graph.node("after", |_| *score.read());
    /// graph.reads(before, "score");
    /// graph.writes(double, "score");
    /// graph.reads(after, "score");
    /// let outputs = graph.build().unwrap().run(&()).unwrap();
    /// assert_eq!((outputs.get(before), outputs.get(after)), (&1, &2));
    /// ```
    #[track_caller]
    pub fn reads<T>(&mut self, node: Node<T>, resource: &str) {
        self.draft.declare(node.index_in(self.id), Access::Read, resource);
    }

    /// Declares that `node` writes `resource`, and perhaps reads it. A resource is only a name. Never waits.
    ///
    /// Two nodes that use one resource, one of them to write, run in the order in which the *nodes* were added. So if
    /// every use is declared, a run gives the result of calling the nodes one by one in that order.
    ///
    /// The order is kept by ordinary edges, at most two for each use. So a node that fails keeps the later ones from
    /// running, and an [`edge`](Builder::edge) against the order is a [`CycleError`]. They do not order separate runs.
    ///
    /// # Panics
    ///
    /// If `node` belongs to another graph.
    ///
    /// ```
    /// use marline::sync::Mutex;
    ///
    /// let log = &Mutex::new(String::new());
    /// let mut graph = marline::Dag::builder();
    /// for word in ["one ", "by ", "one"] {
    ///     let append = graph.node("append", move |_| log.lock().push_str(word));
    ///     graph.writes(append, "log");
    /// }
    /// graph.build().unwrap().run(&()).unwrap();
    /// assert_eq!(*log.lock(), "one by one");
    /// ```
    #[track_caller]
    pub fn writes<T>(&mut self, node: Node<T>, resource: &str) {
        self.draft.declare(node.index_in(self.id), Access::Write, resource);
    }

    /// Sets up the task that runs `node`, in place of any earlier options. Never waits.
    ///
    /// What is not set comes from the caller of [`Dag::run`], never from another node's options. The task has the
    /// node's name, unless the options give it another. [`Place::Here`](task::Place::Here) is the thread that calls
    /// `run`. A node placed on [`Main`](task::Place::Main) waits, as any task does, until a thread is in `enter`.
    ///
    /// # Panics
    ///
    /// If `node` belongs to another graph. `run` panics before any node starts if there is no such worker, for `Here`
    /// outside a task, and for any place but `Any` under [`isolate`](task::isolate).
    ///
    /// ```
    /// use marline::task::{self, Place};
    ///
    /// let mut graph = marline::Dag::builder();
    /// let render = graph.node("render", |_| ());
    /// let present = graph.then(render, "present", |_| std::thread::current().id());
    /// graph.options(present, task::Builder::new().place(Place::Main));
    /// let graph = graph.build().unwrap();
    ///
    /// let outputs = marline::Scheduler::builder().build()?.enter(|| graph.run(&()).unwrap());
    /// assert_eq!(outputs.get(present), &std::thread::current().id());
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[track_caller]
    pub fn options<T>(&mut self, node: Node<T>, options: task::Builder) {
        self.settings.options.insert(node.index_in(self.id), options);
    }

    /// Lets at most this many nodes of one run be under way at once, those that are waiting included. Never waits.
    ///
    /// Of the nodes that are ready, the one with the [costliest](Builder::cost) path ahead of it starts first, and
    /// among equals the one that was added first. But unless given costs say otherwise, one that frees a
    /// [transient](Builder::transient) value goes before the rest, and one that makes another after them.
    ///
    /// A node that has not started holds no stack. A node must not wait for one that the limit may be holding back.
    ///
    /// # Panics
    ///
    /// If `nodes_at_once` is zero.
    ///
    /// ```
    /// let connections = marline::sync::Semaphore::new(4);
    /// let mut graph = marline::Dag::builder();
    /// for page in 0..100 {
    ///     graph.node(format!("fetch {page}"), |_| {
    ///         let _connection = connections.try_acquire().expect("at most four nodes are under way");
    ///         marline::yield_now();
    ///     });
    /// }
    /// graph.limit(4);
    /// graph.build().unwrap().run(&()).unwrap();
    /// ```
    #[track_caller]
    pub fn limit(&mut self, nodes_at_once: usize) {
        assert!(nodes_at_once > 0, "a graph's limit must be at least 1, but it is 0");
        self.settings.limit = Some(nodes_at_once);
    }

    /// Declares a pool, of whose nodes at most this many are under way at once in one run. Never waits.
    ///
    /// A node that is waiting for a pool holds no stack, no place under the [`limit`](Builder::limit) and none in its
    /// other pools. Declaring a name again replaces its size. A size of zero is an error of [`build`](Builder::build).
    ///
    /// ```
    /// let linker = marline::sync::Mutex::new(());
    /// let mut graph = marline::Dag::builder();
    /// graph.pool("links", 1);
    /// for program in ["server", "client"] {
    ///     let link = graph.node(program, |_| drop(linker.try_lock().expect("one link at a time")));
    ///     graph.uses(link, "links");
    /// }
    /// graph.build().unwrap().run(&()).unwrap();
    /// ```
    pub fn pool(&mut self, name: &str, nodes_at_once: usize) {
        self.settings.pool_sizes.insert(name.into(), nodes_at_once);
    }

    /// Has `node` take a place in a [`pool`](Builder::pool) while it is under way. It may use several, and the pool may
    /// be declared later. Never waits.
    ///
    /// # Panics
    ///
    /// If `node` belongs to another graph.
    #[track_caller]
    pub fn uses<T>(&mut self, node: Node<T>, pool: &str) {
        self.settings.pool_uses.entry(node.index_in(self.id)).or_default().push(pool.into());
    }

    /// Says how long `node` is likely to take, which matters only under a [`limit`](Builder::limit) or in a pool. Never
    /// waits.
    ///
    /// A node without an estimate counts as one nanosecond, so with none at all the longest chain starts first.
    ///
    /// # Panics
    ///
    /// If `node` belongs to another graph.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let order = &marline::sync::Mutex::new(Vec::new());
    /// let mut graph = marline::Dag::builder();
    /// for (name, seconds) in [("lint", 2), ("compile", 60)] {
    ///     let node = graph.node(name, move |_| order.lock().push(name));
    ///     graph.cost(node, Duration::from_secs(seconds));
    /// }
    /// graph.limit(1);
    /// graph.build().unwrap().run(&()).unwrap();
    /// assert_eq!(*order.lock(), ["compile", "lint"]);
    /// ```
    #[track_caller]
    pub fn cost<T>(&mut self, node: Node<T>, estimate: Duration) {
        self.settings.costs.insert(node.index_in(self.id), estimate);
    }

    /// Has `node`'s value dropped when the last of its direct dependents has ended, or at once if it has none. If one
    /// of them never runs, the value is dropped at the end of the run. Never waits.
    ///
    /// The node still counts as finished, but [`Outputs::get`](super::Outputs::get) panics, and `try_get` and `take`
    /// give `None`. The destructor may wait, and its panic leaves through `run` as a node's does.
    ///
    /// # Panics
    ///
    /// If `node` belongs to another graph.
    ///
    /// ```
    /// let mut graph = marline::Dag::builder();
    /// let pixels = graph.node("decode", |_| vec![7u8; 1 << 20]);
    /// let thumbnail = graph.then(pixels, "shrink", |pixels| pixels[..4].to_vec());
    /// graph.transient(pixels);
    /// let outputs = graph.build().unwrap().run(&()).unwrap();
    /// assert_eq!((outputs.try_get(pixels), outputs.get(thumbnail).len()), (None, 4));
    /// ```
    #[track_caller]
    pub fn transient<T>(&mut self, node: Node<T>) {
        self.draft.transient.push(node.index_in(self.id));
    }

    /// Finishes the graph.
    ///
    /// # Errors
    ///
    /// If a node depends on itself, directly or through others. The edges that [resources](Builder::writes) call for
    /// count too. Also if a [pool](Builder::pool) has a size of zero, or a node uses one that has not been declared.
    ///
    /// ```
    /// let mut graph = marline::Dag::<()>::builder();
    /// let hen = graph.node("hen", |_| ());
    /// let egg = graph.then(hen, "egg", |_| ());
    /// graph.edge(egg, hen);
    /// assert_eq!(graph.build().unwrap_err().to_string(), r#"the graph has a cycle: "hen" -> "egg" -> "hen""#);
    /// ```
    pub fn build(self) -> Result<Dag<'env, C>, CycleError> {
        let shape = Arc::new(Shape::new(self.id, self.draft));
        if let Some(cycle) = shape.find_cycle() {
            return Err(CycleError::of_cycle(&shape, &cycle));
        }
        Ok(Dag { rules: Rules::new(&shape, self.settings)?, shape, work: self.work.into() })
    }
}

impl<C: ?Sized> Default for Builder<'_, C> {
    fn default() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Relaxed);
        Builder { id, work: Vec::new(), draft: Draft::default(), settings: Settings::default() }
    }
}

impl_debug!([C: ?Sized] Builder<'_, C>, |builder| { nodes: builder.work.len() } ..);
