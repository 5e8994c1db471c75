//! Fibers and effects: several stacks in one task.

use std::mem;

use marline::effect::{self, Effect, Step};

use crate::locks::RANKS;
use crate::program::{Planned, Program};
use crate::world::Token;

/// Suspends its computation, and is answered with its own token.
struct Suspend(Token);

impl Effect for Suspend {
    type Reply = Token;
}

impl Program {
    pub fn fibers(&mut self) {
        let (mut inside, outside, finishes) = (self.branch(), self.part(), self.one_in(2));
        marline::fiber::scope(|s| {
            let fiber = s.spawn(move || {
                let _guard = inside.clean_up();
                inside.run();
                s.root().switch_to();
            });
            fiber.switch_to();
            outside.run();
            if finishes {
                fiber.switch_to();
                assert!(fiber.is_finished());
            }
        });
    }

    pub fn suspend(&mut self) {
        let token = self.new_token();
        let id = token.id;
        assert_eq!(effect::perform(Suspend(token)).id, id, "a computation got another's reply");
    }

    pub fn computation(&mut self) {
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
                // The computation may hold any lock.
                self.part_with(|at| at.rank = RANKS).run();
                computation = match if self.upset_one_in(3) { self.rng.below(3) } else { 3 } {
                    0 => return drop(rest),
                    1 => return mem::forget(rest),
                    2 if !self.at.is_clean_up => rest.throw(Box::new(Planned)),
                    _ => rest.reply(token),
                };
            }
        });
    }

    pub fn generator(&mut self) {
        let parts = [self.branch(), self.branch()];
        let (ids, wanted) = (parts.each_ref().map(|part| part.token.id), self.rng.below(3));
        effect::scope(|s| {
            let tokens = s.generate(|out| parts.into_iter().for_each(|part| out.emit(part.run())));
            assert!(tokens.take(wanted).map(|token| token.id).eq(ids.into_iter().take(wanted)));
        });
    }
}
