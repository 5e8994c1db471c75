//! Noticing that tasks cannot go on.
//!
//! While any thread of a scheduler is at work, the timer thread *looks* at their counters, which holds nobody up. Only
//! if those allow a stall does a spare thread take a dump. A symptom that every dump has shown for long is reported.
//!
//! [`StallWatcher`] reads the scheduler and the clock. [`Policy`] decides, from its arguments alone.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::Dump;
use crate::base::tuning::STALL;
use crate::base::{IgnorePoison, warn};
use crate::context::{cancel, unwind};
use crate::runtime::{self, HeldLoop, ParkedWait, Progress, Purpose, Role, Runtime};
use crate::task::{self, TaskId};

/// How long a stall must last, and what to call then.
pub(crate) type OnStall = (Duration, Arc<dyn Fn(&Dump) + Send + Sync>);

const DUMPS_PER_STALL: u32 = 5;
const LOOKS_PER_DUMP: u32 = 4;
/// A dump holds the workers up for about a quarter of a microsecond for each stack. So the time between two is at least
/// this many microseconds for each: by default, and if the user has asked for reports.
const DEFAULT_REST: u64 = 100;
const ASKED_REST: u64 = 5;
/// A thread is blocked if it runs for less than one part in this many. One of low priority may just lack a core.
const BLOCKED_SHARE: u32 = 500;
const BLOCKED_SHARE_IF_LOW: u32 = 5000;

/// Something that one dump shows, and that is wrong if the threads bear it out for long.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Symptom {
    Cycle(BTreeSet<Option<TaskId>>),
    /// The thread with this index keeps tasks of its own waiting.
    Stuck(usize, Role),
    /// The workers keep queued tasks waiting.
    AllBlocked,
    /// Nothing runs or is about to, while these loops may be holding items back.
    Standstill(Vec<HeldLoop>),
}

pub(crate) struct StallWatcher {
    runtime: Weak<Runtime>,
    on_stall: Option<OnStall>,
    policy: Mutex<Policy>,
}

impl StallWatcher {
    pub(crate) fn new(runtime: Weak<Runtime>, on_stall: Option<OnStall>) -> StallWatcher {
        let policy = Policy { asked: on_stall.as_ref().map(|(after, _)| *after), ..Policy::default() };
        StallWatcher { runtime, on_stall, policy: Mutex::new(policy) }
    }

    /// The time between two looks.
    pub(crate) fn period(&self) -> Duration {
        let after = self.on_stall.as_ref().map_or(STALL, |(after, _)| STALL.min(*after));
        (after / (DUMPS_PER_STALL * LOOKS_PER_DUMP)).max(Duration::from_millis(1))
    }

    /// The timer thread's step. Says when to take the next, unless a thread that goes to work will ask for it.
    pub(crate) fn look(self: &Arc<Self>, now: Instant) -> Option<Duration> {
        let runtime = self.runtime.upgrade()?;
        // The thread that is making a report asks for a look afterwards.
        let mut policy = self.policy.try_lock().ok()?;
        policy.look(runtime.workers.progress(&runtime.queues.main), now);
        let is_any_at_work = policy.threads.iter().any(|thread| thread.is_at_work);
        if !policy.may_be_stalled(if is_any_at_work { Vec::new() } else { runtime.loops.held() }) {
            return is_any_at_work.then(|| self.period());
        }
        if policy.is_dump_due(runtime.tasks.metrics().stacks) {
            policy.last_dump = policy.clock;
            drop(policy);
            let (watcher, shared) = (Arc::clone(self), Arc::clone(&runtime));
            // With no thread to be had, the next dump is tried as usual.
            let _ = runtime.pool.execute(Purpose::Spare, move || {
                shared.run_own_thread(|| unwind::catch(|| watcher.examine(&shared)).unwrap_or_else(cancel::discard));
                watcher.policy.clear_poison();
                shared.watch_for_stalls();
            });
        }
        Some(self.period())
    }

