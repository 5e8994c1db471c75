//! The constructs that a program nests, and how often it draws each.

use crate::common::Rng;
use crate::program::Program;

pub struct Step {
    pub name: &'static str,
    weight: usize,
    /// Whether the step is sure to end where this program stands.
    pub is_allowed: fn(&Program) -> bool,
    pub run: fn(&mut Program),
}

const fn step(name: &'static str, weight: usize, is_allowed: fn(&Program) -> bool, run: fn(&mut Program)) -> Step {
    Step { name, weight, is_allowed, run }
}

pub const STEPS: &[Step] = &[
    step("scope", 24, anywhere, Program::scope),
    step("join", 16, anywhere, Program::join),
    step("spawn", 16, may_spawn, Program::spawn),
    step("detach", 8, anywhere, Program::detach),
    step("parallel", 8, anywhere, Program::parallel),
    step("graph", 8, anywhere, Program::graph),
    step("hold", 24, anywhere, Program::hold),
    step("meet", 24, anywhere, Program::meet),
    step("messages", 16, anywhere, Program::pass_messages),
    step("fibers", 10, anywhere, Program::fibers),
    step("computation", 8, anywhere, Program::computation),
    step("generator", 10, anywhere, Program::generator),
    step("abandon", 4, may_upset, Program::abandon),
    step("timeout", 10, anywhere, Program::timeout),
    step("shield", 8, anywhere, Program::shield),
    step("bind", 6, anywhere, Program::bind),
    step("clean_up", 16, anywhere, Program::run_with_clean_up),
    step("catch", 5, may_upset, Program::catch),
    step("catch_panic", 5, may_upset, Program::catch_panic),
    step("isolate", 6, |program| program.world().stage.isolates, Program::isolate),
    step("shut_out", 1, |program| program.world().stage.isolates && may_use_threads(program), Program::shut_out),
    step("leave_isolate", 1, may_upset, Program::leave_isolate),
    step("cross", 6, may_use_threads, Program::cross),
    step("own_scheduler", 1, may_use_threads, Program::own_scheduler),
    step("unstarted", 1, |program| may_use_threads(program) && may_upset(program), Program::time_out_unstarted),
    step("while_running", 8, anywhere, Program::while_running),
    step("on_cancel", 3, anywhere, Program::on_cancel),
    step("with_stack", 3, anywhere, Program::with_stack),
    step("race", 3, anywhere, Program::race),
    step("deliver", 4, |program| may_upset(program) && !program.at.has_cancel_hook, Program::deliver),
    step("select_ready", 1, anywhere, Program::select_ready),
];

pub fn draw(rng: &mut Rng) -> &'static Step {
    let mut left = rng.below(STEPS.iter().map(|step| step.weight).sum());
    for step in STEPS {
        match left.checked_sub(step.weight) {
            Some(rest) => left = rest,
            None => return step,
        }
    }
    unreachable!("the number drawn is below the sum of the weights")
}

fn anywhere(_: &Program) -> bool {
    true
}

fn may_upset(program: &Program) -> bool {
    !program.world().is_calm
}

/// A spawned task is no child of the isolated region. It could start on a worker that then blocks on the lock.
fn may_spawn(program: &Program) -> bool {
    !program.at.holds_std_lock
}

/// No other thread may take part in a simulation, and an isolated region keeps to its own scheduler.
fn may_use_threads(program: &Program) -> bool {
    !program.world().stage.is_simulated() && !program.at.is_isolated
}
