//! Tasks, their state and cancellation, schedulers and graphs.

use std::cell::Cell;
use std::future::{pending, ready};
use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use marline::sync::{Event, WaitGroup};
use marline::task::{self, Builder, Place};
use marline::{Dag, Scheduler, scheduler, spawn};
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::measure::tokio_builder;

const LONG: Duration = Duration::from_secs(60);

marline::task_var!(static VAR: u64);
marline::task_local!(static LOCAL: Cell<u64> = Cell::new(0));
tokio::task_local!(static TOKIO_VAR: u64);
thread_local!(static THREAD_LOCAL: std::cell::RefCell<Vec<u64>> = vec![0].into());

pub const ROWS: &[super::Row] = &[
    row!("spawn and join", LEVEL;
        calls!([] i => spawn(move || i).join().unwrap() == i);
        tokio!([] i => tokio::spawn(async move { i }).await.unwrap() == i)),
    row!("Builder, name", LEVEL;
        calls!([] i => Builder::new().name("named").spawn(move || i).join().unwrap() == i);
        tokio!([] i => tokio::spawn(async move { i }).await.unwrap() == i)),
    row!("Builder, stack size", STACKFUL;
        calls!([] i => Builder::new().stack_size(8 << 20).spawn(move || i).join().unwrap() == i);
        tokio!([] i => tokio::spawn(async move { i }).await.unwrap() == i)),
    row!("Builder, Place::Worker", LEVEL;
        calls!([] i => Builder::new().place(Place::Worker(0)).spawn(move || i).join().unwrap() == i);
        tokio!([let pinned = End(tokio_builder(1).build().ok())] i =>
            pinned.0.as_ref().unwrap().spawn(async move { i }).await.unwrap() == i)),
    row!("Builder, Place::Dedicated", LEVEL;
        calls!([] i => Builder::new().place(Place::Dedicated).spawn(move || i).join().unwrap() == i);
        plain!("std", [] i => std::thread::spawn(move || i).join().unwrap() == i)),
    row!("spawn_local", LEVEL;
        |n| in_a_task(|| timed!(n, i => task::spawn_local(move || i).join().unwrap() == i));
        ("tokio", super::Peer::Plain(|n| futures_lite::future::block_on(tokio::task::LocalSet::new().run_until(
            async { timed!(n, i => tokio::task::spawn_local(async move { i }).await.unwrap() == i) }))))),
    wait_any::<8>("wait_any, draining 8"),
    wait_any::<1000>("wait_any, draining 1,000"),
    wait_all::<8>("wait_all of 8"),
    wait_all::<1000>("wait_all of 1,000"),
    row!("current and id", STACKFUL;
        calls!([let id = || task::current().map(|task| task.id()); let me = id()] _ => id() == me);
        tokio!([let me = tokio::task::try_id()] _ => tokio::task::try_id() == me)),
    row!("task_var, bind and get", STACKFUL;
        calls!([] i => VAR.bind(i, || VAR.get()) == Some(i));
        plain!("tokio", [] i => TOKIO_VAR.sync_scope(i, || black_box(&TOKIO_VAR).get()) == i)),
    row!("task_local", STACKFUL;
        calls!([LOCAL.with(|it| it.set(0))] i => LOCAL.with(|it| it.replace(i + 1)) == i);
        plain!("std", [THREAD_LOCAL.set(vec![0])] i =>
            THREAD_LOCAL.with_borrow_mut(|it| std::mem::replace(&mut it[0], i + 1)) == i)),
    row!("yield_now", LEVEL;
        calls!([] _ => { task::yield_now(); true });
        tokio!([] _ => { tokio::task::yield_now().await; true });
        plain!("std", [] _ => { std::thread::yield_now(); true })),
    row!("block_on, ready", STACKFUL;
        calls!([] i => marline::block_on(ready(i)) == i);
        plain!("futures-lite", [] i => futures_lite::future::block_on(ready(i)) == i)),
    row!("blocking", LEVEL;
        calls!([] i => marline::blocking(|| i) == i);
        tokio!([] i => tokio::task::spawn_blocking(move || i).await.unwrap() == i)),
    row!("timeout, not reached", STACKFUL;
        calls!([] i => task::timeout(LONG, || i) == Ok(i));
        tokio!([] i => tokio::time::timeout(LONG, ready(i)).await == Ok(i))),
    row!("cancel a waiting task", STACKFUL;
    calls!([let started = Arc::new(Event::auto())] _ => {
        let signal = Arc::clone(&started);
        let waiting = spawn(move || { signal.signal(); task::sleep(Duration::MAX) });
        started.wait();
        waiting.cancel();
        waiting.join().is_err_and(|error| error.is_cancelled())
    });
    tokio!([let started = Arc::new(tokio::sync::Notify::new())] _ => {
        let signal = Arc::clone(&started);
        let waiting = tokio::spawn(async move { signal.notify_one(); pending::<()>().await });
        started.notified().await;
        waiting.abort();
        waiting.await.is_err_and(|error| error.is_cancelled())
    })),
    row!("shield and is_cancelled", STACKFUL;
        calls!([] _ => !task::shield(task::is_cancelled));
        plain!("tokio", [let token = CancellationToken::new()] _ => !token.is_cancelled())),
    row!("on_cancel", STACKFUL;
        calls!([] i => task::on_cancel(|| unreachable!(), || i) == i);
        tokio!([let token = CancellationToken::new()] i =>
            tokio::select! { biased; () = token.cancelled() => false, got = ready(i) => got == i })),
    // Nothing else has these two, so the peer is the nearest thing: a task's state that is set around a call.
    row!("isolate", STACKFUL;
        calls!([] i => task::isolate(|| i) == i);
        plain!("tokio", [] i => TOKIO_VAR.sync_scope(i, || black_box(&TOKIO_VAR).get()) == i)),
    row!("while_running", STACKFUL;
        calls!([let state = std::cell::RefCell::new(())] i => task::while_running(|| state.borrow_mut(), || i) == i);
        tokio!([] i => TOKIO_VAR.scope(i, async { black_box(&TOKIO_VAR).get() }).await == i)),
    row!("scheduler, start and stop", LEVEL;
    calls!([] i => Scheduler::builder().workers(2).build().unwrap().run(|| i) == i);
    plain!("tokio", [] i => {
        let tokio = tokio_builder(2).build().unwrap();
        tokio.block_on(tokio.spawn(async move { i })).unwrap() == i
    })),
    row!("enter, or run in a task", STACKFUL;
        calls!([] i => in_a_task(|| i) == i);
        plain!("tokio", [let tokio = tokio_builder(2).build().unwrap()] i => tokio.block_on(ready(i)) == i)),
    row!("run", LEVEL;
        calls!([let s = Scheduler::builder().workers(2).build().unwrap()] i => s.run(|| i) == i);
        plain!("rayon", [let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap()] i =>
            pool.install(|| i) == i)),
    row!("current scheduler and metrics", STACKFUL;
    calls!([] _ => scheduler::current().metrics().spawned < u64::MAX);
    tokio!([] _ => {
        let metrics = Handle::current().metrics();
        let busy: Duration = (0..metrics.num_workers()).map(|it| metrics.worker_total_busy_duration(it)).sum();
        black_box((busy, metrics.num_alive_tasks(), metrics.global_queue_depth()));
        metrics.num_workers() > 0
    })),
    row!("dump of 1,000 tasks, against as many lines", STACKFUL;
        |n| {
            let (s, started, end) = (scheduler::current(), WaitGroup::new(1000), Event::manual());
            marline::scope(|scope| {
                (0..1000).for_each(|_| _ = scope.spawn(|| { started.done(); end.wait() }));
                started.wait();
                let time = timed!(n, _ => s.dump().to_string().contains("Event"));
                end.signal();
                time
            })
        };
        plain!("std", [let at = std::panic::Location::caller()] _ =>
            (0..1000).map(|id| format!("task {id} waits at {at}")).collect::<Vec<_>>().join("\n").contains("999"))),
    graph::<8, false>("graph of 8 under a limit"),
    graph::<1000, false>("graph of 1,000 under a limit"),
    graph::<1000, true>("graph of 1,000 in a pool"),
];

