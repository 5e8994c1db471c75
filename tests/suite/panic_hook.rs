//! The program's own panic hook: one that waits, and one that is set late. A hook belongs to the whole process, so each
//! test runs in children.

use std::panic;
use std::thread;
use std::time::Duration;

use marline::channel::bounded;
use marline::sync::Event;
use marline::task::{self, Builder, Place};
use marline::{Scheduler, scope, yield_now};

use crate::common::{message, with_scheduler};
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Setting {
    BeforeTheScheduler,
    /// After the scheduler has started, and calling the previous hook last.
    LateAndChained,
    LateAndAlone,
}

const SETTINGS: [Setting; 3] = [Setting::BeforeTheScheduler, Setting::LateAndChained, Setting::LateAndAlone];

impl Setting {
    /// Runs `test` outside a scheduler with one worker. `hook` is given the message of each panic.
    fn run(self, hook: impl Fn(&str) + Send + Sync + 'static, test: impl FnOnce(&Scheduler)) {
        let test_thread = this_thread();
        let mut set_hook = Some(move || {
            let previous = (self == Setting::LateAndChained).then(panic::take_hook);
            panic::set_hook(Box::new(move |info| {
                // A panic on the test's own thread is a failed assertion.
                if this_thread() == test_thread {
                    return eprintln!("{info}");
                }
                hook(info.payload_as_str().unwrap_or_default());
                previous.iter().for_each(|previous| previous(info));
            }));
        });
        set_hook.take_if(|_| self == Setting::BeforeTheScheduler).into_iter().for_each(|set| set());
        with_scheduler(1, |scheduler| {
            scheduler.spawn(|| task::timeout(Duration::ZERO, forever)).join().unwrap().unwrap_err();
            set_hook.into_iter().for_each(|set| set());
            test(&scheduler);
            assert_worker_is_sound(&scheduler);
        });
    }
}

/// Checks that std's count of panics is back at zero on the worker, and that a cancellation unwinds there.
fn assert_worker_is_sound(scheduler: &Scheduler) {
    assert!(!scheduler.spawn(thread::panicking).join().unwrap());
    // The sleep is a wait under test.
    assert!(scheduler.spawn(|| task::timeout(BRIEF / 10, || marline::sleep(AMPLE))).join().unwrap().is_err());
}

fn in_each_setting(test: impl Fn(Setting) + Sync) {
    in_children(&SETTINGS, test).iter().for_each(|exit| exit.assert_finished());
}

#[test]
fn a_hook_may_log_through_a_full_channel_while_more_tasks_are_about_to_panic() {
    in_each_setting(|setting| {
        let (log, lines) = bounded(1);
        setting.run(
            move |text| log.send(text.to_owned()).unwrap(),
            |scheduler| {
                let tasks = [0, 1, 2, 3, 4, 5].map(|n| scheduler.spawn(move || panic!("{n}")));
                let read_slowly = |_| {
                    // The sleep stands for a slow reader, which fills the channel.
                    thread::sleep(BRIEF / 2);
                    lines.recv().unwrap()
                };
                let mut logged = Vec::from_iter((0..tasks.len()).map(read_slowly));
                logged.sort();
                assert_eq!(logged, tasks.map(|task| message(task.join().unwrap_err().into_panic())));
            },
        );
    });
}

#[test]
fn a_hook_may_wait_for_a_neighbour_which_is_not_panicking() {
    static NEIGHBOUR_RAN: Event = Event::manual();
    in_each_setting(|setting| {
        setting.run(
            |_| NEIGHBOUR_RAN.wait(),
            |scheduler| {
                let failing = scheduler.spawn(|| {
                    marline::spawn(|| (!thread::panicking()).then(|| NEIGHBOUR_RAN.signal()));
                    panic!("failing")
                });
                NEIGHBOUR_RAN.wait();

                assert_eq!(message(failing.join().unwrap_err().into_panic()), "failing");
            },
        );
    });
}

#[test]
fn a_neighbour_is_cancelled_and_another_panics_while_a_hook_waits() {
    static MAY_END: Event = Event::manual();
    in_each_setting(|setting| {
        setting.run(
            |_| MAY_END.wait(),
            |scheduler| {
                // Only a cancellation ends this sleep.
                let sleeper = scheduler.spawn(|| marline::sleep(AMPLE));
                let failing = [(); 2].map(|()| scheduler.spawn(|| panic!("failing")));
                until_parked(scheduler, 3);
                sleeper.cancel();
                assert!(sleeper.join().unwrap_err().is_cancelled());
                MAY_END.signal();
                assert!(failing.into_iter().all(|task| task.join().unwrap_err().is_panic()));
            },
        );
    });
}

#[test]
fn a_destructor_may_cancel_and_join_a_neighbour_whenever_the_hook_was_set() {
    let unwindings: [fn(); 2] = [|| task::exit(), || panic!("failing")];
    // The sleep is a wait under test.
    let neighbours: [fn(); 2] = [yield_now, || marline::sleep(BRIEF)];
    in_each_setting(|setting| {
        setting.run(
            |_| (),
            |scheduler| {
                for (unwind, wait) in unwindings.into_iter().flat_map(|it| neighbours.map(|wait| (it, wait))) {
                    let (sender, outcome) = bounded(1);
                    scheduler.spawn(move || stop_neighbour_during(unwind, wait, |it| sender.send(it).unwrap()));
                    assert_eq!(outcome.recv_timeout(AMPLE), Ok(true));
                }
            },
        );
    });
}

/// Starts a neighbour that repeats `wait`. A destructor cancels and joins it, and reports whether it was cancelled.
fn stop_neighbour_during(unwind: fn(), wait: fn(), report: impl FnOnce(bool)) {
    let started = Event::manual();
    let repeat = || {
        started.signal();
        loop {
            wait();
        }
    };
    scope(|s| {
        let neighbour = Builder::new().place(Place::Here).spawn_scoped(s, repeat);
        started.wait();
        let _stop = OnDrop::new(|| {
            neighbour.cancel();
            report(neighbour.join().is_err_and(|error| error.is_cancelled()));
        });
        unwind();
    });
}
