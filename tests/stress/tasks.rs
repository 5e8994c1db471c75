//! The ways to start other work.

use std::sync::Mutex;
use std::time::Duration;

use marline::sync::TicketQueue;
use marline::task::{self, Builder, Place, Priority};
use marline::{Dag, JoinError, JoinHandle, parallel};

use crate::locks::Locks;
use crate::program::Program;
use crate::settings;
use crate::support::{MIB, OnDrop};
use crate::world::{Tally, Token};

type Body = Box<dyn FnOnce() -> Token + Send>;

impl Program {
    pub fn builder(&mut self) -> Builder {
        let workers = self.at.workers;
        match self.rng.below(32) {
            0 | 1 => Builder::new().priority(Priority::High),
            2 | 3 => Builder::new().priority(Priority::Low),
            4 => Builder::new().stack_size(2 * MIB).name("large"),
            // An isolated region must not depend on one thread, which it or another region may be holding.
            _ if self.at.is_isolated => Builder::new(),
            5 if self.at.has_main => Builder::new().place(Place::Main),
            6 => Builder::new().place(Place::Here),
            7 if workers > 0 => Builder::new().place(Place::Worker(self.rng.below(workers))),
            8 if self.one_in(4) && settings::includes("dedicated") => {
                let priority = [Priority::High, Priority::Normal, Priority::Normal, Priority::Low][self.rng.below(4)];
                Builder::new().place(Place::Dedicated).priority(priority)
            }
            _ => Builder::new(),
        }
    }

    fn check_joined(&self, id: u64, joined: Result<Token, JoinError>) {
        match joined {
            Ok(token) => assert_eq!(token.id, id, "a join gave another task's result"),
            Err(error) => {
                assert!(!self.world().is_calm, "a task failed for no reason: {error}");

                assert!(error.is_cancelled() != error.is_panic());
            }
        }
    }

    pub fn spawn(&mut self) {
        // A low task may start on a background worker, and need a child that only the isolated workers could start.
        let (part, builder) = (
            self.offshoot(),
            if self.at.is_isolated { Builder::new().priority(Priority::Normal) } else { self.builder() },
        );
        self.spawn_with(part, |body| builder.spawn(body));
    }

    /// Starts `part` through `spawn`, perhaps cancels it, and waits for it.
    pub fn spawn_with(&mut self, mut part: Program, spawn: impl FnOnce(Body) -> JoinHandle<Token>) {
        part.at.is_doomed = self.upset_one_in(3);
        let (id, is_doomed) = (part.token.id, part.at.is_doomed);
        let child = spawn(Box::new(part.into_task()));
        if is_doomed {
            let _cancel = OnDrop::new(|| child.cancel());
            self.pause();
        }
        let joined = match self.rng.below(4) {
            0 => marline::block_on(child),
            1 => {
                assert_eq!(task::wait_any(&[child.task()], Duration::MAX), Some(0));
                assert!(child.is_finished());
                child.join()
            }
            _ => child.join(),
        };
        self.check_joined(id, joined);
    }

    pub fn detach(&mut self) {
        let mut part = self.offshoot();
        if self.at.is_isolated {
            // It may be shut out while it holds a lock, so the region must not need that lock.
            part.locks = Locks::new();
        }
        match self.rng.below(3) {
            0 if !self.at.is_isolated => drop(task::spawn_local(part.into_task())),
            0 | 1 => drop(self.builder().spawn(part.into_task())),
            _ => {
                let queue = TicketQueue::new();
                let (_earlier, call) = (queue.take(), part.into_task());
                queue.take().on_call(|| drop(call()));
                self.pause();
            }
        }
    }

    pub fn scope(&mut self) {
        let alive = Tally::default();
        let _check = OnDrop::new(|| assert_eq!(alive.get(), 0, "a child outlived its scope"));
        marline::scope(|s| {
            for _ in 0..=self.rng.below(3) {
                alive.add(1);
                let (part, end) = (self.branch(), OnDrop::new(|| alive.subtract(1)));
                let (id, body) = (part.token.id, part.into_task());
                let child = self.builder().spawn_scoped(s, move || {
                    let token = body();
                    drop(end);
                    token
                });
                if self.upset_one_in(8) {
                    child.cancel();
                } else if self.upset_one_in(16) {
                    s.cancel();
                }
                if self.one_in(4) {
                    self.check_joined(id, child.join());
                }
            }
            self.part().run();
        });
    }

