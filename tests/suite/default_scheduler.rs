//! `build_default`. A process has one default scheduler, so each test runs in a child.

use std::io::ErrorKind;
use std::thread;

use marline::task::Priority;
use marline::{Scheduler, scheduler, spawn};

use crate::common::in_child;
use crate::support::*;

#[test]
fn free_functions_use_it_on_every_thread_even_after_its_handle_has_gone() {
    in_child(|| {
        let builder = Scheduler::builder().workers(3).background_workers(1).thread_name("chosen");
        assert_eq!(builder.cancel_on_drop(true).build_default().unwrap().workers(), 3);
        let names = || [spawn(thread_name).join().unwrap(), in_task(thread_name).unwrap()];
        for name in names().into_iter().chain(thread::spawn(names).join().unwrap()) {
            assert!(name.starts_with("chosen-"), "{name}");
        }
        assert_eq!(with_priority(Priority::Low).spawn(thread_name).join().unwrap(), "chosen-background-0");
        assert_eq!(at(marline::task::Place::Dedicated).spawn(thread_name).join().unwrap(), "chosen-dedicated");
        assert_eq!(scheduler::current().workers(), 3);
    })
    .assert_finished();
}

#[test]
fn it_is_refused_once_the_default_has_been_used() {
    in_child(|| {
        spawn(|| ()).join().unwrap();
        assert_eq!(Scheduler::builder().build_default().unwrap_err().kind(), ErrorKind::AlreadyExists);
    })
    .assert_finished();
}

#[test]
fn neither_a_failure_nor_other_use_of_the_library_takes_its_place() {
    in_child(|| {
        let builder = || Scheduler::builder().workers(1);
        for bad in [builder().workers(0), builder().simulate(1), builder().on_thread_start(|_| throw("planned"))] {
            assert_ne!(bad.build_default().unwrap_err().kind(), ErrorKind::AlreadyExists);
        }
        assert!(marline::task::timeout(BRIEF / 10, forever).is_err());
        builder().build().unwrap().run(|| marline::join(|| (), || ()));
        builder().workers(2).build_default().unwrap();
        assert_eq!(scheduler::current().workers(), 2);
    })
    .assert_finished();
}

#[test]
fn of_several_threads_that_race_one_wins() {
    in_child(|| {
        let race = |workers| thread::spawn(move || Scheduler::builder().workers(workers).build_default());
        let results = [1, 2, 3, 4].map(race).map(|thread| thread.join().unwrap());
        let winners = Vec::from_iter(results.iter().flatten().map(|handle| handle.workers()));
        assert_eq!(winners, [scheduler::current().workers()]);
    })
    .assert_finished();
}
