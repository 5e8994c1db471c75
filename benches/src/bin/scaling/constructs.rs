//! Wide constructs: many children, handles, cases, fibers or nodes. An operation is one of those.

use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;

use marline::channel::{Select, bounded, unbounded};
use marline::dag::{self, Dag, Node};
use marline::effect::{self, Effect, Next, Step, perform};
use marline::prelude::*;
use marline::sync::{Event, Monitor, Mutex, Pool, TicketQueue, WaitGroup};
use marline::task::{self, Builder, Place, Priority, Task};
use marline::{Scheduler, fiber, parallel, yield_now};

use crate::measure::{Case, HOUR, Order, Stopwatch, forever, one_worker, throw, time};

/// N where each operation has a stack.
const STACKS: usize = 1000;
/// N where none has.
const ITEMS: usize = 5000;
/// N for handles, which is smaller because a quadratic cost would take long to measure.
const HANDLES: usize = 1000;

type Row = (&'static str, usize, fn(usize) -> Duration);

const IN_A_TASK: &[Row] = &[
    ("scope, children that never wait", ITEMS, |n| {
        time(|| marline::scope(|s| (0..n).for_each(|_| _ = s.spawn(|| ()))))
    }),
    ("scope, children of mixed priority", ITEMS, |n| {
        let priorities = [Priority::High, Priority::Normal, Priority::Low].into_iter().cycle().take(n);
        time(|| marline::scope(|s| priorities.for_each(|it| _ = Builder::new().priority(it).spawn_scoped(s, || ()))))
    }),
    ("scope, children that wait", STACKS, |n| time(|| with_parked(n, |_| ()))),
    ("scope, cancelled before its children start", ITEMS, |n| {
        time(|| {
            marline::scope(|s| {
                (0..n).for_each(|_| _ = s.spawn(forever));
                s.cancel();
            })
        })
    }),
    ("scope, left by a panic", STACKS, |n| {
        time(|| panic::catch_unwind(AssertUnwindSafe(|| with_parked(n, |_| throw()))))
    }),
    ("scopes, opened beside parked tasks", STACKS, |n| {
        with_parked(n, |_| time(|| (0..n).for_each(|_| marline::scope(|s| _ = s.spawn(yield_now)))))
    }),
    ("timeouts, fired beside parked tasks", STACKS, |n| {
        with_parked(n, |_| time(|| (0..n).for_each(|_| _ = task::timeout(Duration::ZERO, forever))))
    }),
    ("scopes, cancelled above queued tasks", STACKS, |n| {
        marline::scope(|outer| {
            (0..n).for_each(|_| _ = outer.spawn(|| ()));
            time(|| (0..n).for_each(|_| cancel_one_child(Place::Any)))
        })
    }),
    ("scopes, cancelled behind pinned tasks", STACKS, |n| {
        marline::scope(|outer| {
            (0..n).for_each(|_| _ = Builder::new().place(Place::Here).spawn_scoped(outer, || ()));
            time(|| (0..n).for_each(|_| cancel_one_child(Place::Here)))
        })
    }),
    ("join, balanced", ITEMS, |n| time(|| split(n, || ()))),
    ("join, leaves that wait", STACKS, |n| time(|| split(n, yield_now))),
    ("parallel::map", ITEMS, |n| time(|| parallel::map(0..n, |item| item))),
    ("parallel::map_reduce", ITEMS, |n| time(|| parallel::map_reduce(0..n, |item| item, usize::max))),
    ("parallel::for_each, items that wait", STACKS, |n| time(|| parallel::for_each(0..n, |_| yield_now()))),
    ("for_each, items that all wait at once", STACKS, |n| {
        time(|| (0..n).into_par_iter().limit(n).for_each(|_| yield_now()))
    }),
    ("blocking, queued calls", STACKS / 4, |n| {
        let scheduler = Scheduler::builder().workers(1).max_blocking_threads(1).build().unwrap();
        time(|| {
            (0..n).for_each(|_| _ = scheduler.spawn(|| marline::blocking(|| ())));
            scheduler.wait_for_all();
        })
    }),
    ("Select, cases", ITEMS, |n| {
        let (_senders, receivers): (Vec<_>, Vec<_>) = (0..n).map(|_| bounded::<()>(0)).unzip();
        let select = || receivers.iter().fold(Select::new(), |select, receiver| select.recv(receiver, drop));
        time(|| select().wait_timeout(Duration::from_micros(1)))
    }),
    ("Select, cases on one channel", STACKS, |n| {
        let (_sender, receiver) = bounded::<()>(0);
        let select = || (0..n).fold(Select::new(), |select, _| select.recv(&receiver, drop));
        time(|| select().wait_timeout(Duration::from_micros(1)))
    }),
    ("Event::wait_any, events", ITEMS, |n| {
        let events: Vec<_> = (0..n).map(|_| Event::auto()).collect();
        let events: Vec<_> = events.iter().collect();
        time(|| Event::wait_any_timeout(&events, Duration::from_micros(1)))
    }),
    ("task::wait_any, tasks", STACKS, |n| {
        with_parked(n, |tasks| time(|| task::wait_any(tasks, Duration::from_micros(1))))
    }),
    ("task::wait_all, tasks", ITEMS, |n| {
        let tasks: Vec<_> = (0..n).map(|_| marline::spawn(|| ()).task()).collect();
        time(|| task::wait_all(&tasks, HOUR))
    }),
    ("channel, queued messages", ITEMS, |n| {
        let (sender, receiver) = unbounded();
        time(|| {
            (0..n).for_each(|message| sender.send(message).unwrap());
            receiver.try_iter().count()
        })
    }),
    ("Monitor, queued messages", ITEMS, |n| {
        let monitor = Monitor::new();
        time(|| {
            (0..n).for_each(|message| monitor.notify(message));
            (0..n).for_each(|_| _ = monitor.subscribe());
        })
    }),
    ("Pool, loans", ITEMS, |n| {
        let pool = Pool::unbounded(|| 0);
        time(|| (0..n).map(|_| pool.borrow()).collect::<Vec<_>>())
    }),
    ("Ticket::on_call", ITEMS, |n| {
        let queue = TicketQueue::new();
        time(|| {
            (0..n).for_each(|_| queue.take().on_call(|| ()));
            queue.take().wait();
        })
    }),
    ("tickets, dropped ahead of their turn", ITEMS, |n| {
        let queue = TicketQueue::new();
        let tickets = Order::Shuffled.arrange((0..n).map(|_| queue.take()));
        time(|| drop(tickets))
    }),
    ("fibers, unwound by their scope", STACKS, |n| {
        time(|| fiber::scope(|s| (0..n).for_each(|_| s.spawn(move || s.root().switch_to()).switch_to())))
    }),
    ("fibers, that wait", STACKS, |n| {
        fiber::scope(|s| {
            let body = move || loop {
                marline::scope(|_| yield_now());
                s.root().switch_to();
            };
            let fibers: Vec<_> = (0..n).map(|_| s.spawn(body)).collect();
            fibers.iter().for_each(|fiber| fiber.switch_to());
            time(|| fibers.iter().for_each(|fiber| fiber.switch_to()))
        })
    }),
    ("generators, dropped", STACKS, |n| {
        effect::scope(|s| {
            let mut generators = Order::Shuffled.arrange((0..n).map(|_| s.generate(|out| out.emit(()))));
            generators.iter_mut().for_each(|generator| _ = generator.next());
            time(|| drop(generators))
        })
    }),
    ("generators, each with a scope open", STACKS, |n| {
        time(|| {
            effect::scope(|s| {
                let generator = |_| s.generate(|out| with_parked(1, |_| out.emit(())));
                let mut generators = Order::Shuffled.arrange((0..n).map(generator));
                generators.iter_mut().for_each(|generator| _ = generator.next());
            })
        })
    }),
    ("effect::multi, computations", STACKS, |n| {
        effect::scope(|s| {
            let computations: Vec<_> = (0..n).map(|_| s.start(|| perform(Pause))).collect();
            time(|| effect::multi((), computations, |(), _: Vec<Step<Pause, ()>>| Next::Answer(())))
        })
    }),
    ("graph, chain", ITEMS, |n| build_and_run(|graph| _ = chain(graph, n))),
    ("graph, fan out and in", ITEMS, |n| {
        build_and_run(|graph| {
            let source = graph.node("source", |_| ());
            let middle: Vec<_> = (0..n).map(|_| graph.then(source, "middle", |()| ())).collect();
            graph.gather(middle, "sink", |all| all.len());
        })
    }),
    ("graph, one node reads every other", ITEMS, |n| {
        build_and_run(|graph| {
            let sources: Vec<_> = (0..n).map(|_| graph.node("source", |_| ())).collect();
            let read = sources.clone();
            let sink = graph.node("sink", move |inputs| read.iter().for_each(|&source| *inputs.get(source)));
            sources.into_iter().for_each(|source| graph.edge(source, sink));
        })
    }),
    ("graph, skipped after a failure", ITEMS, |n| {
        build_and_run(|graph| {
            let failing = graph.try_node("failing", |_| Err::<(), _>("failed"));
            let (first, _) = chain(graph, n);
            graph.edge(failing, first);
        })
    }),
    ("graph, every node fails", ITEMS, |n| {
        build_and_run(|graph| (0..n).for_each(|_| _ = graph.try_node("failing", |_| Err::<(), _>("failed"))))
    }),
    ("graph, cycle", ITEMS, |n| {
        let mut graph = Dag::builder();
        let (first, last) = chain(&mut graph, n);
        graph.edge(last, first);
        time(|| graph.build().unwrap_err().to_string())
    }),
    ("graph, to_dot", ITEMS, |n| {
        let mut graph = Dag::builder();
        chain(&mut graph, n);
        let graph = graph.build().unwrap();
        time(|| graph.to_dot())
    }),
    ("dump, parked tasks", STACKS, |n| with_parked(n, |_| time_dump())),
    ("dump, waiters for one lock", STACKS, |n| {
        let (mutex, arrived) = (Mutex::new(()), WaitGroup::new(n));
        marline::scope(|s| {
            let _held = mutex.lock();
            for _ in 0..n {
                s.spawn(|| {
                    arrived.done();
                    drop(mutex.lock());
                });
            }
            arrived.wait();
            time_dump()
        })
    }),
    ("dump, a chain of locks", STACKS, |n| {
        let locks: Vec<_> = (0..=n).map(|_| Mutex::new(())).collect();
        let holding = WaitGroup::new(n);
        marline::scope(|s| {
            let _held = locks[n].lock();
            for pair in locks.windows(2) {
                s.spawn(|| {
                    let _own = pair[0].lock();
                    holding.done();
                    holding.wait();
                    drop(pair[1].lock());
                });
            }
            holding.wait();
            yield_now();
            time_dump()
        })
    }),
];

const ON_A_THREAD: &[Row] = &[
    ("spawn and wait_for_all", ITEMS, |n| {
        let scheduler = one_worker();
        time(|| {
            (0..n).for_each(|_| _ = scheduler.spawn(|| ()));
            scheduler.wait_for_all();
        })
    }),
    ("cancel_all, parked tasks", STACKS, |n| cancel_all(n, forever)),
    ("cancel_all, tasks with children", STACKS, |n| cancel_all(n, || marline::scope(|s| _ = s.spawn(forever)))),
    ("cancel_all, tasks in nested scopes", STACKS, |n| {
        cancel_all(n, || marline::scope(|_| marline::scope(|_| forever())))
    }),
    ("cancel_all, tasks under timeouts", STACKS, |n| cancel_all(n, || _ = task::timeout(HOUR, forever))),
    ("scope, more children than stacks", STACKS, |n| {
        let scheduler = Scheduler::builder().workers(0).max_stacks(64).build().unwrap();
        scheduler.enter(|| time(|| marline::scope(|s| (0..n).for_each(|_| _ = s.spawn(yield_now)))))
    }),
    ("simulate, sleepers", STACKS, |n| {
        let scheduler = Scheduler::builder().simulate(1).build().unwrap();
        scheduler.enter(|| time(|| marline::scope(|s| (0..n).for_each(|_| _ = s.spawn(|| marline::sleep(HOUR))))))
    }),
];

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for &(name, size, sample) in IN_A_TASK {
        cases.push(Case::in_task(format!("width: {name}"), size, sample));
    }
    for &(name, size, sample) in ON_A_THREAD {
        cases.push(Case::new(format!("width: {name}"), size, sample));
    }
    for (order_name, order) in Order::ALL {
        for (place_name, place) in [("", Place::Any), (" placed Here", Place::Here)] {
            for (kind, join_all) in [("spawned", join_spawned as JoinAll), ("scoped", join_scoped)] {
                let name = format!("handles: {kind}{place_name}, joined {order_name}");
                let plain = move |n| join_all(n, place, order);
                cases.push(Case::in_task(&name, HANDLES, plain));
                for workers in 0..=2 {
                    let name = format!("{name} under isolate, workers = {workers}");
                    cases.push(Case::new(name, HANDLES, move |n| {
                        with_workers(workers, move || task::isolate(|| plain(n)))
                    }));
                }
            }
        }
    }
    cases
}

