//! The workloads, each with all of its Rust implementations.

mod channel;
mod curve;
mod effect;
mod fork_join;
mod gate;
mod graph;
mod loops;
mod mutex;
mod parked;
mod quiet;
mod real_work;
mod ring;
mod skynet;
mod spawn;
mod switch;

use crate::Workload;

pub fn all() -> impl Iterator<Item = &'static Workload> {
    FIXED_SIZE.iter().chain(curve::SHAPES)
}

const FIXED_SIZE: &[Workload] = &[
    switch::SWITCH,
    ring::PARK_AND_WAKE,
    spawn::OUTSIDE,
    spawn::INSIDE,
    spawn::ROUND_TRIP,
    fork_join::FORK_JOIN,
    ring::PING_PONG,
    ring::UNPLACED,
    skynet::SKYNET,
    parked::PARKED,
    mutex::MUTEX,
    channel::CHANNEL,
    quiet::WAKE,
    quiet::TRICKLE,
    quiet::IDLE,
    gate::GATE,
    channel::PIPELINE,
    graph::CHAIN,
    graph::FAN,
    graph::WAVEFRONT,
    real_work::MANDELBROT,
    real_work::QUICKSORT,
    real_work::QUEENS,
    loops::FOR_EACH,
    loops::MAP,
    loops::REDUCE,
    loops::OUTSIDE,
    loops::SHORT_100,
    loops::SHORT_10000,
    loops::NESTED,
    loops::RISING,
    loops::TAIL,
    loops::LAST,
    loops::SORT_RANDOM,
    loops::SORT_SORTED,
    loops::SORT_FEW,
    loops::SORT_NEARLY,
    loops::STABLE_RANDOM,
    loops::STABLE_NEARLY,
    loops::BRIDGE,
    loops::STREAM,
    effect::SUSPENDING,
    effect::IN_PLACE,
    effect::COUNTDOWN,
    effect::ITERATOR,
    effect::GENERATOR,
    effect::HANDLER_SIEVE,
];
