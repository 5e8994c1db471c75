//! One thread, started on first use, for what must happen on time even while every worker computes.
//!
//! The alarms are kept in shards, so that threads which set and withdraw them share no lock. A setter adds its alarm,
//! and then reads when the timer thread will next look. That thread first withdraws that time, and then locks each
//! shard. So either it sees the alarm, or the setter sees that it has to ask for a look.
//!
//! A scheduler starts this thread before any that it starts on demand, since those may take all that the system allows.
//! A `timeout` elsewhere in the process, whose own timer is then refused a thread, borrows one that is running.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use std::{io, ptr};

use crossbeam_utils::CachePadded;

use super::{ThreadSpec, at_ordinary_priority};
use crate::base::{Defer, IgnorePoison, SpinLock, TimerKey, TimerMap, back_off_until};
use crate::context::Region;
use crate::shim;
use crate::sys::fork::PerProcess;
use crate::wake::WakeList;

const SHARDS: usize = 64;
/// Times are kept in an atomic as nanoseconds since the timer was made.
const NEVER: u64 = u64::MAX;

/// For code that has no scheduler. A plain thread's timeout is no reason to start the default scheduler's workers.
pub(crate) static UNSCHEDULED: PerProcess<Arc<TimerThread>> =
    PerProcess::new(|| TimerThread::new(ThreadSpec { name: "marline-timer".into(), ..Default::default() }));

/// The timers that have started a thread.
static STARTED: PerProcess<Mutex<Vec<Weak<TimerThread>>>> = PerProcess::new(Mutex::default);

/// Every other alarm waits while one goes off, so none may take long or run user code.
pub(crate) enum Alarm {
    /// The region of a `timeout`, which withdraws the alarm before it ends. It also waits out `cancelling`.
    Cancel(&'static Region),
    /// A call that another thread is waiting for.
    Awaited(Box<dyn FnOnce() + Send>),
    /// One that does not keep the thread from ending.
    Run(Box<dyn FnOnce() + Send>),
}

/// Housekeeping that the timer thread repeats for as long as there is some to do.
pub(crate) struct Chore<F: ?Sized = dyn Fn(Instant) -> Option<Duration> + Send + Sync> {
    is_scheduled: AtomicBool,
    /// Takes the time, and gives the delay until it should be called again, if it should.
    step: F,
}

impl Chore {
    pub(crate) fn new(step: impl Fn(Instant) -> Option<Duration> + Send + Sync + 'static) -> Arc<Chore> {
        Arc::new(Chore { is_scheduled: AtomicBool::new(false), step })
    }
}

/// The index of an alarm's shard, and its key there.
pub(crate) type AlarmKey = (usize, TimerKey);

pub(crate) struct TimerThread {
    shards: Box<[CachePadded<SpinLock<TimerMap<Alarm>>>]>,
    origin: Instant,
    /// When the thread will next look at the alarms.
    looks_at: AtomicU64,
    /// The address of the region that is being cancelled, or zero. That can take long, so it is not done under a lock.
    cancelling: AtomicUsize,
    is_stopping: AtomicBool,
    thread: Mutex<Option<JoinHandle<()>>>,
    has_started: AtomicBool,
    /// The thread parks, and does not use a `Condvar`, whose timeout is coarse on Windows.
    sleeper: Mutex<Option<shim::Thread>>,
    spec: ThreadSpec,
}

impl TimerThread {
    pub(crate) fn new(spec: ThreadSpec) -> Arc<TimerThread> {
        let (shards, looks_at) = ((0..SHARDS).map(|_| CachePadded::default()).collect(), AtomicU64::new(NEVER));
        let (origin, (cancelling, is_stopping, thread, has_started, sleeper)) = (Instant::now(), Default::default());
        Arc::new(TimerThread { shards, origin, looks_at, cancelling, is_stopping, thread, has_started, sleeper, spec })
    }

    fn nanos(&self, at: Instant) -> u64 {
        (at - self.origin).as_nanos() as u64
    }

    /// Starts the thread, unless it has been started.
    pub(crate) fn start(self: &Arc<Self>) -> io::Result<()> {
        if self.has_started.load(SeqCst) {
            return Ok(());
        }
        // A thread of low priority must not hold the lock while it waits for its own timer, which may want it too.
        at_ordinary_priority(|| {
            let (mut thread, timer) = (self.thread.lock().ignore_poison(), Arc::clone(self));
            if self.is_stopping.load(SeqCst) {
                return Err(io::Error::other("the scheduler has shut down"));
            }
            if thread.is_none() {
                *thread = Some(self.spec.clone().spawn(move || timer.serve())?);
                self.has_started.store(true, SeqCst);
                let mut started = STARTED.get().lock().ignore_poison();
                started.retain(|timer| timer.strong_count() > 0);
                started.push(Arc::downgrade(self));
            }
            Ok(())
        })
    }