    /// Takes a dump, and reports the symptoms that have lasted.
    fn examine(&self, runtime: &Runtime) {
        let mut policy = self.policy.lock().ignore_poison();
        let mut dump = Dump::of(runtime);
        let lasting = policy.judge(symptoms(runtime, &dump), !dump.entries.is_empty());
        let lines: BTreeSet<_> = lasting.iter().flat_map(|(it, lasted)| describe(it, *lasted, &mut dump)).collect();
        dump.headline = lines.iter().map(|line| format!("stall: {line}")).reduce(|text, line| text + "\n" + &line);
        match &self.on_stall {
            _ if lasting.is_empty() => {}
            Some((_, report)) => report(&dump),
            None => warn(format_args!("{dump}")),
        }
    }
}

/// What the scheduler shows at this moment, with the symptoms that name a culprit first.
fn symptoms(runtime: &Runtime, dump: &Dump) -> Vec<Symptom> {
    let (threads, now) = (runtime.workers.progress(&runtime.queues.main), Instant::now());
    let is_over = |wait: &ParkedWait| wait.is_over || wait.deadline.is_some_and(|at| at <= now);
    let ready: BTreeSet<_> = dump.entries.iter().filter(|e| e.wait().is_some_and(is_over)).map(|e| e.thread).collect();
    let awaited = threads.iter().enumerate().filter(|(index, it)| it.has_pinned_jobs || ready.contains(index));
    let mut symptoms: Vec<_> = awaited.map(|(index, it)| Symptom::Stuck(index, it.role)).collect();
    let is_still = symptoms.is_empty() && runtime.is_at_standstill();
    symptoms.extend(dump.cycles.iter().map(|cycle| Symptom::Cycle(dump.ids(cycle).into_iter().collect())));
    symptoms.extend(runtime.has_queued_jobs().then_some(Symptom::AllBlocked));
    symptoms.extend(is_still.then(|| Symptom::Standstill(runtime.loops.held())));
    symptoms
}

/// The lines of a report's head. A thread that is stuck is also marked in the dump.
fn describe(symptom: &Symptom, lasted: Duration, dump: &mut Dump) -> Vec<String> {
    let held_back = |HeldLoop { site, limit, .. }: &HeldLoop| {
        format!(
            "nothing has run for {lasted:.1?} while the loop at {site}, whose limit is {limit}, may be holding items \
             back; an item may wait for a later one only if `limit` is no less than the length"
        )
    };
    vec![match *symptom {
        Symptom::Cycle(_) => "tasks are waiting for each other".into(),
        Symptom::AllBlocked => format!("every worker has been blocked for {lasted:.1?} while tasks are queued"),
        Symptom::Standstill(ref loops) if !loops.is_empty() => return loops.iter().map(held_back).collect(),
        Symptom::Standstill(_) => {
            format!("every task has been waiting for {lasted:.1?}: a deadlock, unless another thread will wake one")
        }
        Symptom::Stuck(thread, role) => {
            dump.stalled.push(thread);
            let running = dump.entries.iter().find(|entry| entry.thread == thread && entry.wait().is_none());
            let culprit = running.map(|entry| format!(", held by {}", Dump::name(entry))).unwrap_or_default();
            format!("{role} has not switched for {lasted:.1?} while its tasks are ready{culprit}")
        }
    }]
}

/// All of its times but `last_look` are readings of `clock`.
#[derive(Default)]
struct Policy {
    /// After how long the user wants a report. Without that, only a stall that cannot be ordinary counts.
    asked: Option<Duration>,
    /// How long the scheduler has been watched. Time in which the whole process was stopped hardly counts.
    clock: Duration,
    last_look: Option<Instant>,
    threads: Vec<Progress>,
    /// By the thread's index: since when it has stayed in one task, and since when it has also hardly run.
    held: HashMap<usize, (Duration, Option<Duration>)>,
    last_event: Duration,
    last_dump: Duration,
    /// Whether there has been an event since the last dump, and whether that dump had any tasks.
    is_new: bool,
    has_tasks: bool,
    /// Since when dumps have shown each symptom with this [onset](Policy::onset); `None` once it has been reported.
    seen: HashMap<(Symptom, Duration), Option<Duration>>,
}

