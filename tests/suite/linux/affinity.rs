//! Affinity, as the kernel reports it.

use std::{fs, thread};

use marline::scheduler::{Affinity, Scheduler};
use marline::task::{Builder, Place};

use crate::common::{in_child, watchdog};

fn own_cores() -> Vec<usize> {
    let status = fs::read_to_string("/proc/thread-self/status").unwrap();
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        first.parse().unwrap()..=last.parse().unwrap()
    };
    list.trim().split(',').flat_map(range).collect()
}

fn on_worker(scheduler: &Scheduler, index: usize, f: fn() -> Vec<usize>) -> Vec<usize> {
    Builder::new().place(Place::Worker(index)).spawn_on(scheduler, f).join().unwrap()
}

#[test]
fn one_each_goes_round_the_usable_cores_and_leaves_blocking_threads_free() {
    watchdog(|| {
        let cores = own_cores();
        let wanted = [usize::MAX].into_iter().chain(cores.clone());
        let scheduler = Scheduler::builder().workers(3).affinity(Affinity::one_each(wanted)).build().unwrap();
        for index in 0..3 {
            assert_eq!(on_worker(&scheduler, index, own_cores), [cores[index % cores.len()]]);
        }
        assert_eq!(on_worker(&scheduler, 0, || marline::blocking(own_cores)), cores);
        assert_eq!(own_cores(), cores);
    });
}

#[test]
fn any_of_gives_every_worker_the_whole_set() {
    watchdog(|| {
        let last = *own_cores().last().unwrap();
        let scheduler = Scheduler::builder().workers(2).affinity(Affinity::any_of([last])).build().unwrap();
        (0..2).for_each(|index| assert_eq!(on_worker(&scheduler, index, own_cores), [last]));
    });
}

#[test]
fn no_usable_core_is_an_error() {
    for affinity in [Affinity::any_of([]), Affinity::one_each([100_000])] {
        let error = Scheduler::builder().affinity(affinity).build().unwrap_err();
        assert!(error.to_string().contains("no usable core"), "{error}");
    }
}

#[test]
fn a_first_use_from_a_pinned_thread_does_not_confine_the_default_scheduler() {
    in_child(|| {
        let (cores, workers) = (own_cores(), Scheduler::builder().build().unwrap().workers());
        let affinity = Affinity::any_of([cores[0]]);
        let pinned = Scheduler::builder().workers(1).affinity(affinity).build().unwrap();
        // A thread inherits its parent's cores, but not its scheduler.
        let first_use = || [own_cores(), marline::spawn(own_cores).join().unwrap()];
        let [caller, worker] = pinned.run(|| thread::spawn(first_use).join().unwrap());
        assert_eq!((caller, &worker), (vec![cores[0]], &cores));
        assert_eq!(marline::spawn(|| marline::blocking(own_cores)).join().unwrap(), cores);
        let dedicated = || Builder::new().place(Place::Dedicated).spawn(own_cores).join().unwrap();
        assert_eq!(pinned.run(|| thread::spawn(dedicated).join().unwrap()), cores);
        assert_eq!(marline::scheduler::current().workers(), workers);
    })
    .assert_finished();
}