    /// An error means that the alarm has been dropped, since the thread cannot start or has been told to end.
    pub(crate) fn set(self: &Arc<Self>, at: Instant, alarm: Alarm) -> io::Result<AlarmKey> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static SHARD: usize = THREADS.fetch_add(1, Relaxed) % SHARDS);
        self.start()?;
        let index = SHARD.with(|&index| index);
        let mut shard = self.shards[index].lock();
        if self.is_stopping.load(SeqCst) {
            return Err(io::Error::other("the scheduler has shut down"));
        }
        let (key, at) = (shard.insert(at, alarm), self.nanos(at));
        drop(shard);
        if at < self.looks_at.load(SeqCst) && at < self.looks_at.fetch_min(at, SeqCst) {
            self.unpark();
        }
        Ok((index, key))
    }

    fn unpark(&self) {
        if let Some(sleeper) = &*self.sleeper.lock().ignore_poison() {
            sleeper.unpark();
        }
    }

    /// Once this has returned, the alarm has either begun to go off or never will.
    pub(crate) fn withdraw(&self, (index, key): AlarmKey) {
        self.shards[index].lock().remove(key);
        if self.is_stopping.load(SeqCst) {
            self.unpark();
        }
    }

    /// Runs `f`, and cancels `region` if that is still going on at `deadline`. An error means that `f` has not run.
    pub(crate) fn cancelling_at<R>(
        self: &Arc<Self>,
        deadline: Instant,
        region: &Region,
        f: impl FnOnce() -> R,
    ) -> io::Result<R> {
        // SAFETY: only the lifetime changes, and the timer thread has let go of the region before this returns.
        match self.set(deadline, Alarm::Cancel(unsafe { &*ptr::from_ref(region) })) {
            Ok(key) => {
                let _await_canceller =
                    Defer(|| back_off_until(|| self.cancelling.load(SeqCst) != ptr::from_ref(region).addr()));
                let _withdraw = Defer(|| self.withdraw(key));
                Ok(f())
            }
            // A main task has outlasted its scheduler.
            Err(_) if self.is_stopping.load(SeqCst) => UNSCHEDULED.get().cancelling_at(deadline, region, f),
            Err(refusal) => {
                let started = STARTED.get().lock().ignore_poison().clone();
                let other = started.iter().filter_map(Weak::upgrade).find(|it| !it.is_stopping.load(SeqCst));
                other.ok_or(refusal)?.cancelling_at(deadline, region, f)
            }
        }
    }

    /// Has a step of `chore` taken after `delay`, unless one is due that will see what the caller has done. If no
    /// thread can be had, the next call tries again.
    pub(crate) fn schedule(self: &Arc<Self>, chore: &Arc<Chore>, delay: Duration) {
        if chore.is_scheduled.load(SeqCst) || chore.is_scheduled.swap(true, SeqCst) {
            return;
        }
        let (timer, own) = (Arc::downgrade(self), Arc::clone(chore));
        let take_step = move || {
            own.is_scheduled.swap(false, SeqCst);
            if let Some(timer) = timer.upgrade().filter(|it| !it.is_stopping.load(SeqCst))
                && let Some(delay) = (own.step)(Instant::now())
            {
                timer.schedule(&own, delay);
            }
        };
        if self.set(Instant::now() + delay, Alarm::Run(Box::new(take_step))).is_err() {
            chore.is_scheduled.store(false, SeqCst);
        }
    }

    fn serve(&self) {
        *self.sleeper.lock().ignore_poison() = Some(shim::current());
        while !self.is_stopping.load(SeqCst) || self.is_awaited() {
            let (due, now) = (self.looks_at.load(SeqCst), Instant::now());
            match due.saturating_sub(self.nanos(now)) {
                _ if due == NEVER => shim::park(),
                left @ 1.. => shim::park_timeout(Duration::from_nanos(left)),
                0 => {
                    self.looks_at.store(NEVER, SeqCst);
                    let next = self.shards.iter().filter_map(|shard| self.ring(shard, now)).min();
                    self.looks_at.fetch_min(next.map_or(NEVER, |at| self.nanos(at)), SeqCst);
                }
            }
        }
    }

    /// Sets off the alarms of a shard that are due by `now`, and gives the time of its next.
    fn ring(&self, shard: &SpinLock<TimerMap<Alarm>>, now: Instant) -> Option<Instant> {
        loop {
            // The wakes come last, or a woken task would spin while it waits to be allowed to end its region.
            let (wakes, mut locked) = (WakeList::default(), shard.lock());
            match locked.pop_due(now) {
                None => return locked.next_deadline(),
                Some(Alarm::Cancel(region)) => {
                    self.cancelling.store(ptr::from_ref(region).addr(), Relaxed);
                    drop(locked);
                    region.cancel_into(&wakes);
                    self.cancelling.store(0, SeqCst);
                }
                Some(Alarm::Awaited(f) | Alarm::Run(f)) => {
                    drop(locked);
                    f();
                }
            }
        }
    }

    /// Whether some code is relying on an alarm in order to go on.
    pub(crate) fn is_awaited(&self) -> bool {
        let is_awaited = |alarm: &Alarm| matches!(alarm, Alarm::Cancel(_) | Alarm::Awaited(_));
        self.shards.iter().any(|shard| shard.lock().values().any(is_awaited))
    }

    /// Ends the thread: now, or after the last `timeout` of a main task that has outlived its scheduler.
    pub(crate) fn stop(&self) {
        self.is_stopping.store(true, SeqCst);
        let thread = self.thread.lock().ignore_poison().take();
        self.unpark();
        let _ = thread.filter(|_| !self.is_awaited()).map(JoinHandle::join);
    }
}