    /// Many tiny tasks, to make the queues grow and the thieves race.
    pub fn burst(&mut self) {
        let runs: Vec<Tally> = (0..self.rng.below(256)).map(|_| Tally::default()).collect();
        marline::scope(|s| {
            for (index, run) in runs.iter().enumerate() {
                s.spawn(move || {
                    assert_eq!(run.add(1), 0, "a task ran twice");
                    if index % 64 == 63 {
                        marline::yield_now();
                    }
                });
            }
        });
        assert!(runs.iter().all(|run| run.get() == 1), "a scope returned though a child never ran");
    }

    pub fn join(&mut self) {
        let (a, b) = (self.branch(), self.branch());
        let ids = (a.token.id, b.token.id);
        let (a, b) = marline::join(|| a.run(), || b.run());
        assert_eq!((a.id, b.id), ids);
    }

    pub fn parallel(&mut self) {
        let parts: Vec<_> = (0..self.rng.below(5)).map(|_| self.branch()).collect();
        let ids: Vec<_> = parts.iter().map(|part| part.token.id).collect();
        let append = |a: Vec<_>, b| a.into_iter().chain(b).collect();
        let tokens = match self.rng.below(8) {
            0 | 1 => parallel::map(parts, Program::run),
            2 | 3 => parallel::map_reduce(parts, |part| vec![part.run()], append).unwrap_or_default(),
            4 => parallel::try_map(parts, |part| Ok::<_, ()>(part.run())).unwrap(),
            _ => {
                // Enough empty items before each program for the loop to be running them in groups.
                let mut items = Vec::new();
                for part in parts {
                    items.extend((0..self.rng.below(400)).map(|_| None).chain([Some(Box::new(part))]));
                }
                parallel::filter_map(items, |part| Some(part?.run()))
            }
        };
        assert!(tokens.iter().map(|token| token.id).eq(ids), "a loop lost or reordered an item");
    }

    pub fn graph(&mut self) {
        let (mut graph, mut nodes) = (Dag::<()>::builder(), Vec::new());
        for _ in 0..=self.rng.below(4) {
            let (part, fails) = (self.branch(), self.upset_one_in(12));
            let inputs: Vec<(marline::dag::Node<Token>, u64)> =
                nodes.iter().copied().filter(|_| self.one_in(2)).collect();
            let (id, part, expected) = (part.token.id, Mutex::new(Some(part)), inputs.clone());
            let node = graph.try_node("node", move |run| {
                assert!(expected.iter().all(|&(input, id)| run.get(input).id == id), "a node got the wrong input");
                let part = part.lock().unwrap().take().expect("a node ran twice");
                let token = part.run();
                if fails { Err("planned") } else { Ok(token) }
            });
            inputs.into_iter().for_each(|(input, _)| graph.edge(input, node));
            nodes.push((node, id));
        }
        let graph = graph.build().unwrap();
        match if self.one_in(2) { graph.run(&()) } else { graph.run_keep_going(&()) } {
            Ok(outputs) => assert!(nodes.iter().all(|&(node, id)| outputs.get(node).id == id)),
            Err(error) => assert!(!self.world().is_calm, "a graph failed for no reason: {error}"),
        }
    }

    /// The closure takes only a lock under which nobody calls `blocking`, so a full pool cannot wait for itself.
    /// Where regions are isolated, the holder of even that one may be shut out by a caller that waits for the pool.
    pub fn blocking(&mut self) {
        let mut part = self.branch();
        let id = part.token.id;
        let token = marline::blocking(|| {
            part.check_level();
            if part.world().stage.isolates {
                part.hold_briefly();
            } else {
                part.hold_innermost();
            }
            part.token
        });
        assert_eq!(token.id, id);
    }
}
