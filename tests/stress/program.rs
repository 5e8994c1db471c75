//! A random program, drawn from its seed as it runs.
//!
//! Three rules keep it from deadlock. Shared locks are taken in the order of their ranks, and whatever a holder may
//! wait for inherits its rank. The parties to a meeting wait only for each other, and are only ever cancelled together.
//! An endless wait is made only where a cancellation is sure to come. [`Standing`] carries what these rules need.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use marline::sync::Event;
use marline::{task, time};

use crate::common::Rng;
use crate::locks::Locks;
use crate::standing::Standing;
use crate::support::OnDrop;
use crate::world::{Token, World};
use crate::{guests, settings, steps};

marline::task_local!(static KEPT: RefCell<Vec<Token>> = RefCell::default());
marline::task_var!(static LEVEL: u32);

pub struct Program {
    pub token: Token,
    pub rng: Rng,
    pub at: Standing,
    pub locks: Arc<Locks>,
}

impl Program {
    /// A program for the round's first scheduler.
    pub fn new(world: &Arc<World>, seed: u64, depth: u32) -> Program {
        let at = Standing { depth, workers: world.stage.first.workers(), has_main: true, ..Standing::default() };
        Program { token: Token::new(world, seed), rng: Rng::new(seed), at, locks: Arc::clone(&world.locks) }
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
        Program { rng: Rng::new(token.id), token, at, locks: Arc::clone(&self.locks) }
    }

    /// A part for a scope's child, a side of a join or a fiber, which no `perform` leaves.
    pub fn branch(&mut self) -> Program {
        self.part_with(|at| at.is_handled = false)
    }

    /// A part for a task that this one's cancellation and panics have nothing to do with.
    pub fn offshoot(&mut self) -> Program {
        self.part_with(|at| (at.is_handled, at.is_doomed, at.is_clean_up) = (false, false, false))
    }

    pub fn into_task(self) -> impl FnOnce() -> Token + Send {
        self.world().spawned.add(1);
        move || {
            let world = Arc::clone(self.world());
            world.started.add(1);
            assert!(!std::thread::panicking(), "a new task is panicking");
            guests::expect_no_guard();
            let _end = OnDrop::new(|| _ = world.ended.add(1));
            let token = self.run();
            world.finished.add(1);
            token
        }
    }

    pub fn run(mut self) -> Token {
        let (thread, is_panicking) = (std::thread::current().id(), std::thread::panicking());
        for _ in 0..=self.rng.below(2) {
            if self.at.depth == 0 {
                self.leaf()
            } else {
                self.nest()
            }
            self.check_level();
            assert_eq!(std::thread::panicking(), is_panicking, "a neighbour's panic shows, or this stack's does not");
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

    pub fn wait_if_doomed(&self) {
        if self.at.is_doomed {
            Event::manual().wait();
            panic!("an endless wait returned");
        }
    }

    fn leaf(&mut self) {
        let may_upset = !self.world().is_calm;
        match self.rng.below(64) {
            0 if may_upset && !self.at.is_clean_up => self.panic(),
            1 if may_upset => task::current().iter().for_each(task::Task::cancel),
            2 if may_upset && !self.at.is_clean_up && self.one_in(2) => task::exit(),
            3..7 => self.wait_if_doomed(),
            7..12 => KEPT.with(|kept| kept.borrow_mut().push(self.new_token())),
            12 if self.one_in(4) => self.blocking(),
            13 if self.one_in(16) => assert!(!marline::scheduler::current().dump().to_string().is_empty()),
            14..24 if self.at.is_handled => self.suspend(),
            24..32 => self.hold_innermost(),
            32..36 => self.burst(),
            36..40 => self.hold_briefly(),
            40..44 if *settings::SWARM > 0 => self.swarm(),
            _ => self.pause(),
        }
    }

    fn nest(&mut self) {
        let step = steps::draw(&mut self.rng);
        if settings::includes(step.name) && (step.is_allowed)(self) {
            (step.run)(self);
        } else {
            self.part().run();
        }
    }

    pub fn bind(&mut self) {
        let level = self.at.depth;
        LEVEL.bind(level, || self.part_with(|at| at.level = Some(level)).run());
    }
}
