//! Fibers and effects: several stacks in one task.
//!
//! A part can be suspended at any depth, where it may hold any lock. So whatever runs meanwhile takes no ranked lock.

use std::mem;
use std::panic::{self, AssertUnwindSafe};

use marline::effect::{self, Effect, Step};
use marline::fiber;
use marline::sync::WaitGroup;

use crate::hook::Planned;
use crate::locks::RANKS;
use crate::program::Program;
use crate::support::OnDrop;
use crate::world::Token;

/// Suspends its computation, and is answered with its own token.
struct Suspend(Token);

impl Effect for Suspend {
    type Reply = Token;
}

impl Program {
    pub fn suspend(&mut self) {
        let token = self.new_token();
        let id = token.id;
        assert_eq!(effect::perform(Suspend(token)).id, id, "a computation got another's reply");
    }

    /// Runs this program, and calls `switch` wherever it suspends.
    fn run_switching(mut self, switch: impl Fn()) -> Token {
        self.at.is_handled = true;
        let clause = |Suspend(token)| {
            switch();
            token
        };
        effect::provide(clause, || {
            self.suspend();
            self.run()
        })
    }

    fn run_meanwhile(&mut self) {
        self.part_with(|at| at.rank = RANKS).run();
    }

    /// One fiber runs a part, and goes back to the root through a second one. The scope unwinds what is left of both.
    pub fn fibers(&mut self) {
        let (mut first, mut second) = (self.branch(), self.branch());
        second.at.rank = RANKS;
        fiber::scope(|s| {
            let relay = s.spawn(move || {
                let _guard = second.one_in(4).then(|| second.clean_up());
                loop {
                    second.pause();
                    s.root().switch_to();
                }
            });
            let fiber = s.spawn(move || {
                let _guard = first.clean_up();
                first.run_switching(|| relay.switch_to());
            });
            fiber.switch_to();
            while !fiber.is_finished() && !self.upset_one_in(3) {
                self.run_meanwhile();
                fiber.switch_to();
            }
        });
    }

    pub fn computation(&mut self) {
        // If this program unwinds, the drop of the suspended body waits for that body's scopes.
        let mut body = self.part_with(|at| at.is_handled = true);
        if self.one_in(4) {
            return drop(effect::provide(|Suspend(token)| token, || body.run()));
        }
        effect::scope(|s| {
            let mut computation = s.start(move || {
                body.suspend();
                body.run()
            });
            while let Step::Performed(Suspend(token), rest) = computation.step() {
                self.run_meanwhile();
                computation = match if self.upset_one_in(3) { self.rng.below(3) } else { 3 } {
                    0 => return drop(rest),
                    1 => return mem::forget(rest),
                    2 if !self.at.is_clean_up => rest.throw(Box::new(Planned::Quiet)),
                    _ => rest.reply(token),
                };
            }
        });
    }

    /// The generator emits wherever its part suspends, and last the part's token. It may be dropped before that.
    pub fn generator(&mut self) {
        let body = self.branch();

        let id = body.token.id;
        effect::scope(|s| {
            let mut items = s.generate(|out| out.emit(Some(body.run_switching(|| out.emit(None)))));
            while !self.upset_one_in(4) {
                match items.next().expect("a generator ended early") {
                    Some(token) => return assert_eq!(token.id, id, "a generator gave another's item"),
                    None => self.run_meanwhile(),
                }
            }
        });
    }

    /// Drops a generator or a fiber that is suspended inside a scope, whose children run until they are cancelled.
    pub fn abandon(&mut self) {
        let body = self.branch();
        if self.one_in(2) {
            effect::scope(|s| {
                let mut items = s.generate(|out| body.suspend_in_scope(|| out.emit(())));
                items.next();
                self.run_meanwhile();
            });
        } else {
            fiber::scope(|s| {
                s.spawn(move || body.suspend_in_scope(|| s.root().switch_to())).switch_to();
                self.run_meanwhile();
            });
        }
    }

    /// `suspend` never returns. Its unwinding is caught or held up before it reaches the scope, so the children end
    /// only if the drop itself has cancelled them.
    fn suspend_in_scope(mut self, suspend: impl FnOnce()) {
        let running = WaitGroup::new(0);
        marline::scope(|s| {
            for _ in 0..=self.rng.below(2) {
                let (mut child, membership) = (self.branch(), running.guard());
                child.at.is_doomed = true;

                s.spawn(move || {
                    let _membership = membership;
                    child.go_on();
                });
            }
            self.pause();
            if self.one_in(2) {
                drop(panic::catch_unwind(AssertUnwindSafe(suspend)));
            } else {
                let _guard = OnDrop::new(|| running.wait());
                suspend();
            }
        });
    }
}
