//! A random program, drawn from its seed as it runs.
//!
//! Three rules keep it from deadlock. Shared locks are taken in the order of their ranks, and whatever a holder may
//! wait for inherits its rank. The parties to a meeting wait only for each other, and are only ever cancelled together.
//! An endless wait is made only where a cancellation is sure to come.

use std::cell::RefCell;
use std::panic;
use std::sync::Arc;
use std::time::Duration;

use marline::sync::Event;
use marline::{task, time};

use crate::common::Rng;
use crate::support::OnDrop;
use crate::world::{Token, World};

marline::task_local!(static KEPT: RefCell<Vec<Token>> = RefCell::default());
marline::task_var!(static LEVEL: u32);

/// The payload of the only panics that are no failure.
pub struct Planned;

/// What a program may do where it stands.
#[derive(Clone, Copy, Default)]
pub struct Standing {
    pub depth: u32,
    /// The lowest rank of lock that it may take.
    pub rank: usize,
    /// A cancellation is sure to end an endless wait.
    pub is_doomed: bool,
    /// It is in a destructor, which a panic must not leave.
    pub is_clean_up: bool,
    /// A handler is there to suspend it.
    pub is_handled: bool,
    level: Option<u32>,
}

pub struct Program {
    pub token: Token,
    pub rng: Rng,
    pub at: Standing,
}

impl Program {
    pub fn new(world: &Arc<World>, seed: u64, depth: u32) -> Program {
        Program { token: Token::new(world, seed), rng: Rng::new(seed), at: Standing { depth, ..Standing::default() } }
    }

    pub fn world(&self) -> &Arc<World> {
        &self.token.world
    }

    pub fn one_in(&mut self, n: usize) -> bool {
        self.rng.below(n) == 0
    }

    /// As `one_in`, for a choice that leads to a panic or a cancellation.
    pub fn upset_one_in(&mut self, n: usize) -> bool {
        !self.world().is_calm && self.one_in(n)
    }

    pub fn new_token(&mut self) -> Token {
        Token::new(&self.token.world, self.rng.next_u64())
    }

    pub fn moment(&mut self) -> Duration {
        Duration::from_micros(self.rng.below(100) as u64)
    }

    /// A smaller program, to run on this one's stack.
    pub fn part(&mut self) -> Program {
        self.part_with(|_| ())
    }

    pub fn part_with(&mut self, change: impl FnOnce(&mut Standing)) -> Program {
        let (token, mut at) = (self.new_token(), Standing { depth: self.at.depth.saturating_sub(1), ..self.at });
        change(&mut at);
        Program { rng: Rng::new(token.id), token, at }
    }

    /// A part for a scope's child, a side of a join or a fiber, which no `perform` leaves.
    pub fn branch(&mut self) -> Program {
        self.part_with(|at| at.is_handled = false)
    }

    /// A part for a task that this one's cancellation and panics have nothing to do with.
    pub fn offshoot(&mut self) -> Program {
        self.part_with(|at| (at.is_handled, at.is_doomed, at.is_clean_up) = (false, false, false))
    }

    /// A guard whose destructor runs a part.
    pub fn clean_up(&mut self) -> impl Drop + use<> {
        let part = self.part_with(|at| (at.is_handled, at.is_doomed, at.is_clean_up) = (false, false, true));
        OnDrop::new(|| drop(part.run()))
    }

    pub fn into_task(self) -> impl FnOnce() -> Token + Send {
        self.world().spawned.add(1);
        move || {
            self.world().started.add(1);
            let token = self.run();
            token.world.finished.add(1);
            token
        }
    }

    pub fn run(mut self) -> Token {
        let thread = std::thread::current().id();
        for _ in 0..=self.rng.below(2) {
            if self.at.depth == 0 {
                self.leaf()
            } else {
                self.nest()
            }
            self.check_level();
            assert_eq!(std::thread::current().id(), thread, "a started task changed thread");
        }
        self.token
    }

    pub fn check_level(&self) {
        assert_eq!(LEVEL.get(), self.at.level, "a variable has the wrong binding");
    }

    /// Perhaps lets others run. It unwinds only if cancelled.
    pub fn pause(&mut self) {
        match self.rng.below(32) {
            0 => {
                let (start, moment) = (time::now(), self.moment());
                marline::sleep(moment);
                assert!(time::now() - start >= moment, "a sleep ended early");
            }
            1..8 => marline::yield_now(),
            _ => task::checkpoint(),
        }
    }

    fn leaf(&mut self) {
        let may_upset = !self.world().is_calm;
        match self.rng.below(64) {
            0 if may_upset && !self.at.is_clean_up => panic::panic_any(Planned),
            1 if may_upset => task::current().iter().for_each(task::Task::cancel),
            2 if may_upset && !self.at.is_clean_up && self.one_in(2) => task::exit(),
            3..7 if self.at.is_doomed => {
                Event::manual().wait();
                panic!("an endless wait returned");
            }
            7..12 => KEPT.with(|kept| kept.borrow_mut().push(self.new_token())),
            12 if self.one_in(4) => self.blocking(),
            13 if self.one_in(16) => assert!(!marline::scheduler::current().dump().to_string().is_empty()),
            14..24 if self.at.is_handled => self.suspend(),
            24..32 => self.hold_innermost(),
            32..36 => self.burst(),
            _ => self.pause(),
        }
    }

    fn nest(&mut self) {
        match self.rng.below(26) {
            0..3 => self.scope(),
            3..5 => self.join(),
            5..7 => self.spawn(),
            7 => self.detach(),
            8 => self.parallel(),
            9 => self.graph(),
            10..13 => self.hold(),
            13..16 => self.meet(),
            16..18 => self.pass_messages(),
            18 => self.fibers(),
            19 => self.computation(),
            20 => self.generator(),
            21 => self.timeout(),
            22 => drop(task::shield(|| self.part_with(|at| at.is_doomed = false).run())),
            23 => {
                let level = self.at.depth;
                LEVEL.bind(level, || self.part_with(|at| at.level = Some(level)).run());
            }
            _ => {
                let _guard = self.clean_up();
                self.part().run();
            }
        }
    }

    fn timeout(&mut self) {
        if self.world().is_calm {
            let part = self.part();
            return drop(task::timeout(Duration::from_secs(1 << 30), || part.run()).expect("a timeout fired early"));
        }
        let (part, start, limit) = (self.part_with(|at| at.is_doomed = true), time::now(), self.moment() * 4);
        let result = task::timeout(limit, || part.run());
        assert!(result.is_ok() || time::now() - start >= limit, "a timeout fired early");
    }
}
