//! Deep trees: each construct nested in itself. An operation is one level.

use std::panic::{self, AssertUnwindSafe};
use std::sync::OnceLock;
use std::thread;
use std::time::Duration;

use marline::effect::{self, Effect, Step, provide};
use marline::sync::Event;
use marline::{Dag, Scheduler, fiber, parallel, task};

use crate::measure::{Case, HOUR, Stopwatch, forever, throw};

const DEPTH: usize = 500;
/// Room for 10N levels that share one stack.
const STACK_SIZE: usize = 16 << 20;

marline::task_var! { static LEVEL: (); }

struct Unused;

impl Effect for Unused {
    type Reply = ();
}

type Below<'a> = &'a (dyn Fn() + Sync);
/// Makes one level, and calls the rest of the tree inside it.
type Level = fn(Below);

/// Levels that start tasks. They are measured in every [`Setting`].
const TASK_LEVELS: &[(&str, Level)] = &[
    ("joined children", joined_child),
    ("children that are not joined", |below| marline::scope(|s| _ = s.spawn(below))),
    ("children whose parents are parked", |below| {
        let started = Event::manual();
        marline::scope(|s| {
            s.spawn(|| {
                started.signal();
                below();
            });
            started.wait();
        })
    }),
    ("scope bodies", |below| {
        marline::scope(|s| {
            s.spawn(|| ());
            below();
        })
    }),
    ("first sides of joins", |below| _ = marline::join(below, || ())),
    ("second sides of joins", |below| _ = marline::join(|| (), below)),
    ("children, a timeout firing at each", |below| {
        _ = task::timeout(Duration::ZERO, forever);
        joined_child(below);
        _ = task::timeout(Duration::ZERO, forever);
    }),
    ("children, a generator dropped at each", |below| {
        effect::scope(|s| s.generate(|out| marline::scope(|_| out.emit(()))).next());
        joined_child(below);
    }),
];

const OTHER_LEVELS: &[(&str, Level)] = &[
    ("timeouts", |below| task::timeout(HOUR, below).unwrap()),
    ("loops", |below| {
        parallel::for_each(0..2, |item| {
            if item == 1 {
                below()
            }
        })
    }),
    ("graphs", |below| {
        let mut graph = Dag::<()>::builder();
        graph.node("level", |_| below());
        graph.build().unwrap().run(&()).unwrap_or_else(|_| throw());
    }),
    ("variables around scopes", |below| LEVEL.bind((), || joined_child(below))),
    ("providers around scopes", |below| provide(|Unused| (), || marline::scope(|_| below()))),
    ("fiber scopes", |below| fiber::scope(|s| s.spawn(below).switch_to())),
    ("computations", in_computation),
    ("computations with scopes open", |below| in_computation(&|| marline::scope(|_| below()))),
    ("computations with children", |below| in_computation(&|| joined_child(below))),
];

/// Levels that a cancellation from another task would not get through.
const SEALED_LEVELS: &[(&str, Level)] = &[
    ("shields around scopes", |below| task::shield(|| joined_child(below))),
    ("isolate around scopes", |below| task::isolate(|| marline::scope(|_| below()))),
];

#[derive(Clone, Copy)]
enum Ending {
    /// The deepest level waits once and returns. Only here is the way down measured too.
    Built,
    Cancelled,
    Panicked,
}

#[derive(Clone, Copy)]
enum Setting {
    Task,
    Handler,
    MainTask,
}

pub fn cases() -> Vec<Case> {
    let endings = [("built", Ending::Built), ("panicked", Ending::Panicked), ("cancelled", Ending::Cancelled)];
    let settings =
        [("", Setting::Task), (" under a handler", Setting::Handler), (" in a main task", Setting::MainTask)];
    let groups = [
        (TASK_LEVELS, &endings[..], &settings[..]),
        (OTHER_LEVELS, &endings[..], &settings[..1]),
        (SEALED_LEVELS, &endings[..2], &settings[..1]),
    ];
    let mut cases = Vec::new();
    for (levels, endings, settings) in groups {
        for &(level_name, level) in levels {
            for &(ending_name, ending) in endings {
                for &(setting_name, setting) in settings {
                    let name = format!("depth: {level_name}, {ending_name}{setting_name}");
                    cases.push(Case::new(name, DEPTH, move |depth| setting.run(move || ending.run(level, depth))));
                }
            }
        }
    }
    cases
}

impl Setting {
    fn run(self, tree: impl FnOnce() -> Duration + Send + 'static) -> Duration {
        let scheduler = |workers| Scheduler::builder().workers(workers).stack_size(STACK_SIZE).build().unwrap();
        match self {
            Setting::Task => scheduler(1).spawn(tree).join().unwrap(),
            Setting::Handler => scheduler(1).spawn(|| step_to_end(STACK_SIZE, tree)).join().unwrap(),
            Setting::MainTask => {
                let main = thread::Builder::new().stack_size(STACK_SIZE).spawn(move || scheduler(0).enter(tree));
                main.unwrap().join().unwrap()
            }
        }
    }
}

impl Ending {
    fn run(self, level: Level, depth: usize) -> Duration {
        let stopwatch = OnceLock::new();
        let start = || _ = stopwatch.set(Stopwatch::start());
        let tree = |leaf: Below| nest(level, depth, leaf);
        match self {
            Ending::Built => {
                start();
                tree(&|| marline::sleep(Duration::from_micros(1)));
            }
            Ending::Panicked => {
                let leaf = || {
                    marline::sleep(Duration::from_micros(1));
                    start();
                    throw();
                };
                panic::catch_unwind(AssertUnwindSafe(|| tree(&leaf))).unwrap_err();
            }
            Ending::Cancelled => {
                // A sibling that panics cancels the scope's own closure. So the root of the tree stays on this stack,
                // and in this setting, where the root of a cancelled task would not.
                let reached = Event::manual();
                let canceller = || {
                    reached.wait();
                    start();
                    throw();
                };
                let leaf = || {
                    reached.signal();
                    forever();
                };
                let race = || {
                    marline::scope(|s| {
                        s.spawn(canceller);
                        tree(&leaf);
                    })
                };
                panic::catch_unwind(AssertUnwindSafe(race)).unwrap_err();
            }
        }
        stopwatch.get().expect("the deepest level was reached").elapsed()
    }
}

fn nest(level: Level, depth: usize, leaf: Below) {
    if depth == 0 { leaf() } else { level(&|| nest(level, depth - 1, leaf)) }
}

fn joined_child(below: Below) {
    marline::scope(|s| match s.spawn(below).join() {
        Err(error) if error.is_panic() => panic::resume_unwind(error.into_panic()),
        _ => {}
    })
}

fn in_computation(below: Below) {
    step_to_end(64 << 10, below);
}

fn step_to_end<T>(stack_size: usize, body: impl FnOnce() -> T) -> T {
    effect::scope(|s| match s.start(body).stack_size(stack_size).step::<Unused>() {
        Step::Done(result) => result,
        Step::Performed(..) => unreachable!("nothing performs"),
    })
}