fn in_a_task<R: Send>(f: impl FnOnce() -> R + Send) -> R {
    if task::current().is_some() { scheduler::current().run(f) } else { scheduler::current().enter(f) }
}

/// Stops a runtime from inside another.
struct End(Option<tokio::runtime::Runtime>);

impl Drop for End {
    fn drop(&mut self) {
        self.0.take().unwrap().shutdown_background();
    }
}

const fn wait_any<const N: usize>(name: &'static str) -> super::Row {
    row!(name, LEVEL;
    calls!([] _ => {
        let mut tasks: Vec<_> = (0..N).map(|_| spawn(|| ()).task()).collect();
        std::iter::from_fn(|| task::wait_any(&tasks, Duration::MAX).map(|at| tasks.swap_remove(at))).count() == N
    });
    tokio!([] _ => {
        let (mut tasks, mut ended) = ((0..N).map(|_| async {}).collect::<JoinSet<_>>(), 0);
        while tasks.join_next().await.is_some() {
            ended += 1;
        }
        ended == N
    }))
}

const fn wait_all<const N: usize>(name: &'static str) -> super::Row {
    row!(name, LEVEL;
        calls!([] _ => task::wait_all(&(0..N).map(|_| spawn(|| ()).task()).collect::<Vec<_>>(), Duration::MAX) == N);
        tokio!([] _ => (0..N).map(|_| async {}).collect::<JoinSet<_>>().join_all().await.len() == N))
}

/// Independent nodes, of which two may run at once.
const fn graph<const N: usize, const IS_POOLED: bool>(name: &'static str) -> super::Row {
    row!(name, LEVEL;
    calls!([
        let mut graph = Dag::builder();
        let nodes: Vec<_> = (0..N).map(|at| graph.node("node", move |_| at)).collect();
        if IS_POOLED {
            graph.pool("pool", 2);
            nodes.iter().for_each(|&node| graph.uses(node, "pool"));
        } else {
            graph.limit(2);
        }
        let graph = graph.build().unwrap()
    ] _ => *graph.run(&()).unwrap().get(nodes[N - 1]) == N - 1);
    tokio!([let places = Arc::new(tokio::sync::Semaphore::new(2))] _ => {
        let node = |places: Arc<tokio::sync::Semaphore>| async move { places.acquire().await.is_ok() };
        (0..N).map(|_| node(Arc::clone(&places))).collect::<JoinSet<_>>().join_all().await.len() == N
    }))
}