impl Policy {
    fn look(&mut self, threads: Vec<Progress>, now: Instant) {
        let (elapsed, last_look) = (now - self.last_look.replace(now).unwrap_or(now), self.clock);
        self.clock += elapsed.min(STALL / DUMPS_PER_STALL);
        let held = self.threads.iter().zip(&threads).enumerate().filter_map(|(index, (old, new))| {
            let is_held = (old.role, old.events) == (new.role, new.events) && old.is_at_work && new.is_at_work;
            let is_low = matches!(new.role, Role::Background | Role::Dedicated { is_low: true });
            let allowance = elapsed / if is_low { BLOCKED_SHARE_IF_LOW } else { BLOCKED_SHARE };
            let is_blocked = old.cpu_time.zip(new.cpu_time).is_some_and(|(old, new)| new < old + allowance);
            let (since, blocked_since) = self.held.get(&index).copied().unwrap_or((last_look, None));
            is_held.then(|| (index, (since, is_blocked.then(|| blocked_since.unwrap_or(last_look)))))
        });
        self.held = held.collect();
        let events = |threads: &[Progress]| threads.iter().map(|thread| thread.events).sum::<u64>();
        if events(&threads) != events(&self.threads) {
            (self.last_event, self.is_new) = (self.clock, true);
        }
        self.threads = threads;
    }

    /// Whether a dump might show a symptom that has yet to be reported. `loops` are those held while nothing runs.
    fn may_be_stalled(&self, loops: Vec<HeldLoop>) -> bool {
        let is_explained = self.seen.keys().any(|(it, _)| matches!(it, Symptom::Cycle(_) | Symptom::Standstill(_)));

        (self.is_new && self.threads.iter().any(|thread| thread.may_be_in_cycle))
            || self.seen.values().any(Option::is_some)
            // Waiting tasks may also come to a standstill with no event, when another thread's `blocking` call ends.
            || (self.asked.is_some() && (self.is_new || (self.has_tasks && !is_explained)))
            || self.held.keys().any(|&thread| self.stuck_since(thread).is_some())
            || (!loops.is_empty() && !self.seen.contains_key(&(Symptom::Standstill(loops), self.last_event)))
    }

    fn is_dump_due(&self, stacks: usize) -> bool {
        let rest = Duration::from_micros(self.asked.map_or(DEFAULT_REST, |_| ASKED_REST) * stacks as u64);
        self.clock - self.last_dump >= rest.max(self.asked.unwrap_or(STALL) / DUMPS_PER_STALL)
    }

    /// Takes in what a dump shows, and gives the symptoms to report, each with how long it has lasted.
    fn judge(&mut self, symptoms: Vec<Symptom>, has_tasks: bool) -> Vec<(Symptom, Duration)> {
        (self.is_new, self.has_tasks) = (false, has_tasks);
        let (before, mut lasting) = (std::mem::take(&mut self.seen), Vec::new());
        for symptom in symptoms {
            let Some(onset) = self.onset(&symptom) else { continue };
            let mut since = before.get(&(symptom.clone(), onset)).copied().unwrap_or(Some(self.clock));
            let ripe = since.take_if(|since| self.clock - *since >= self.asked.unwrap_or(STALL));
            lasting.extend(ripe.map(|since| (symptom.clone(), self.clock - since)));
            self.seen.insert((symptom, onset), since);
        }
        lasting
    }

