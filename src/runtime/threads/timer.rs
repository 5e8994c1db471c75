//! One thread, started on first use, for what must happen on time even while every worker computes.
//!
//! The alarms are kept in shards, so that threads which set and withdraw them share no lock. A setter publishes its
//! shard's next deadline, and then reads when the timer thread will wake. That thread first withdraws that time, and
//! then reads the shards. So either it sees the alarm, or the setter sees that it has to wake it.
//!
//! A scheduler starts this thread before any that it starts on demand, since those may take all that the system allows.
//! A `timeout` elsewhere in the process, whose own timer is then refused a thread, borrows one that is running.

use std::io;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use super::{Chore, ThreadSpec, at_ordinary_priority};
use crate::base::{Defer, IgnorePoison, SpinLock, TimerKey, TimerMap, back_off_until};
use crate::context::Region;

use crate::shim;
use crate::sys::fork::PerProcess;
use crate::wake::{Mailbox, WakeList};

const SHARDS: usize = 64;
/// Times are kept in atomics as nanoseconds since the timer was made.
const NEVER: u64 = u64::MAX;

/// The timers that have started a thread.
static STARTED: PerProcess<Mutex<Vec<Weak<TimerThread>>>> = PerProcess::new(Mutex::default);

enum Alarm {
    /// Makes a computing worker look at its timers and ready fibers.
    RequestAttention(Arc<Mailbox>),
    /// The region of a `timeout`, which withdraws the alarm before it ends.
    Cancel(NonNull<Region>),
    Chore(Weak<Chore>),
}

// SAFETY: regions may be shared between threads.
unsafe impl Send for Alarm {}

#[derive(Clone, Copy)]
pub(in crate::runtime) struct AlarmKey {
    shard: usize,
    pub(in crate::runtime) timer: TimerKey,
}

struct Shard {
    /// The earliest deadline. Written under the lock.
    next: AtomicU64,
    alarms: SpinLock<Alarms>,
}

#[derive(Default)]
struct Alarms {
    pending: TimerMap<Alarm>,
    /// The regions that are being cancelled, with no lock held. They may not end meanwhile.
    cancelling: Vec<usize>,
}

#[derive(Default)]
struct Control {
    thread: Option<JoinHandle<()>>,
    /// Changes when a thread is told to end, so that it leaves later alarms to the next.
    generation: u64,
    /// The alarms have changed since the thread began to look at them.
    is_stale: bool,
    /// The thread, from when it decides to park. It does not use a `Condvar`, whose timeout is coarse on Windows.
    sleeper: Option<shim::Thread>,
}

pub(in crate::runtime) struct TimerThread {
    shards: Box<[CachePadded<Shard>]>,
    origin: Instant,
    /// When the thread will next look without being told to. Written under the lock of `control`.
    wakes_at: AtomicU64,
    is_stopping: AtomicBool,
    control: CachePadded<Mutex<Control>>,
    spec: ThreadSpec,
}

fn own_shard() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static SHARD: usize = THREADS.fetch_add(1, Relaxed) % SHARDS);
    SHARD.with(|&shard| shard)
}

impl TimerThread {
    pub(in crate::runtime) fn new(spec: ThreadSpec) -> Arc<TimerThread> {
        let shard = |_| CachePadded::new(Shard { next: AtomicU64::new(NEVER), alarms: SpinLock::default() });
        Arc::new(TimerThread {
            shards: (0..SHARDS).map(shard).collect(),
            origin: Instant::now(),
            wakes_at: AtomicU64::new(NEVER),
            is_stopping: AtomicBool::new(false),
            control: CachePadded::default(),
            spec,
        })
    }

