//! Workers with nothing to do cost nothing.

use std::collections::BTreeMap;
use std::time::Duration;
use std::{fs, thread};

use marline::Scheduler;
use marline::sync::Event;

use super::field;
use crate::common::{in_child, with_pool};
use crate::support::*;

#[derive(Debug, PartialEq)]
struct Activity {
    sleeps: usize,
    cpu_ticks: usize,
}

/// What every thread but the caller has done so far, by thread id.
fn activity() -> BTreeMap<i32, Activity> {
    let read = |id: i32| {
        let status = fs::read_to_string(format!("/proc/self/task/{id}/status")).ok()?;
        let stat = fs::read_to_string(format!("/proc/self/task/{id}/stat")).ok()?;
        let user_and_system = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        let cpu_ticks = user_and_system.map(|ticks| ticks.parse::<usize>().unwrap()).sum();
        Some((id, Activity { sleeps: field(&status, "voluntary_ctxt_switches"), cpu_ticks }))
    };
    // SAFETY: `gettid` has no preconditions.
    let caller = unsafe { libc::gettid() };
    let ids = fs::read_dir("/proc/self/task").unwrap().map(|entry| entry.unwrap().file_name());
    ids.map(|id| id.to_str().unwrap().parse().unwrap()).filter(|&id| id != caller).filter_map(read).collect()
}

/// Waits for `period` to pass in which no other thread wakes or computes.
#[track_caller]
fn assert_falls_silent_for(period: Duration) {
    let (mut last, mut silent) = (activity(), 0);
    assert!(last.len() >= 8, "the workers are among the threads");
    for _ in 0..120 {
        // The sleep only paces the loop.
        thread::sleep(period / 12);
        let now = activity();
        silent = if now == last { silent + 1 } else { 0 };
        if silent == 12 {
            return;
        }
        last = now;
    }
    panic!("the threads never fell silent: {last:#?}");
}

#[test]
fn idle_workers_use_no_cpu_and_never_wake() {
    in_child(|| {
        static GATE: Event = Event::manual();
        let scheduler = Scheduler::builder().workers(8).build().unwrap();
        // The sleep is a wait under test.
        scheduler.enter(|| marline::scope(|s| (0..200).for_each(|_| _ = s.spawn(|| marline::sleep(BRIEF)))));
        // Parked tasks and distant timers are no reason to wake either.
        for _ in 0..20 {
            scheduler.spawn(|| GATE.wait());
            scheduler.spawn(|| GATE.wait_timeout(Duration::from_secs(3600)));
        }
        let _open = OnDrop::new(|| GATE.signal());
        assert_falls_silent_for(Duration::from_millis(1200));
    })
    .assert_finished();
}

#[test]
fn a_ping_pong_pair_on_a_large_pool_lets_the_other_workers_sleep() {
    const ROUNDS: usize = 5000;
    in_child(|| {
        with_pool(16, |_| {
            assert_falls_silent_for(BRIEF * 12);
            let (before, ping, pong) = (activity(), Event::auto(), Event::auto());
            marline::scope(|s| {
                s.spawn(|| {
                    for _ in 0..ROUNDS {
                        ping.signal();
                        pong.wait();
                    }
                });
                s.spawn(|| {
                    for _ in 0..ROUNDS {
                        ping.wait();
                        pong.signal();
                    }
                });
            });
            let since = |(id, now): (i32, Activity)| Some(now.sleeps - before.get(&id)?.sleeps);
            let mut sleeps: Vec<_> = activity().into_iter().filter_map(since).collect();
            sleeps.sort();
            let bystanders: usize = sleeps.iter().rev().skip(2).sum();
            assert!(bystanders < ROUNDS / 50, "wake-ups by thread: {sleeps:?}");
        });
    })
    .assert_finished();
}

#[test]
fn any_number_of_looks_at_a_task_that_cannot_start_have_one_thread_stand_by() {
    let output = in_child(|| {
        let simulation = Scheduler::builder().simulate(1).build().unwrap();
        let (entered, is_over) = (Flag::default(), Flag::default());
        thread::scope(|threads| {
            let _stop = OnDrop::new(|| is_over.set());
            threads.spawn(|| simulation.enter(|| (entered.set(), hold_thread_until(|| is_over.is_set()))));
            hold_thread_until(|| entered.is_set());
            let task = [simulation.spawn(|| ()).task()];
            let threads_after_look = |_| (marline::task::wait_all(&task, Duration::ZERO), activity().len());
            let counts: Vec<_> = (0..20).map(threads_after_look).collect();
            assert_eq!(counts[0], counts[19]);
        });
    });
    output.assert_finished();
}