    /// A time that would change if the symptom came right, or `None` if the threads do not bear it out.
    fn onset(&self, symptom: &Symptom) -> Option<Duration> {
        let has_pool = self.threads.iter().any(|thread| matches!(thread.role, Role::Pool(_)));
        let starts_jobs = |role| matches!((role, has_pool), (Role::Pool(_), _) | (Role::Guest(_), false));
        let workers = (0..self.threads.len()).filter(|&index| starts_jobs(self.threads[index].role));
        match symptom {
            Symptom::Cycle(_) => Some(Duration::ZERO),
            Symptom::Stuck(thread, _) => self.stuck_since(*thread),
            // The other two say less than any that this dump has shown already.
            _ if !self.seen.is_empty() => None,
            Symptom::AllBlocked => workers.map(|it| self.held.get(&it)?.1).reduce(|a, b| Some(a?.max(b?)))?,
            Symptom::Standstill(loops) if loops.is_empty() && !(self.asked.is_some() && self.has_tasks) => None,
            Symptom::Standstill(_) => Some(self.last_event),
        }
    }

    /// Since when the thread has been in a state that is a stall if its other tasks are ready.
    fn stuck_since(&self, thread: usize) -> Option<Duration> {
        self.held.get(&thread).and_then(|&(since, blocked_since)| self.asked.map_or(blocked_since, |_| Some(since)))
    }
}

