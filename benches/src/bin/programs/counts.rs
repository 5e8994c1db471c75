//! How often the workers disturb each other and the kernel, as their number grows.
//!
//! Such counts show what will not scale even on a machine that has too few cores to show it in time. A round is one run
//! of a [`Shape`], and a task is one of its jobs: an item, a leaf, a message with its reply, or a spawn. A steal is a
//! job that was taken from another worker, since `Metrics` does not count the attempts that found nothing.

use std::time::Duration;

use marline_benches::pools;

use crate::job::{Job, Mode, Receipt};
use crate::measure::{Setting, in_turns, median};
use crate::shapes::{self, AsyncRound, Peer, Round, Shape};
use crate::syscalls::{self, Calls};
use crate::table::{Table, Target};

/// Each `membarrier` interrupts every core that the process is running on, so their number must not grow with the pool.
const FENCES_PER_LOOP: Target = Target::AtMost(6.0);

pub fn parallel_loop(setting: Setting, table: &mut Table) {
    // Without the call there is nothing to count, and zero would pass for good news.
    let target = if syscalls::has_membarrier() { FENCES_PER_LOOP } else { Target::None };
    compare(setting, table, Load::coarse(setting), shapes::LOOP, target);
}

pub fn tree(setting: Setting, table: &mut Table) {
    compare(setting, table, Load::finest(setting), shapes::TREE, Target::None);
}

pub fn ping_pong(setting: Setting, table: &mut Table) {
    compare(setting, table, Load::finest(setting), shapes::PING_PONG, Target::None);
}

pub fn detached(setting: Setting, table: &mut Table) {
    compare(setting, table, Load::finest(setting), shapes::DETACHED, Target::None);
}

#[derive(Clone, Copy)]
struct Load {
    job: Job,
    rounds: usize,
    tasks_per_round: usize,
}

impl Load {
    /// A few long tasks for each worker make the pool wake up and run dry in every round.
    fn coarse(setting: Setting) -> Load {
        // Computing workers may far outnumber the cores, so they get fewer rounds to keep the run short.
        let rounds = if setting.mode == Mode::Computing { (400 / setting.workers).clamp(10, 100) } else { 100 };
        let job = Job::new(setting.mode, Duration::from_micros(200));
        Load { job, rounds: setting.shorten(rounds), tasks_per_round: 4 * setting.workers }
    }

    /// The shortest tasks that the mode allows. A thread cannot sleep for as little as a microsecond.
    fn finest(setting: Setting) -> Load {
        if setting.mode == Mode::Simulation {
            return Load::coarse(setting);
        }
        let job = Job::new(Mode::Computing, Duration::from_micros(1));
        Load { job, rounds: setting.shorten(24), tasks_per_round: 4096 }
    }

    fn run(self, round: Round) -> Vec<Receipt> {
        (0..self.rounds).map(|_| round(self.job, 0..self.tasks_per_round)).collect()
    }

    async fn run_async(self, round: AsyncRound) -> Vec<Receipt> {
        let mut receipts = Vec::new();
        for _ in 0..self.rounds {
            receipts.push(round(self.job, 0..self.tasks_per_round).await);
        }
        receipts
    }

    /// One round that is not counted pays for starting the threads.
    fn warm_up(self) -> Load {
        Load { rounds: 1, ..self }
    }

    /// Counts the calls made during `run`, and checks its answers.
    fn count(self, run: impl FnOnce(Load) -> Vec<Receipt>) -> Calls {
        let (rounds, calls) = syscalls::count(|| run(self));
        rounds.into_iter().for_each(|receipt| self.job.check(0..self.tasks_per_round, receipt));
        calls
    }
}

struct Counts {
    calls: Calls,
    /// Only marline's are read.
    steals: Option<u64>,
}

fn compare(setting: Setting, table: &mut Table, load: Load, shape: Shape, target: Target) {
    assert!(syscalls::are_counted(), "system calls cannot be counted on this platform");
    let workers = setting.workers;
    let (peer_name, peer): (_, &dyn Fn() -> Calls) = match shape.peer {
        Peer::Rayon(round) => ("rayon", &move || with_rayon(workers, load, round)),
        Peer::Tokio(round) => ("tokio", &move || with_tokio(workers, load, round)),
    };
    let own = || with_marline(workers, load, shape.marline);
    let [own, peer] = in_turns(setting.repeats, [&own, &|| Counts { calls: peer(), steals: None }]);

    let tasks = (load.rounds * load.tasks_per_round) as f64;
    let per_task = |runs, count: fn(&Counts) -> u64| format!("{:.4}", median(runs, |it| count(it) as f64) / tasks);
    let fences = median(&own, |it| it.calls.membarrier as f64) / load.rounds as f64;
    let [target, verdict] = table.judge(fences, target);
    let cells = [
        ("Tasks a round", load.tasks_per_round.to_string()),
        ("Steals a task", per_task(&own, |it| it.steals.expect("marline counts its steals"))),
        ("futex a task", per_task(&own, |it| it.calls.futex)),
        ("The peer's", format!("{peer_name} {}", per_task(&peer, |it| it.calls.futex))),
        ("membarrier a task", per_task(&own, |it| it.calls.membarrier)),
        ("membarrier a round", format!("{fences:.1}")),
        ("Target", target),
        ("Verdict", verdict),
    ];
    table.row(setting, &cells);
}

fn with_marline(workers: usize, load: Load, round: Round) -> Counts {
    let scheduler = pools::marline(workers);
    let run = |load: Load| pools::in_task(&scheduler, move || load.run(round));
    run(load.warm_up());
    let steals_before = scheduler.metrics().steals;
    let calls = load.count(run);
    Counts { calls, steals: Some(scheduler.metrics().steals - steals_before) }
}

fn with_rayon(workers: usize, load: Load, round: Round) -> Calls {
    let count = |pool: &rayon::ThreadPool| {
        let run = |load: Load| pool.install(|| load.run(round));
        run(load.warm_up());
        load.count(run)
    };
    // Only a scoped pool joins its threads, whose last calls would otherwise be counted in the next run.
    let builder = rayon::ThreadPoolBuilder::new().num_threads(workers);
    builder.build_scoped(|thread| thread.run(), count).expect("cannot start rayon")
}

fn with_tokio(workers: usize, load: Load, round: AsyncRound) -> Calls {
    let runtime = pools::tokio(workers);
    let run = |load: Load| runtime.block_on(runtime.spawn(load.run_async(round))).unwrap();
    run(load.warm_up());
    load.count(run)
}
