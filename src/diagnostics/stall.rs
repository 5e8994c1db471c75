//! Noticing that tasks cannot go on.
//!
//! While any thread of a scheduler is at work, the timer thread *looks* at their counters, which holds nobody up. Only
//! if those allow a stall does a spare thread take a dump. A symptom that every dump has shown for long is reported.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::Dump;
use super::snapshot::Entry;
use crate::base::tuning::STALL;
use crate::base::{IgnorePoison, warn};
use crate::context::{cancel, unwind};
use crate::runtime::{self, HeldLoop, Progress, Role, Runtime};
use crate::task::{TaskId, inspect};

/// How long a stall must last, and what to call then.
pub(crate) type OnStall = (Duration, Arc<dyn Fn(&Dump) + Send + Sync>);

const DUMPS_PER_STALL: u32 = 5;
const LOOKS_PER_DUMP: u32 = 4;
/// A dump holds the workers up for about a quarter of a microsecond for each stack. So the time between two is at least
/// this many microseconds for each: by default, and if the user has asked for reports.
const DEFAULT_REST: u32 = 100;
const ASKED_REST: u32 = 5;
/// A thread is blocked if it runs for less than one part in this many. One of low priority may just lack a core.
const BLOCKED_SHARE: u32 = 500;
const BLOCKED_SHARE_IF_LOW: u32 = 5000;

/// Something wrong, with whatever would change if it came right.
#[derive(PartialEq, Eq, Hash)]
enum Symptom {
    Cycle(Vec<Option<TaskId>>),
    Stuck { thread: usize, role: Role, since: Duration },
    AllBlocked { since: Duration },
    Standstill { events: u64 },
    HeldBack { events: u64, loops: Vec<HeldLoop> },
}

pub(crate) struct StallWatcher {
    runtime: Weak<Runtime>,
    on_stall: Option<OnStall>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// How long the scheduler has been watched. Time in which the whole process was stopped hardly counts.
    clock: Duration,
    last_look: Option<Instant>,
    threads: Vec<Thread>,
    last_dump: Duration,
    events_at_dump: u64,
    /// Whether the last dump had any.
    has_tasks: bool,
    /// Since when each has been seen; `None` once it has been reported.
    symptoms: HashMap<Symptom, Option<Duration>>,
}

struct Thread {
    progress: Progress,
    cpu_time: Option<Duration>,
    /// Since when it has stayed in one task.
    held_since: Option<Duration>,
    /// Since when it has also used next to no processor time.
    blocked_since: Option<Duration>,
}

impl StallWatcher {
    pub(crate) fn new(runtime: Weak<Runtime>, on_stall: Option<OnStall>) -> StallWatcher {
        StallWatcher { runtime, on_stall, state: Mutex::default() }
    }

    fn after(&self) -> Duration {
        self.on_stall.as_ref().map_or(STALL, |(after, _)| *after)
    }

    /// The time between two looks.
    pub(crate) fn period(&self) -> Duration {
        (self.after().min(STALL) / (DUMPS_PER_STALL * LOOKS_PER_DUMP)).max(Duration::from_millis(1))
    }

    /// The timer thread's step. Says when to take the next, unless a thread that goes to work will ask for it.
    pub(crate) fn look(self: &Arc<Self>, now: Instant) -> Option<Duration> {
        let runtime = self.runtime.upgrade()?;
        // The thread that is making a report asks for a look afterwards.
        let mut state = self.state.try_lock().ok()?;
        state.update(runtime.workers.progress(), now, self.period());
        let is_any_at_work = state.threads.iter().any(|thread| is_at_work(&thread.progress));
        if !self.may_be_stalled(&state) && (is_any_at_work || !state.has_new_held_loops(&runtime)) {
            state.symptoms.retain(|symptom, _| !matches!(symptom, Symptom::Stuck { .. } | Symptom::AllBlocked { .. }));
            return is_any_at_work.then(|| self.period());
        }
        let rest = Duration::from_micros(if self.on_stall.is_some() { ASKED_REST } else { DEFAULT_REST }.into());
        let interval = (self.after() / DUMPS_PER_STALL).max(rest * runtime.tasks.metrics().stacks as u32);
        if state.clock - state.last_dump >= interval {
            state.last_dump = state.clock;
            drop(state);
            let (watcher, shared) = (Arc::clone(self), Arc::clone(&runtime));
            // With no thread to be had, the next dump is tried as usual.
            runtime.on_spare_thread(move || {
                shared.run_own_thread(|| unwind::catch(|| watcher.examine(&shared)).unwrap_or_else(cancel::discard));
                watcher.state.clear_poison();
                shared.watch_for_stalls();
            });
        }
        Some(self.period())
    }