/// What every simulation calls, on its one thread, when no task can go on: gives a dump, and cancels the main tasks.
pub(crate) fn describe_deadlock() -> String {
    runtime::with_current(|runtime| {
        let text = Dump::of(runtime).to_string();
        runtime.workers.visit_tasks(|_, record, _| task::cancel_if_main(record));
        text
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEP: Duration = Duration::from_millis(500);
    const ASKED: Option<Duration> = Some(STALL);
    const WORKER: Role = Role::Pool(0);
    const STUCK: Symptom = Symptom::Stuck(0, WORKER);
    const CYCLE: Symptom = Symptom::Cycle(BTreeSet::new());
    const STANDSTILL: Symptom = Symptom::Standstill(Vec::new());

    fn blocked(role: Role) -> Progress {
        Progress {
            role,
            events: 1,
            is_at_work: true,
            may_be_in_cycle: false,
            has_pinned_jobs: false,
            cpu_time: Some(Duration::ZERO),
        }
    }

    /// A thread that has run for one part in `share` of its `steps`.
    fn computing(role: Role, steps: u32, share: u32) -> Progress {
        Progress { cpu_time: Some(STEP * steps / share), ..blocked(role) }
    }

    fn idle() -> Progress {
        Progress { is_at_work: false, cpu_time: None, ..blocked(WORKER) }
    }

    #[derive(Default)]
    struct Outcome {
        dumps: usize,
        reports: Vec<(Symptom, Duration)>,
    }

    /// Watches for a minute a scheduler that has these `threads` at each step, and whose every dump has `symptoms`.
    fn watch(asked: Option<Duration>, symptoms: &[Symptom], threads: impl Fn(u32) -> Vec<Progress>) -> Outcome {
        let (mut policy, start) = (Policy { asked, ..Policy::default() }, Instant::now());
        let loops = || if let [.., Symptom::Standstill(loops)] = symptoms { loops.clone() } else { Vec::new() };
        let mut outcome = Outcome::default();
        for step in 0..120 {
            policy.look(threads(step), start + STEP * step);
            if policy.may_be_stalled(loops()) && policy.is_dump_due(1) {
                policy.last_dump = policy.clock;
                outcome.dumps += 1;
                outcome.reports.extend(policy.judge(symptoms.to_vec(), true));
            }
        }
        outcome
    }

    impl Outcome {
        fn is_only(&self, symptom: Symptom) -> bool {
            self.reports == [(symptom, STALL)]
        }
    }

    #[test]
    fn a_blocked_thread_is_reported_once_if_its_tasks_are_ready() {
        assert!(watch(None, &[STUCK], |_| vec![blocked(WORKER)]).is_only(STUCK));
        assert!(watch(None, &[], |_| vec![blocked(WORKER)]).reports.is_empty());
    }

    #[test]
    fn a_thread_that_computes_is_reported_only_if_the_user_has_asked() {
        let threads = |step| vec![computing(WORKER, step, 10)];
        assert_eq!(watch(None, &[STUCK], threads).dumps, 0);
        assert!(watch(ASKED, &[STUCK], threads).is_only(STUCK));
    }

    #[test]
    fn a_thread_of_low_priority_may_run_for_less_and_not_be_blocked() {
        let reports = |role| watch(None, &[Symptom::Stuck(0, role)], |step| vec![computing(role, step, 1000)]).reports;
        assert_eq!([WORKER, Role::Background].map(|role| reports(role).len()), [1, 0]);
    }

    #[test]
    fn an_event_starts_the_time_afresh() {
        let reports = |steps_to_an_event: u32| {
            let thread = |step: u32| Progress { events: (step / steps_to_an_event).into(), ..blocked(WORKER) };
            watch(None, &[STUCK], |step| vec![thread(step)]).reports.len()
        };
        assert_eq!([20, 40].map(reports), [0, 3]);
    }

    #[test]
    fn queued_tasks_are_reported_if_every_thread_that_could_start_them_is_blocked() {
        let is_reported = |threads: &[Progress]| {
            watch(None, &[Symptom::AllBlocked], |_| threads.to_vec()).is_only(Symptom::AllBlocked)
        };
        assert!(is_reported(&[
            blocked(WORKER),
            blocked(Role::Pool(1)),
            Progress { role: Role::Guest(runtime::GuestKind::Entered), ..idle() }
        ]));
        assert!(is_reported(&[blocked(Role::Guest(runtime::GuestKind::Entered))]));
        assert!(!is_reported(&[idle(), blocked(Role::Pool(1)), blocked(Role::Guest(runtime::GuestKind::Entered))]));
        assert!(!is_reported(&[blocked(Role::Background)]));
    }

    #[test]
    fn a_symptom_that_names_a_culprit_hides_those_that_do_not() {
        assert!(watch(None, &[STUCK, Symptom::AllBlocked], |_| vec![blocked(WORKER)]).is_only(STUCK));
        assert!(watch(ASKED, &[CYCLE, STANDSTILL], |_| vec![idle()]).is_only(CYCLE));
    }

    #[test]
    fn a_cycle_is_reported_once_whatever_else_runs_and_even_beside_its_like() {
        let threads = |step: u32| vec![Progress { events: step.into(), may_be_in_cycle: true, ..idle() }];
        assert!(watch(None, &[CYCLE], threads).is_only(CYCLE));
        assert_eq!(watch(None, &[CYCLE, CYCLE], threads).reports.len(), 2);
    }

    #[test]
    fn a_standstill_is_reported_only_if_the_user_has_asked_or_a_loop_is_held() {
        assert_eq!(watch(None, &[STANDSTILL], |_| vec![idle()]).dumps, 0);
        let held = HeldLoop { site: std::panic::Location::caller(), limit: 1, callers_time: None };
        for (asked, symptom) in [(ASKED, STANDSTILL), (None, Symptom::Standstill(vec![held]))] {
            let outcome = watch(asked, std::slice::from_ref(&symptom), |_| vec![idle()]);
            assert!(outcome.is_only(symptom));
            assert_eq!(outcome.dumps, 1 + DUMPS_PER_STALL as usize, "the watch ends with the report");
        }
    }

    #[test]
    fn time_in_which_the_process_was_stopped_hardly_counts() {
        let (mut policy, start) = (Policy::default(), Instant::now());
        for time in [Duration::ZERO, STEP, 100 * STALL] {
            policy.look(vec![blocked(WORKER)], start + time);
            assert!(policy.judge(vec![STUCK], true).is_empty());
        }
    }

    #[test]
    fn dumps_are_rarer_with_very_many_stacks() {
        let policy = |asked| Policy { asked, clock: STALL / DUMPS_PER_STALL, ..Policy::default() };
        assert_eq!([1000, 100_000].map(|stacks| policy(None).is_dump_due(stacks)), [true, false]);
        assert_eq!([100_000, 1_000_000].map(|stacks| policy(ASKED).is_dump_due(stacks)), [true, false]);
    }
}