    fn control(&self) -> MutexGuard<'_, Control> {
        self.control.lock().ignore_poison()
    }

    fn nanos(&self, at: Instant) -> u64 {
        (at - self.origin).as_nanos() as u64
    }

    /// Changes a shard's alarms, and publishes its next deadline.
    fn edit<R>(&self, shard: &Shard, change: impl FnOnce(&mut Alarms) -> R) -> R {
        let mut alarms = shard.alarms.lock();
        let result = change(&mut alarms);
        shard.next.store(alarms.pending.next_deadline().map_or(NEVER, |at| self.nanos(at)), SeqCst);
        result
    }

    fn next_deadline(&self) -> u64 {
        self.shards.iter().map(|shard| shard.next.load(SeqCst)).fold(NEVER, u64::min)
    }

    /// Runs `f`, and cancels `region` if that is still going on at `deadline`. An error means that `f` has not run.
    pub(in crate::runtime) fn cancelling_at<R>(
        self: &Arc<Self>,
        deadline: Instant,
        region: &Region,
        f: impl FnOnce() -> R,
    ) -> io::Result<R> {
        let key = self.insert(deadline, Alarm::Cancel(region.into()));
        let _withdraw = Defer(|| {
            if !self.withdraw(key) {
                let address = NonNull::from(region).addr().get();
                back_off_until(|| !self.shards[key.shard].alarms.lock().cancelling.contains(&address));
            }
        });
        match self.wake_by(deadline) {
            Ok(()) => Ok(f()),
            Err(refusal) => TimerThread::any_running().ok_or(refusal)?.cancelling_at(deadline, region, f),
        }
    }

    fn any_running() -> Option<Arc<TimerThread>> {
        let started = STARTED.get().lock().ignore_poison().clone();
        started.iter().filter_map(Weak::upgrade).find(|timer| timer.control().thread.is_some())
    }

    /// Starts the thread, unless it is running.
    pub(in crate::runtime) fn start(self: &Arc<Self>) -> io::Result<()> {
        // A low thread must not hold the lock while it waits for the starter thread, which may want the lock too.
        at_ordinary_priority(|| {
            let mut control = self.control();
            if control.thread.is_none() {
                let (timer, generation) = (Arc::clone(self), control.generation);
                control.thread = Some(self.spec.spawn(move || timer.serve(generation))?);
                let mut started = STARTED.get().lock().ignore_poison();
                started.retain(|timer| timer.strong_count() > 0 && !ptr::eq(timer.as_ptr(), &**self));
                started.push(Arc::downgrade(self));
            }
            Ok(())
        })
    }

    pub(in crate::runtime) fn request_attention_at(
        self: &Arc<Self>,
        at: Instant,
        mailbox: Arc<Mailbox>,
    ) -> io::Result<AlarmKey> {
        self.set(at, Alarm::RequestAttention(mailbox))
    }

    /// Has a step of `chore` taken after `delay`, unless one is due already. If no thread can be had, the next call
    /// tries again.
    pub(in crate::runtime) fn schedule(self: &Arc<Self>, chore: &Arc<Chore>, delay: Duration) {
        let set = || self.set(Instant::now() + delay, Alarm::Chore(Arc::downgrade(chore)));
        if !self.is_stopping.load(SeqCst) && chore.mark_scheduled() && set().is_err() {
            chore.mark_unscheduled();
        }
    }

    fn insert(&self, at: Instant, alarm: Alarm) -> AlarmKey {
        let shard = own_shard();
        AlarmKey { shard, timer: self.edit(&self.shards[shard], |alarms| alarms.pending.insert(at, alarm)) }
    }

    fn set(self: &Arc<Self>, at: Instant, alarm: Alarm) -> io::Result<AlarmKey> {
        let key = self.insert(at, alarm);
        self.wake_by(at).map(|()| key).inspect_err(|_| _ = self.withdraw(key))
    }

    /// Sees to it that the thread exists, and looks at the alarms by `at`.
    fn wake_by(self: &Arc<Self>, at: Instant) -> io::Result<()> {
        let at = self.nanos(at);
        if at >= self.wakes_at.load(SeqCst) {
            return Ok(());
        }
        let control = self.control();
        if control.thread.is_none() {
            drop(control);
            // A new thread begins by looking at the alarms.
            return self.start();
        }
        self.wakes_at.fetch_min(at, SeqCst);
        self.interrupt(control);
        Ok(())
    }

    fn interrupt(&self, mut control: MutexGuard<'_, Control>) {
        control.is_stale = true;
        let sleeper = control.sleeper.take();
        drop(control);
        if let Some(sleeper) = sleeper {
            sleeper.unpark();
        }
    }

    /// False if the alarm has gone off.
    pub(in crate::runtime) fn withdraw(&self, key: AlarmKey) -> bool {
        let was_pending = self.edit(&self.shards[key.shard], |alarms| alarms.pending.remove(key.timer)).is_some();
        if self.is_stopping.load(SeqCst) {
            self.interrupt(self.control());
        }
        was_pending
    }

    fn serve(self: &Arc<Self>, generation: u64) {
        let mut control = self.control();
        while control.generation == generation {
            control.is_stale = false;
            self.wakes_at.store(NEVER, SeqCst);
            drop(control);
            let now = Instant::now();
            for shard in self.shards.iter().filter(|shard| shard.next.load(SeqCst) <= self.nanos(now)) {
                while self.fire_next(shard, now) {}
            }
            let next = self.next_deadline();
            control = self.control();
            if control.is_stale || control.generation != generation {
                continue;
            }
            self.wakes_at.store(next, SeqCst);
            if next == NEVER && self.is_stopping.load(SeqCst) {
                control.thread = None;
                return;
            }
            control.sleeper = Some(shim::current());
            drop(control);
            match next {
                NEVER => shim::park(),
                _ => shim::park_timeout(Duration::from_nanos(next.saturating_sub(self.nanos(Instant::now())))),
            }
            control = self.control();
        }
    }

    /// Sets off one alarm that is due by `now`. False if there is none.
    fn fire_next(self: &Arc<Self>, shard: &Shard, now: Instant) -> bool {
        let take = |alarms: &mut Alarms| {
            let alarm = alarms.pending.pop_due(now)?;
            if let Alarm::Cancel(region) = alarm {
                alarms.cancelling.push(region.addr().get());
            }
            Some(alarm)
        };
        match self.edit(shard, take) {
            None => return false,
            Some(Alarm::RequestAttention(mailbox)) => mailbox.attention().request(),
            Some(Alarm::Cancel(region)) => {
                // The wakes come last, or a woken task would spin while it waits to be allowed to end its region.
                let wakes = WakeList::new();
                // SAFETY: the region does not end while it is listed as being cancelled.
                unsafe { region.as_ref() }.cancel_into(&wakes);
                shard.alarms.lock().cancelling.retain(|&address| address != region.addr().get());
            }
            Some(Alarm::Chore(chore)) => {
                if let Some(chore) = chore.upgrade().filter(|_| !self.is_stopping.load(SeqCst))
                    && let Some(delay) = chore.step()
                {
                    self.schedule(&chore, delay);
                }
            }
        }
        true
    }

    pub(in crate::runtime) fn has_timeouts(&self) -> bool {
        let has_timeout = |shard: &Shard| shard.alarms.lock().pending.values().any(|it| matches!(it, Alarm::Cancel(_)));
        self.shards.iter().any(|shard| shard.next.load(SeqCst) != NEVER && has_timeout(shard))
    }

    /// Ends the thread: now, or after the last `timeout` of a main task that has outlived its scheduler.
    pub(in crate::runtime) fn stop(&self) {
        self.is_stopping.store(true, SeqCst);
        let mut control = self.control();
        self.wakes_at.store(NEVER, SeqCst);
        for shard in &self.shards {
            self.edit(shard, |alarms| alarms.pending.retain(|alarm| matches!(alarm, Alarm::Cancel(_))));
        }
        let thread = control.thread.take_if(|_| self.next_deadline() == NEVER);
        control.generation += u64::from(thread.is_some());
        self.interrupt(control);
        if let Some(thread) = thread {
            let _ = thread.join();
        }
    }
}