struct Pause;

impl Effect for Pause {
    type Reply = ();
}

type JoinAll = fn(usize, Place, Order) -> Duration;

/// Runs `sample` in a task, which is the main one if there are no workers.
fn with_workers(workers: usize, sample: impl FnOnce() -> Duration + Send + 'static) -> Duration {
    let scheduler = Scheduler::builder().workers(workers).build().unwrap();
    if workers == 0 { scheduler.enter(sample) } else { scheduler.spawn(sample).join().unwrap() }
}

fn join_spawned(n: usize, place: Place, order: Order) -> Duration {
    time(|| {
        let handles = order.arrange((0..n).map(|_| Builder::new().place(place).spawn(|| ())));
        handles.into_iter().for_each(|handle| handle.join().unwrap());
    })
}

fn join_scoped(n: usize, place: Place, order: Order) -> Duration {
    time(|| {
        marline::scope(|s| {
            let handles = order.arrange((0..n).map(|_| Builder::new().place(place).spawn_scoped(s, || ())));
            handles.into_iter().for_each(|handle| handle.join().unwrap());
        })
    })
}

/// Calls `f` in a scope with `n` parked children, and then cancels those.
fn with_parked<R>(n: usize, f: impl FnOnce(&[Task]) -> R) -> R {
    let arrived = WaitGroup::new(n);
    let child = || {
        arrived.done();
        forever();
    };
    marline::scope(|s| {
        let tasks: Vec<_> = (0..n).map(|_| s.spawn(child).task()).collect();
        arrived.wait();
        let result = f(&tasks);
        s.cancel();
        result
    })
}