    /// Since when the thread has been in a state that is a stall if its other tasks are ready.
    fn stuck_since(&self, thread: &Thread) -> Option<Duration> {
        if self.on_stall.is_some() { thread.held_since } else { thread.blocked_since }
    }

    fn may_be_stalled(&self, state: &State) -> bool {
        let may_be_in_cycle = state.threads.iter().any(|thread| thread.progress.waits_for_others > 0);
        let is_new = state.events() != state.events_at_dump;
        let is_unreported = state.symptoms.values().any(Option::is_some);
        // Waiting tasks may also come to a standstill with no event, when another thread's `blocking` call ends.
        let may_stand_still = self.on_stall.is_some() && (is_new || state.has_tasks && state.symptoms.is_empty());
        (may_be_in_cycle && is_new)
            || is_unreported
            || may_stand_still
            || state.threads.iter().any(|thread| self.stuck_since(thread).is_some())
    }

    /// Takes a dump, and reports the symptoms that have lasted.
    fn examine(&self, runtime: &Runtime) {
        let mut state = self.state.lock().ignore_poison();
        let (mut dump, now) = (Dump::of(runtime), state.clock);
        (state.events_at_dump, state.has_tasks) = (state.events(), !dump.entries.is_empty());
        let mut headlines = Vec::new();
        let mut before = std::mem::take(&mut state.symptoms);
        for symptom in self.symptoms(&state, runtime, &dump) {
            let mut since = before.remove(&symptom).unwrap_or(Some(now));
            if let Some(since) = since.take_if(|since| now - *since >= self.after()) {
                headlines.push(headline(&symptom, now - since, &mut dump));
            }
            state.symptoms.insert(symptom, since);
        }
        if !headlines.is_empty() {
            headlines.dedup();
            dump.headline = Some(headlines.join("\n"));
            match &self.on_stall {
                Some((_, report)) => report(&dump),
                None => warn(format_args!("{dump}")),
            }
        }
    }

    fn symptoms(&self, state: &State, runtime: &Runtime, dump: &Dump) -> Vec<Symptom> {
        let cycle = |cycle: &Vec<usize>| {
            let mut ids = dump.ids(cycle);
            ids.sort();
            Symptom::Cycle(ids)
        };
        let mut symptoms: Vec<_> = dump.cycles.iter().map(cycle).collect();

        let mut has_ready: Vec<_> = state.threads.iter().map(|thread| thread.progress.has_pinned_jobs).collect();
        let now = Instant::now();
        for entry in dump.entries.iter().filter(|entry| is_ready(entry, now)) {
            // A guest may have entered since the last look.
            if let Some(has_ready) = has_ready.get_mut(entry.thread) {
                *has_ready = true;
            }
        }
        for (index, thread) in state.threads.iter().enumerate() {
            if let Some(since) = self.stuck_since(thread).filter(|_| has_ready[index]) {
                symptoms.push(Symptom::Stuck { thread: index, role: thread.progress.role, since });
            }
        }

        let starts_jobs = |thread: &&Thread| match thread.progress.role {
            Role::Pool(_) => true,
            role => role == Role::Guest && runtime.workers.len() == 0,
        };
        let blocked: Option<Vec<_>> = state.threads.iter().filter(starts_jobs).map(|it| it.blocked_since).collect();
        if let Some(since) = blocked.and_then(|all| all.into_iter().max())
            && runtime.has_queued_jobs()
            && symptoms.is_empty()
        {
            symptoms.push(Symptom::AllBlocked { since });
        }

        let all_wait = state.threads.iter().all(|it| it.progress.is_idle) && !has_ready.contains(&true);
        if all_wait && symptoms.is_empty() && !runtime.has_pending_wake() {
            if let Some(held_back) = state.held_back(runtime) {
                symptoms.push(held_back);
            } else if self.on_stall.is_some() && !dump.entries.is_empty() {
                symptoms.push(Symptom::Standstill { events: state.events() });
            }
        }
        symptoms
    }
}

