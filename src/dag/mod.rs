//! Graphs of tasks: declare what depends on what once, then run it as often as you like.
//!
//! A node is a closure, and its result is the value on each edge that leaves it. It becomes a task, named after the
//! node, when its last dependency has finished; until then it costs a counter. It may borrow, wait, spawn and run
//! another graph.
//!
//! ```
//! use std::{fs, path::PathBuf};
//! use marline::dag::{Dag, Inputs};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
//! # let path = PathBuf::from("Cargo.toml");
//! let mut graph = Dag::builder();
//! let text = graph.try_node("read", |run: &Inputs<PathBuf>| fs::read_to_string(run.context()));
//! let words = graph.node("count", move |run| run.get(text).split_whitespace().count());
//! graph.edge(text, words);
//! let graph = graph.build()?;
//! let outputs = graph.run(&path)?;
//! println!("{}", outputs.get(words));
//! # Ok(()) }
//! ```
//!
//! | A node that | Under [`Dag::run`] | Under [`Dag::run_keep_going`] |
//! |---|---|---|
//! | returns an error | cancels all other nodes | keeps only its dependents from running |
//! | is cancelled on its own, or exits | keeps only its dependents from running | the same |
//! | panics | cancels all other nodes, and the panic leaves through the call | the same |
//!
//! | To | Use |
//! |---|---|
//! | order nodes by the data that they share | [`Builder::reads`], [`Builder::writes`] |
//! | give a node a thread, a priority or a larger stack | [`Builder::options`] |
//! | bound how many nodes run at once, critical path first | [`Builder::limit`], [`Builder::cost`] |
//! | bound how many nodes of one sort run at once | [`Builder::pool`], [`Builder::uses`] |
//! | free a value as soon as it has been used | [`Builder::transient`] |
//!
//! A run keeps every other value until its [`Outputs`] are dropped. A graph holds at most `u32::MAX` nodes.

mod builder;
mod dot;
mod error;
mod gate;
mod plan;
mod pools;
mod run;
mod shape;
mod values;

use std::sync::Arc;

pub use builder::Builder;
pub use error::{CycleError, RunError};
pub use shape::Node;
pub use values::{Inputs, Outputs};

use crate::base::impl_debug;
use plan::{Rank, Rules};
use run::Work;
use shape::Shape;

/// A node's position in the order in which nodes were added.
type Index = u32;

/// A graph of tasks without cycles. Each run lends its nodes a context of type `C`.
///
/// A run keeps its state to itself, so a graph can be run again, and from several tasks at once.
///
/// ```
/// use marline::dag::{Dag, Inputs};
///
/// let primes = vec![2, 3, 5, 7];
/// let mut graph = Dag::builder();
/// let below = graph.node("below", |run: &Inputs<i32>| primes.iter().filter(|&p| p < run.context()).count());
/// let graph = graph.build().unwrap();
/// assert_eq!(marline::join(|| *graph.run(&4).unwrap().get(below), || *graph.run(&9).unwrap().get(below)), (2, 4));
/// ```
///
/// A graph cannot outlive what its nodes borrow:
///
/// ```compile_fail,E0597
/// let mut graph = marline::Dag::builder();
/// {
///     let primes = vec![2, 3, 5, 7];
///     let primes = &primes;
///     graph.node("count", move |_| primes.len());
/// }
/// graph.build().unwrap().run(&()).unwrap();
/// ```
///
/// A value cannot borrow, not even from the context:
///
/// ```compile_fail
/// let mut graph = marline::Dag::<str>::builder();
/// graph.node("trim", |run| run.context().trim());
/// ```
///
/// Nodes share the context between threads, so it must be `Sync`:
///
/// ```compile_fail,E0277
/// let graph = marline::Dag::builder().build().unwrap();
/// graph.run(&std::cell::Cell::new(0)).unwrap();
/// ```
pub struct Dag<'env, C: ?Sized = ()> {
    shape: Arc<Shape>,
    work: Box<[Work<'env, C>]>,
    /// `None` if every node may start as soon as it is ready, in any task.
    rules: Option<Box<Rules>>,
}

impl<'env, C: ?Sized> Dag<'env, C> {
    /// Starts an empty graph.
    ///
    /// ```
    /// let graph = marline::Dag::builder().build().unwrap();
    /// assert!(graph.run(&()).is_ok());
    /// ```
    pub fn builder() -> Builder<'env, C> {
        Builder::default()
    }

    /// Runs every node on the current scheduler. After a failure it starts nothing new and cancels running nodes.
    ///
    /// It waits until no node is running, and is a cancellation point. Cancelling the caller cancels the nodes, and the
    /// call then unwinds unless all of them have finished.
    ///
    /// # Errors
    ///
    /// If any node failed or did not finish. A node that was told of a cancellation, as by
    /// [`is_cancelled`](crate::task::is_cancelled), has not finished even if it returned a value.
    ///
    /// # Panics
    ///
    /// With a node's panic, once the other nodes have ended. Before any node runs, if one has a
    /// [place](Builder::options) that it cannot have. As a [`scope`](crate::scope) does, if nodes are lost to a
    /// `cancel_all` or to the scheduler's shutdown. Also if the default scheduler is needed and cannot start.
    ///
    /// ```
    /// let mut graph = marline::Dag::<str>::builder();
    /// let number = graph.try_node("parse", |run| run.context().parse::<i32>());
    /// let graph = graph.build().unwrap();
    /// assert_eq!(graph.run("12").unwrap().get(number), &12);
    /// assert!(graph.run("twelve").is_err());
    /// ```
    #[track_caller]
    pub fn run(&self, context: &C) -> Result<Outputs, RunError>
    where
        C: Sync,
    {
        run::run(self, context, |scope| scope.cancel())
    }

    /// As [`run`](Dag::run), but runs every node that does not depend on a failed one.
    ///
    /// It waits, is a cancellation point, fails and panics in the same way.
    ///
    /// ```
    /// let mut graph = marline::Dag::<str>::builder();
    /// graph.try_node("parse", |run| run.context().parse::<i32>());
    /// let length = graph.node("measure", |run| run.context().len());
    /// let error = graph.build().unwrap().run_keep_going("twelve").unwrap_err();
    /// assert_eq!(error.outputs().get(length), &6);
    /// ```
    #[track_caller]
    pub fn run_keep_going(&self, context: &C) -> Result<Outputs, RunError>
    where
        C: Sync,
    {
        run::run(self, context, |_| ())
    }

    /// Draws the graph in Graphviz's DOT language, with an arrow from each node to those that depend on it.
    ///
    /// An edge that [resources](Builder::writes) call for is labelled with their names. Names are escaped so that they
    /// show as they are; a control character other than a newline shows as its Rust escape. Never waits.
    ///
    /// ```
    /// let mut graph = marline::Dag::<()>::builder();
    /// let fetch = graph.node("fetch", |_| ());
    /// graph.then(fetch, "build", |_| ());
    /// let dot = graph.build().unwrap().to_dot();
    /// assert!(dot.contains(r#"n1 [label="build"];"#) && dot.contains("n0 -> n1;"));
    /// ```
    pub fn to_dot(&self) -> String {
        dot::draw(&self.shape)
    }
}

impl_debug!([C: ?Sized] Dag<'_, C>, |dag| { nodes: dag.work.len() } ..);
