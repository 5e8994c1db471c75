//! Small tools for writing scenarios.

use std::cell::Cell;
use std::env;
use std::fmt::{Debug, Display};
use std::fs;
use std::hint::black_box;
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use marline::task::{Builder, Place, Priority};
use marline::{JoinHandle, Scheduler};

use crate::common::{Exit, in_child, in_child_with};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// A wait that should time out.
pub const BRIEF: Duration = Duration::from_millis(10);
/// A wait that should not: far longer than anything takes on a busy machine.
pub const AMPLE: Duration = Duration::from_secs(30);
/// For how long a worker that is reserved starts no ordinary task.
pub const RESERVATION: Duration = Duration::from_millis(20);
/// For how long a task is left for a busy worker that has less load.
pub const PATIENCE: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct Counter(AtomicUsize);

impl Counter {
    pub const fn new() -> Counter {
        Counter(AtomicUsize::new(0))
    }

    /// Adds one, and returns the count from before.
    pub fn bump(&self) -> usize {
        self.0.fetch_add(1, SeqCst)
    }

    pub fn get(&self) -> usize {
        self.0.load(SeqCst)
    }

    pub fn bump_on_drop(&self) -> impl Drop + Send {
        OnDrop::new(|| _ = self.bump())
    }
}

#[derive(Default)]
pub struct Flag(AtomicBool);

impl Flag {
    pub fn set(&self) {
        self.0.store(true, SeqCst);
    }

    pub fn is_set(&self) -> bool {
        self.0.load(SeqCst)
    }
}

pub struct OnDrop<F: FnOnce()>(Option<F>);

impl<F: FnOnce()> OnDrop<F> {
    pub fn new(f: F) -> Self {
        OnDrop(Some(f))
    }
}

impl<F: FnOnce()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0.take().expect("dropped once")();
    }
}

/// Polls `condition`, letting this thread's tasks run meanwhile.
#[track_caller]
pub fn until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < AMPLE, "the condition never came true");
        marline::sleep(Duration::from_micros(200));
    }
}

#[track_caller]
pub fn until_parked(scheduler: &Scheduler, tasks: usize) {
    until(|| scheduler.metrics().parked >= tasks);
}

/// Polls `condition` without the scheduler's knowledge, as a long computation would hold its worker.
#[track_caller]
pub fn hold_thread_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < AMPLE, "the condition never came true");
        thread::sleep(Duration::from_micros(50));
    }
}

/// A thread as the system sees it. A wait that parks a whole thread shows in neither the metrics nor a dump.
pub struct SystemThread(Option<PathBuf>);

impl SystemThread {
    pub fn current() -> SystemThread {
        SystemThread(cfg!(target_os = "linux").then(|| fs::canonicalize("/proc/thread-self").unwrap()))
    }

    /// Waits for a thread of this name to have started. The system keeps only 15 bytes of a name.
    pub fn named(name: &str) -> SystemThread {
        let has_name = |thread: &PathBuf| fs::read_to_string(thread.join("comm")).is_ok_and(|it| it.trim() == name);
        let mut found = None;
        if cfg!(target_os = "linux") {
            hold_thread_until(|| {
                found = fs::read_dir("/proc/self/task").unwrap().flatten().map(|it| it.path()).find(has_name);
                found.is_some()
            });
        }
        SystemThread(found)
    }

    /// Holds the calling thread until this one is asleep, or has ended. Only Linux tells. Elsewhere it merely gives the
    /// thread some time, so a test must also pass if the thread is still awake.
    #[track_caller]
    pub fn until_asleep(&self) {
        let Some(thread) = &self.0 else { return thread::sleep(BRIEF / 5) };
        // The state is the first field after the name.
        let is_awake = |stat: String| stat.rsplit_once(") ").is_some_and(|(_, fields)| !fields.starts_with('S'));
        hold_thread_until(|| !fs::read_to_string(thread.join("stat")).is_ok_and(is_awake));
    }
}

/// Stands for computing, or sets one thread off against another in a race.
pub fn spin_for(duration: Duration) {
    let start = Instant::now();
    while start.elapsed() < duration {
        std::hint::spin_loop();
    }
}

pub fn this_thread() -> ThreadId {
    thread::current().id()
}

pub fn thread_name() -> String {
    thread::current().name().unwrap_or_default().to_owned()
}

pub fn at(place: Place) -> Builder {
    Builder::new().place(place)
}

pub fn with_priority(priority: Priority) -> Builder {
    Builder::new().priority(priority)
}

/// Keeps the thread that `builder` leads to busy, from before this returns until the result is dropped.
pub fn occupy(scheduler: &Scheduler, builder: Builder) -> impl Drop + Send + use<> {
    let (started, has_started) = mpsc::channel();
    let (release, released) = mpsc::channel::<()>();
    builder.spawn_on(scheduler, move || {
        started.send(()).unwrap();
        _ = released.recv();
    });
    has_started.recv_timeout(AMPLE).expect("the thread is free to be occupied");
    OnDrop::new(move || drop(release))
}

/// Joins `task` only once it has finished, so that the caller neither lends it a priority nor runs it.
#[track_caller]
pub fn result_of<T>(task: JoinHandle<T>) -> T {
    until(|| task.is_finished());
    task.join().unwrap()
}