fn cancel_one_child(place: Place) {
    marline::scope(|s| {
        Builder::new().place(place).spawn_scoped(s, forever);
        s.cancel();
    });
}

fn split(leaves: usize, leaf: fn()) {
    if leaves == 1 {
        return leaf();
    }
    marline::join(|| split(leaves / 2, leaf), || split(leaves - leaves / 2, leaf));
}

/// Adds `n` nodes that run one after another, and gives the first and the last.
fn chain(graph: &mut dag::Builder, n: usize) -> (Node<()>, Node<()>) {
    let first = graph.node("first", |_| ());
    let last = (1..n).fold(first, |previous, _| graph.then(previous, "next", |()| ()));
    (first, last)
}

fn build_and_run(add_nodes: impl FnOnce(&mut dag::Builder)) -> Duration {
    time(|| {
        let mut graph = Dag::builder();
        add_nodes(&mut graph);
        graph.build().unwrap().run_keep_going(&()).map_err(|error| error.to_string())
    })
}

fn time_dump() -> Duration {
    time(|| marline::scheduler::current().dump().to_string())
}

fn cancel_all(n: usize, body: fn()) -> Duration {
    let scheduler = one_worker();
    (0..n).for_each(|_| _ = scheduler.spawn(body));
    while scheduler.metrics().parked < n {
        std::thread::sleep(Duration::from_millis(1));
    }
    let stopwatch = Stopwatch::start();
    scheduler.cancel_all();
    stopwatch.elapsed()
}