impl State {
    fn events(&self) -> u64 {
        self.threads.iter().map(|thread| thread.progress.events).sum()
    }

    fn held_back(&self, runtime: &Runtime) -> Option<Symptom> {
        let loops = runtime.loops.held();
        (!loops.is_empty()).then(|| Symptom::HeldBack { events: self.events(), loops })
    }

    fn has_new_held_loops(&self, runtime: &Runtime) -> bool {
        self.held_back(runtime).is_some_and(|symptom| !self.symptoms.contains_key(&symptom))
    }

    fn update(&mut self, progress: Vec<Progress>, now: Instant, period: Duration) {
        let elapsed = self.last_look.replace(now).map_or(period, |last| now - last);
        let last_look = self.clock;
        self.clock += elapsed.min(period + STALL / DUMPS_PER_STALL);
        let mut earlier = std::mem::take(&mut self.threads).into_iter();
        for progress in progress {
            let is_unchanged = |it: &Thread| (it.progress.role, it.progress.events) == (progress.role, progress.events);
            let held =
                earlier.next().filter(|it| is_unchanged(it) && is_at_work(&it.progress) && is_at_work(&progress));
            let cpu_time = is_at_work(&progress).then(|| progress.cpu_time()).flatten();
            let is_low = matches!(progress.role, Role::Background | Role::Dedicated { is_low: true });
            let allowance = elapsed / if is_low { BLOCKED_SHARE_IF_LOW } else { BLOCKED_SHARE };
            let is_blocked = |it: &&Thread| it.cpu_time.zip(cpu_time).is_some_and(|(then, now)| now < then + allowance);
            self.threads.push(Thread {
                progress,
                cpu_time,
                held_since: held.as_ref().map(|it| it.held_since.unwrap_or(last_look)),
                blocked_since: held.as_ref().filter(is_blocked).map(|it| it.blocked_since.unwrap_or(last_look)),
            });
        }
    }
}

fn is_at_work(progress: &Progress) -> bool {
    !progress.is_idle || progress.is_shut
}

fn is_ready(entry: &Entry, now: Instant) -> bool {
    entry.wait().is_some_and(|wait| wait.is_over || wait.deadline.is_some_and(|at| at <= now))
}

fn headline(symptom: &Symptom, lasted: Duration, dump: &mut Dump) -> String {
    match *symptom {
        Symptom::Cycle(_) => "stall: tasks are waiting for each other".into(),
        Symptom::AllBlocked { .. } => {
            format!("stall: every worker has been blocked for {lasted:.1?} while tasks are queued")
        }
        Symptom::Standstill { .. } => {
            format!(
                "stall: every task has been waiting for {lasted:.1?}: a deadlock, unless another thread will wake one"
            )
        }
        Symptom::HeldBack { ref loops, .. } => {
            let lines = loops.iter().map(|HeldLoop { site, limit, .. }| {
                format!(
                    "stall: nothing has run for {lasted:.1?} while the loop at {site}, whose limit is {limit}, may be \
                     holding items back; an item may wait for a later one only if `limit` is no less than \
                     the length"
                )
            });
            lines.collect::<BTreeSet<_>>().into_iter().collect::<Vec<_>>().join("\n")
        }
        Symptom::Stuck { thread, role, .. } => {
            dump.stalled.push(thread);
            let running = dump.entries.iter().find(|entry| entry.thread == thread && entry.wait().is_none());
            let culprit = running.map(|entry| format!(", held by {}", Dump::name(entry))).unwrap_or_default();
            format!("stall: {role} has not switched for {lasted:.1?} while its tasks are ready{culprit}")
        }
    }
}

/// What every simulation calls, on its one thread, when no task can go on: gives a dump, and cancels the main tasks.
pub(crate) fn describe_deadlock() -> String {
    runtime::with_current(|runtime| {
        let text = Dump::of(runtime).to_string();
        runtime.workers.visit_tasks(|_, record, _| inspect::cancel_if_main(record));
        text
    })
}
