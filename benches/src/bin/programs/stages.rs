//! A pipeline of four stages with bounded channels between them, which are started last stage first.
//!
//! A stage waits for its input as soon as it starts, so a scheduler has to place it before it can know its weight. The
//! peer gives each stage a thread, and all contenders are kept on as many cores as marline has workers.

use std::convert::Infallible;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use marline::task::{Builder, Place};
use marline_benches::pools;

use crate::job::{Job, Mode, input};
use crate::measure::{Setting, in_turns, median, millis, on_cores};
use crate::table::{Figure, Table, Target};

const ITEMS: usize = 1000;
const CAPACITY: usize = 16;

const EQUAL: Duration = Duration::from_micros(100);
const HEAVY: Duration = Duration::from_micros(180);
const LIGHT: Duration = Duration::from_micros(10);
/// These are all the ways to arrange two heavy stages and two light ones.
const ORDERS: [&str; 6] = ["HHLL", "HLHL", "HLLH", "LHHL", "LHLH", "LLHH"];

/// A good placement can come by luck, so the target for equal stages is on the slowest of this many runs per repeat.
const TRIES: usize = 3;

type Stages = [Job; 4];

pub fn equal(setting: Setting, table: &mut Table) {
    let (workers, stages) = (setting.workers, [Job::new(Mode::Computing, EQUAL); 4]);
    let alone = || with_marline(1, stages, Place::Any);
    let plain = || with_marline(workers, stages, Place::Any);
    let runs = in_turns(TRIES * setting.repeats, [&alone, &plain, &|| with_threads(workers, stages)]);
    let slowest = runs[1].iter().map(millis).fold(0.0, f64::max);
    let [alone, plain, threads] = runs.map(|runs| median(&runs, millis));
    let figure = Figure {
        meaning: "slowest run over the time at 1 worker",
        value: slowest / alone,
        decimals: 2,
        target: if workers == 2 { Target::AtMost(0.55) } else { Target::None },
        context: format!("median {:.2}; {alone:.0} ms at 1 worker", plain / alone),
    };
    table.figure(setting, figure);
    table.figure(setting, over_threads("time over threads'", plain, threads, Target::None));
}

pub fn uneven(setting: Setting, table: &mut Table) {
    let workers = setting.workers;
    for order in ORDERS {
        let length = |stage: usize| if order.as_bytes()[stage] == b'H' { HEAVY } else { LIGHT };
        let stages: Stages = std::array::from_fn(|stage| Job::new(Mode::Computing, length(stage)));
        let plain = || with_marline(workers, stages, Place::Any);
        let dedicated = || with_marline(workers, stages, Place::Dedicated);
        let stream = || as_stream(workers, stages);
        let runs = in_turns(setting.repeats, [&plain, &dedicated, &stream, &|| with_threads(workers, stages)]);
        let [plain, dedicated, stream, threads] = runs.map(|runs| median(&runs, millis));
        let variants = [
            ("plain", plain, Target::None),
            ("dedicated", dedicated, Target::AtMost(1.1)),
            ("stream", stream, Target::AtMost(1.1)),
        ];
        for (variant, own, target) in variants {
            let meaning = format!("{order}, {variant}: time over threads'");
            table.figure(setting, over_threads(&meaning, own, threads, target));
        }
    }
}

fn over_threads(meaning: &str, own: f64, threads: f64, target: Target) -> Figure<'_> {
    Figure {
        meaning,
        value: own / threads,
        decimals: 2,
        target,
        context: format!("{own:.0} ms; threads {threads:.0} ms"),
    }
}

fn with_marline(workers: usize, stages: Stages, place: Place) -> Duration {
    let [first, second, third, last] = stages;
    let pipeline = || {
        let [(to_second, from_first), (to_third, from_second), (to_last, from_third)] =
            [(); 3].map(|()| marline::channel::bounded(CAPACITY));
        let builder = || Builder::new().place(place);
        marline::scope(|s| {
            let answer = builder().spawn_scoped(s, move || sink(last, from_third));
            builder().spawn_scoped(s, move || relay(third, from_second, |item| to_last.send(item).unwrap()));
            builder().spawn_scoped(s, move || relay(second, from_first, |item| to_third.send(item).unwrap()));
            builder().spawn_scoped(s, move || relay(first, source(), |item| to_second.send(item).unwrap()));
            answer.join().unwrap()
        })
    };
    on_cores(workers, || pools::marline(workers).enter(|| time_and_check(stages, pipeline)))
}

/// Each item goes through all the stages in one task, so their weights no longer matter.
fn as_stream(workers: usize, stages: Stages) -> Duration {
    let pipeline = || {
        let mut sum = 0;
        let all_stages = |item| stages.iter().fold(item, |item, stage| stage.transform(item));
        let sink = |result: u64| {
            sum ^= result;
            Ok::<(), Infallible>(())
        };
        let Ok(()) = marline::parallel::stream(source(), CAPACITY, all_stages, sink);
        sum
    };
    on_cores(workers, || pools::marline(workers).enter(|| time_and_check(stages, pipeline)))
}

fn with_threads(cores: usize, stages: Stages) -> Duration {
    let [first, second, third, last] = stages;
    let pipeline = || {
        let [(to_second, from_first), (to_third, from_second), (to_last, from_third)] =
            [(); 3].map(|()| mpsc::sync_channel(CAPACITY));
        thread::scope(|s| {
            let answer = s.spawn(move || sink(last, from_third));
            s.spawn(move || relay(third, from_second, |item| to_last.send(item).unwrap()));
            s.spawn(move || relay(second, from_first, |item| to_third.send(item).unwrap()));
            s.spawn(move || relay(first, source(), |item| to_second.send(item).unwrap()));
            answer.join().unwrap()
        })
    };
    on_cores(cores, || time_and_check(stages, pipeline))
}

fn time_and_check(stages: Stages, pipeline: impl FnOnce() -> u64) -> Duration {
    let start = Instant::now();
    let answer = pipeline();
    let time = start.elapsed();
    let inputs = source().fold(0, |sum, item| sum ^ item);
    assert_eq!(answer, stages.iter().fold(inputs, |sum, stage| stage.transform(sum)), "the answer is wrong");
    time
}

fn source() -> impl Iterator<Item = u64> {
    (0..ITEMS).map(input)
}

fn relay(job: Job, items: impl IntoIterator<Item = u64>, send: impl FnMut(u64)) {
    items.into_iter().map(|item| job.transform(item)).for_each(send);
}

fn sink(job: Job, items: impl IntoIterator<Item = u64>) -> u64 {
    items.into_iter().fold(0, |sum, item| sum ^ job.transform(item))
}
