//! Noticing that tasks cannot go on.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Dump;
use super::snapshot::Entry;
use crate::runtime::{self, Progress, Role, Runtime};
use crate::task::{TaskId, inspect};

pub(crate) type OnStall = Arc<dyn Fn(&Dump) + Send + Sync>;

const SHORTEST_PERIOD: Duration = Duration::from_millis(1);
/// A snapshot holds the workers up, so the next waits this many times as long as it took.
const REST: u32 = 20;

/// Something wrong, with whatever would change if it came right.
#[derive(PartialEq, Eq, Hash)]
enum Symptom {
    Cycle(Vec<Option<TaskId>>),
    Stuck { thread: usize, role: Role, progress: u64 },
    Standstill { progress: u64 },
}

struct Watcher {
    after: Duration,
    report: OnStall,
    /// Since when each has been seen; `None` once it has been reported.
    symptoms: HashMap<Symptom, Option<Instant>>,
    next_look: Instant,
}

pub(crate) fn watch(runtime: &Runtime, after: Duration, report: OnStall) -> io::Result<()> {
    let mut watcher = Watcher { after, report, symptoms: HashMap::new(), next_look: Instant::now() };
    runtime
        .start_watchdog((after / 4).max(SHORTEST_PERIOD), move |runtime| watcher.look(runtime))
        .map_err(|error| io::Error::new(error.kind(), format!("cannot start the thread for on_stall: {error}")))
}

fn is_ready(entry: &Entry, now: Instant) -> bool {
    entry.wait().is_some_and(|wait| wait.is_over || wait.deadline.is_some_and(|at| at <= now))
}

fn symptoms(runtime: &Runtime, dump: &Dump, threads: &[Progress], now: Instant) -> Vec<Symptom> {
    let cycle = |cycle: &Vec<usize>| {
        let mut ids = dump.ids(cycle);
        ids.sort();
        Symptom::Cycle(ids)
    };
    let mut symptoms: Vec<_> = dump.cycles.iter().map(cycle).collect();
    let mut has_ready = vec![false; threads.len()];
    for entry in dump.entries.iter().filter(|entry| is_ready(entry, now)) {
        // A guest may have entered since the threads were taken.
        if let Some(has_ready) = has_ready.get_mut(entry.thread) {
            *has_ready = true;
        }
    }
    let stuck = threads.iter().enumerate().filter(|&(thread, progress)| has_ready[thread] && !progress.is_idle);
    symptoms.extend(stuck.map(|(thread, progress)| Symptom::Stuck {
        thread,
        role: progress.role,
        progress: progress.events,
    }));
    let all_wait =
        !dump.entries.is_empty() && threads.iter().all(|progress| progress.is_idle) && !has_ready.contains(&true);
    if all_wait && symptoms.is_empty() && !runtime.has_pending_wake() {
        symptoms.push(Symptom::Standstill { progress: threads.iter().map(|progress| progress.events).sum() });
    }
    symptoms
}

impl Watcher {
    fn look(&mut self, runtime: &Runtime) {
        let now = Instant::now();
        if now < self.next_look {
            return;
        }
        let (threads, mut dump) = (runtime.workers.progress(), Dump::of(runtime));
        self.next_look = now + now.elapsed() * REST;
        let mut headlines = Vec::new();
        let mut before = std::mem::take(&mut self.symptoms);
        for symptom in symptoms(runtime, &dump, &threads, now) {
            let mut since = before.remove(&symptom).unwrap_or(Some(now));
            if let Some(since) = since.take_if(|since| now - *since >= self.after) {
                headlines.push(headline(&symptom, now - since, &mut dump));
            }
            self.symptoms.insert(symptom, since);
        }
        if !headlines.is_empty() {
            headlines.dedup();
            dump.headline = Some(headlines.join("\n"));
            (self.report)(&dump);
        }
    }
}

fn headline(symptom: &Symptom, lasted: Duration, dump: &mut Dump) -> String {
    match *symptom {
        Symptom::Cycle(_) => "stall: tasks are waiting for each other".into(),
        Symptom::Standstill { .. } => {
            format!(
                "stall: every task has been waiting for {lasted:.1?}: a deadlock, unless another thread will wake one"
            )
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
