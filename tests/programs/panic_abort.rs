//! Cancellation where nothing can unwind. `scripts/checks/panic-abort` builds this with `panic = "abort"`, which
//! cargo ignores for tests, and runs each case as `panic_abort CASE WORKERS`.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use marline::Scheduler;
use marline::effect::{self, Continuation, Effect, Step};
use marline::sync::{Event, WaitGroup};
use marline::task::{self, Builder, Place};

const _: () = assert!(cfg!(panic = "abort"), "this program is about the abort strategy");
const BRIEF: Duration = Duration::from_millis(10);

fn unstarted_tasks_are_skipped() {
    static RAN: AtomicBool = AtomicBool::new(false);
    // On this thread it cannot start before this task waits.
    let child = Builder::new().place(Place::Here).spawn(|| RAN.store(true, SeqCst));
    child.cancel();
    assert!(child.join().unwrap_err().is_cancelled());
    marline::scope(|s| {
        s.cancel();
        assert!(s.spawn(|| RAN.store(true, SeqCst)).join().unwrap_err().is_cancelled());
    });
    assert!(!RAN.load(SeqCst));
}

fn waits_go_on_and_is_cancelled_turns_true() {
    let events = Arc::new([Event::manual(), Event::manual()]);
    let ([started, gate], shared) = (&*events, Arc::clone(&events));
    let child = marline::spawn(move || {
        let [started, gate] = &*shared;
        started.signal();
        gate.wait();
        task::checkpoint();
        marline::yield_now();
        (task::is_cancelled(), marline::join(|| 1, || 2))
    });
    started.wait();
    child.cancel();
    // This only gives a fault the time to show.
    marline::sleep(BRIEF);
    assert!(!child.is_finished());
    gate.signal();
    assert_eq!(child.join().unwrap(), (true, (1, 2)));
}

fn poll_for_cancellation() {
    while !task::is_cancelled() {
        marline::yield_now();
    }
}

fn a_timeout_fails_only_code_that_asked() {
    assert!(task::timeout(BRIEF, poll_for_cancellation).is_err());
    let start = Instant::now();
    // The sleep is a wait under test.
    assert!(task::timeout(BRIEF / 10, || marline::sleep(BRIEF)).is_ok() && start.elapsed() >= BRIEF);
}

fn cancel_all_waits_for_tasks_that_poll() {
    static STARTED: WaitGroup = WaitGroup::new(4);
    let poll = || {
        STARTED.done();
        poll_for_cancellation();
    };
    let tasks = [poll; 4].map(marline::spawn);
    STARTED.wait();
    marline::scheduler::current().cancel_all();
    assert!(tasks.iter().all(|task| task.is_finished()));
}

struct Ask;

impl Effect for Ask {
    type Reply = u8;
}

fn with_continuation(f: impl FnOnce(Continuation<'_, u8, u8>)) {
    effect::scope(|s| {
        drop(s.start(|| unreachable!("an unstarted computation is only dropped")));
        let Step::Performed(Ask, rest) = s.start(|| effect::perform(Ask)).step() else { panic!("it must ask") };
        f(rest)
    })
}

fn main() {
    let arguments: Vec<_> = std::env::args().collect();
    let [_, case, workers] = &arguments[..] else { panic!("usage: panic_abort CASE WORKERS") };
    let scheduler = Scheduler::builder().workers(workers.parse().expect("WORKERS is a number")).build().unwrap();
    scheduler.enter(|| match case.as_str() {
        "skip" => unstarted_tasks_are_skipped(),
        "wait" => waits_go_on_and_is_cancelled_turns_true(),
        "timeout" => a_timeout_fails_only_code_that_asked(),
        "cancel-all" => cancel_all_waits_for_tasks_that_poll(),
        "exit" => _ = marline::spawn(|| task::exit()).join(),
        "panic" => _ = marline::spawn(|| panic!("a task's own words")).join(),
        "reply" => with_continuation(|rest| assert!(matches!(rest.reply(7).step::<Ask>(), Step::Done(7)))),
        "drop-continuation" => with_continuation(|rest| drop(rest)),
        "forget-continuation" => with_continuation(|rest| std::mem::forget(rest)),
        "throw" => with_continuation(|rest| drop(rest.throw(Box::new(())).step::<Ask>())),
        _ => panic!("there is no case {case:?}"),
    });
    drop(scheduler);
    println!("{case} ran to its end");
}
