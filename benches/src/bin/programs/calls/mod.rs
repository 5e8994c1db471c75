//! What each family of public calls costs, from a task and from a plain thread, beside the peer that a user would pick.
//!
//! `CALLS=text` keeps only the rows whose names contain the text.

use std::pin::Pin;
use std::time::Duration;
use std::{env, thread};

use marline::Scheduler;

use crate::measure::{Setting, in_turns, median, tokio_builder};
use crate::table::{Figure, Table, Target};

/// Makes so many calls, checks each answer, and gives the time that they took.
type Calls = fn(u64) -> Duration;

#[derive(Clone, Copy)]
enum Peer {
    Plain(Calls),
    /// Spawned where marline's calls come from a task, and under `block_on` where they come from a thread.
    Tokio(fn(u64) -> Pin<Box<dyn Future<Output = Duration> + Send>>),
}

struct Row {
    name: &'static str,
    /// The most that a call may cost, as a multiple of the peer's.
    target: f64,
    marline: Calls,
    /// For a task and for a plain thread.
    peers: [(&'static str, Peer); 2],
}

const LEVEL: f64 = 1.5;
/// For calls in which a task must unwind, hold a stack or look up its own state.
const STACKFUL: f64 = 4.0;

/// About how long each sample lasts.
const SAMPLE: Duration = Duration::from_millis(5);

/// The time of `$n` rounds, each of which must come out true.
macro_rules! timed {
    ($n:ident, $i:pat => $is_right:expr) => {{
        let (start, mut round) = (std::time::Instant::now(), 0_u64);
        // A range would cost a debug build more than most of the calls do.
        while round < $n {
            let $i = std::hint::black_box(round);
            assert!($is_right);
            round += 1;
        }
        start.elapsed()
    }};
}

/// `[setup] round => check`, as [`Calls`]. A second check is made by a partner, at the same time.
macro_rules! calls {
    ([] $i:pat => $own:expr) => { |n| timed!(n, $i => $own) };
    ([$($setup:tt)*] $i:pat => $own:expr) => { |n| { $($setup)*; timed!(n, $i => $own) } };
    ([$($setup:tt)*] $i:pat => $own:expr, $partner:expr) => {
        |n| { $($setup)*; super::beside(|| timed!(n, $i => $own), || timed!(n, $i => $partner)) }
    };
}

/// As `calls!`, for a named peer.
macro_rules! plain {
    ($name:literal, $($calls:tt)*) => { ($name, super::Peer::Plain(calls!($($calls)*))) };
}

/// As `calls!`, for tokio. The checks may await.
macro_rules! tokio {
    ([] $($rest:tt)*) => { tokio!([let () = ()] $($rest)*) };
    ([$($setup:tt)*] $i:pat => $own:expr $(, $partner:expr)?) => {
        ("tokio", super::Peer::Tokio(|n| Box::pin(async move {
            $($setup)*;
            let partner = None::<tokio::task::JoinHandle<std::time::Duration>>
                $(.or(Some(tokio::spawn(async move { timed!(n, $i => $partner) }))))?;
            let own = timed!(n, $i => $own);
            match partner {
                Some(partner) => own.max(partner.await.unwrap()),
                None => own,
            }
        })))
    };
}

/// `name, target; marline; peer`, and then the peer for a plain thread if that is another.
macro_rules! row {
    ($name:expr, $target:ident; $marline:expr; $peer:expr) => { row!($name, $target; $marline; $peer; $peer) };
    ($name:expr, $target:ident; $marline:expr; $for_task:expr; $for_thread:expr) => {
        super::Row { name: $name, target: super::$target, marline: $marline, peers: [$for_task, $for_thread] }
    };
}

mod channels;
mod stacks;
mod sync;
mod tasks;

/// Gives a task another task for its partner, and a thread another thread.
fn beside(own: impl FnOnce() -> Duration, partner: impl FnOnce() -> Duration + Send) -> Duration {
    if marline::task::current().is_some() {
        marline::scope(|s| {
            let partner = s.spawn(partner);
            own().max(partner.join().unwrap())
        })
    } else {
        thread::scope(|s| {
            let partner = s.spawn(partner);
            own().max(partner.join().unwrap())
        })
    }
}

/// Warms `calls` up, and gives a way to sample its nanoseconds per round.
fn sampler(calls: impl Fn(u64) -> Duration) -> impl Fn() -> f64 {
    calls(1);
    let mut rounds = 1;
    // One run may have been preempted.
    while calls(rounds) < SAMPLE || calls(rounds) < SAMPLE {
        rounds *= 2;
    }
    move || calls(rounds).as_secs_f64() * 1e9 / rounds as f64
}

pub fn run(setting: Setting, table: &mut Table) {
    // A plain thread's calls go to the default scheduler, which is configured once for the process.
    let built = Scheduler::builder().workers(setting.workers).build_default();
    let scheduler = built.unwrap_or_else(|_| marline::scheduler::current());
    if scheduler.workers() != setting.workers {
        return eprintln!("`calls` needs a run of its own for {} workers", setting.workers);
    }
    let tokio = tokio_builder(setting.workers).build().unwrap();
    let filter = env::var("CALLS").unwrap_or_default();
    let rows = [sync::ROWS, channels::ROWS, tasks::ROWS, stacks::ROWS].into_iter().flatten();
    for row in rows.filter(|row| row.name.contains(&filter)) {
        for (is_task, (peer_name, peer)) in [true, false].into_iter().zip(row.peers) {
            let own = sampler(|n| if is_task { scheduler.run(|| (row.marline)(n)) } else { (row.marline)(n) });
            let peer = sampler(|n| match peer {
                Peer::Plain(calls) => calls(n),
                Peer::Tokio(calls) if is_task => tokio.block_on(tokio.spawn(calls(n))).unwrap(),
                Peer::Tokio(calls) => tokio.block_on(calls(n)),
            });
            let [own, peer] = in_turns(setting.repeats, [&own, &peer]).map(|runs| median(&runs, |&time| time));
            let meaning = &format!("{}, from a {}, ÷ {peer_name}", row.name, if is_task { "task" } else { "thread" });
            let (target, context) = (Target::AtMost(row.target), format!("{own:.1} ns against {peer:.1}"));
            table.figure(setting, Figure { meaning, value: own / peer, decimals: 2, target, context });
        }
    }
}