/// A scheduler that tells when it is at rest: all of its threads are idle, and no timer is pending.
pub struct Resting {
    pub scheduler: Scheduler,
    /// How many tasks were parked at each rest.
    rests: mpsc::Receiver<usize>,
}

impl Resting {
    pub fn new(builder: marline::scheduler::Builder) -> Resting {
        let (sender, rests) = mpsc::channel();
        let builder = builder.on_stall(Duration::from_nanos(1), move |dump| {
            if dump.to_string().starts_with("stall: every task has been waiting") {
                _ = sender.send(marline::scheduler::current().metrics().parked);
            }
        });
        Resting { scheduler: builder.build().unwrap(), rests }
    }

    /// Calls `spawn`, which spawns one task, and waits for the rest that follows, with `parked` tasks parked.
    #[track_caller]
    pub fn after<T>(&self, parked: usize, spawn: impl FnOnce(&Scheduler) -> T) -> T {
        self.rests.try_iter().for_each(drop);
        let task = spawn(&self.scheduler);
        while self.rests.recv_timeout(AMPLE).expect("the scheduler comes to rest") != parked {}
        task
    }
}

/// Calls `f` once at least `bytes` more of the stack are in use and dirty.
pub fn below<R>(bytes: usize, f: impl FnOnce() -> R) -> R {
    #[inline(never)]
    fn descend<R>(floor: usize, f: impl FnOnce() -> R) -> R {
        let frame = [0xA5u8; 512];
        let result = if stack_address(&black_box(&frame)[0]) <= floor { f() } else { descend(floor, f) };
        black_box(&frame);
        result
    }
    let here = 0u8;
    descend(stack_address(&here).saturating_sub(bytes), f)
}

/// Where the frame that owns `local` is. AddressSanitizer may keep the local itself somewhere else.
pub fn stack_address(local: &u8) -> usize {
    #[cfg(sanitizer = "address")]
    {
        unsafe extern "C" {
            safe fn __asan_get_current_fake_stack() -> usize;
            fn __asan_addr_is_in_fake_stack(fake_stack: usize, at: *const u8, start: usize, end: usize) -> usize;
        }
        // SAFETY: the call only looks at the sanitizer's own records, and the last two arguments may be null.
        if let frame @ 1.. = unsafe { __asan_addr_is_in_fake_stack(__asan_get_current_fake_stack(), local, 0, 0) } {
            return frame;
        }
    }
    std::ptr::from_ref(local).addr()
}

/// Starts a fiber, switches to it and back for as long as `again` gives true, and lets it end.
#[allow(dead_code, reason = "only some platforms have a test that unwinds in the middle of this")]
pub fn switch_back_and_forth(mut again: impl FnMut() -> bool) {
    // These are what an unwinder finds if it applies the rules of one stack to another.
    const DECOY: usize = usize::MAX / 3;
    let (captured, is_done) = ([DECOY; 16], &Cell::new(false));
    marline::fiber::scope(|s| {
        let fiber = s.spawn(move || {
            let locals = [DECOY; 512];
            while !is_done.get() {
                black_box((&captured, &locals));
                s.root().switch_to();
            }
        });
        while again() {
            fiber.switch_to();
        }
        is_done.set(true);
        fiber.switch_to();
    });
}

/// Unwinds as a panic does, without the hook's report.
pub fn throw<T: Send + 'static>(payload: T) -> ! {
    std::panic::resume_unwind(Box::new(payload))
}

/// Waits until the caller is cancelled.
pub fn forever() {
    marline::sleep(Duration::MAX);
}

pub fn cancel_self() {
    marline::task::current().expect("this is a task").cancel();
}

/// Runs `f` as an ordinary task, and joins it.
pub fn in_task<T: Send>(f: impl FnOnce() -> T + Send) -> Result<T, marline::JoinError> {
    // In a box, the closures of all the callers share one copy of the library's generic code.
    fn join<T: Send>(f: Box<dyn FnOnce() -> T + Send + '_>) -> Result<T, marline::JoinError> {
        marline::scope(|s| s.spawn(f).join())
    }
    join(Box::new(f))
}

/// Prints `label` if the result is dropped by a panic, to say which row of a table failed.
pub fn say_on_failure(label: impl Display) -> impl Drop {
    OnDrop::new(move || _ = thread::panicking().then(|| println!("{label}")))
}

/// As [`in_child`], with a process for each of `variants`. They run at once, so their waits overlap.
pub fn in_children<V: Copy + Debug>(variants: &[V], body: impl Fn(V)) -> Vec<Exit> {
    if let Ok(index) = env::var(VARIANT) {
        let variant = variants[index.parse::<usize>().expect("the parent passes an index")];
        in_child(|| {
            eprintln!("{variant:?}");
            body(variant);
        });
        unreachable!("a child exits");
    }
    run_children(variants.len())
}

/// Tells a child of [`in_children`] the index of its variant.
const VARIANT: &str = "MARLINE_TEST_VARIANT";

fn run_children(count: usize) -> Vec<Exit> {
    // The fixture finds the test by the name of the thread.
    let name = thread::current().name().expect("this is the test's own thread").to_owned();
    let start = |index: usize| {
        let run = move || in_child_with(&[(VARIANT, &index.to_string())], || unreachable!("this is the parent"));
        thread::Builder::new().name(name.clone()).spawn(run).unwrap()
    };
    Vec::from_iter((0..count).map(start)).into_iter().map(|child| child.join().unwrap()).collect()
}
