//! A snapshot as text.

use std::collections::{BTreeMap, HashMap};
use std::fmt::{self, Display, Formatter};
use std::panic::Location;

use super::snapshot::{self, Entry, Subjects};
use crate::runtime::Runtime;
use crate::task::TaskId;
use crate::wait::Reason;

/// How many tasks of a group or a cycle, and how many cycles, are shown unless all are asked for.
const SHOWN: usize = 16;

/// What every started task of a scheduler was doing at one moment, to be printed.
///
/// Tasks that were spawned at one line and wait at another form a group, of which `{}` shows 16 and `{:#}` all. The
/// text is for people, and may change. A task that blocks its thread shows as running, as does one that waits under an
/// [`isolate`](crate::task::isolate) with no children.
///
/// ```
/// let scheduler = marline::Scheduler::new()?;
/// let sleeper = marline::task::Builder::new().name("idler");
/// let sleeper = sleeper.spawn_on(&scheduler, || marline::sleep(std::time::Duration::MAX));
/// while !scheduler.dump().to_string().contains("sleeping at") {}
/// println!("{}", scheduler.dump());
/// sleeper.cancel();
/// # Ok::<(), std::io::Error>(())
/// ```
#[must_use = "a dump shows nothing until it is printed"]
pub struct Dump {
    pub(super) headline: Option<String>,
    /// The threads whose tasks are shown first.
    pub(super) stalled: Vec<usize>,
    pub(super) entries: Vec<Entry>,
    pub(super) cycles: Vec<Vec<usize>>,
    subjects: Subjects,
    workers: usize,
    queued: usize,
    /// By the entry's index.
    backtraces: HashMap<usize, String>,
}

/// What the tasks of a group have in common, in the order in which groups are shown.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Group<'a> {
    /// Whether the wait goes on, what it is for, and where it is.
    wait: Option<(bool, Reason, &'static Location<'static>)>,
    spawned_at: Option<&'static Location<'static>>,
    backtrace: Option<&'a str>,
}

impl Dump {
    pub(crate) fn of(runtime: &Runtime) -> Dump {
        let entries = snapshot::take(runtime);
        let headline =
            entries.is_none().then(|| "the tasks cannot be listed: the system refused a memory barrier".into());
        let mut entries = entries.unwrap_or_default();
        entries.sort_by_key(|entry| (entry.task.as_ref().map(|task| task.id), entry.join.is_some()));
        let is_counted = |entry: &&Entry| entry.join.is_none() && entry.task.as_ref().is_some_and(|it| !it.is_main);
        let queued = runtime.tasks.metrics().live.saturating_sub(entries.iter().filter(is_counted).count());
        let subjects = Subjects::of(&entries);
        let (cycles, workers) = (subjects.cycles(&entries), runtime.workers.len());
        Dump { headline, stalled: Vec::new(), entries, cycles, subjects, workers, queued, backtraces: HashMap::new() }
    }

    #[cfg(feature = "backtrace")]
    pub(crate) fn with_backtraces(runtime: &Runtime) -> Dump {
        use crate::runtime::Worker;
        let answer_own = || _ = Worker::if_current(Worker::answer_backtrace_requests);
        let captured: HashMap<_, _> = runtime.workers.backtraces(answer_own).into_iter().collect();
        let dump = Dump::of(runtime);
        let text = |entry: &Entry| Some(captured.get(&(entry.record, entry.wait()?.site))?.to_string());
        let backtraces = dump.entries.iter().enumerate().filter_map(|(index, it)| Some((index, text(it)?))).collect();
        Dump { backtraces, ..dump }
    }

    pub(super) fn ids(&self, indices: &[usize]) -> Vec<Option<TaskId>> {
        indices.iter().map(|&index| self.entries[index].task.as_ref().map(|task| task.id)).collect()
    }

    pub(super) fn name(entry: &Entry) -> impl Display {
        fmt::from_fn(move |f| {
            let Some(task) = &entry.task else { return f.write_str("a join side of no task") };
            let side = if entry.join.is_some() { "a join side of " } else { "" };
            write!(f, "{side}{}task {}", if task.is_main { "main " } else { "" }, task.id)?;
            if let Some(name) = &task.name {
                write!(f, " {name:?}")?;
            }
            Ok(())
        })
    }

    fn write_cycle(&self, f: &mut Formatter<'_>, cycle: &[usize]) -> fmt::Result {
        writeln!(f, "\ndeadlock: a cycle of waits")?;
        write_some(f, cycle.len(), |f, step| {
            let (from, to) = (&self.entries[cycle[step]], Dump::name(&self.entries[cycle[(step + 1) % cycle.len()]]));
            let Some(wait) = from.wait() else { return Ok(()) };
            let link = if wait.reason.is_lock() { "held by" } else { "which needs" };
            writeln!(f, "  {} is {} at {}, {link} {to}", Dump::name(from), wait.reason.activity(), wait.site)
        })
    }

    fn write_group(&self, f: &mut Formatter<'_>, group: &Group<'_>, mut members: Vec<&Entry>) -> fmt::Result {
        write!(f, "\n{} ", members.len())?;
        match group.wait {
            None => f.write_str("running")?,
            Some((true, reason, site)) => write!(f, "{} at {site}", reason.activity())?,
            Some((false, reason, site)) => write!(f, "ready after {} at {site}", reason.activity())?,
        }
        if let Some(site) = group.spawned_at {
            write!(f, ", spawned at {site}")?;
        }
        writeln!(f)?;
        members.sort_by_key(|entry| !self.stalled.contains(&entry.thread));
        write_some(f, members.len(), |f, member| {
            let entry = members[member];
            write!(f, "  {} on {}", Dump::name(entry), entry.role)?;
            match (entry.wait().filter(|wait| !wait.is_over).map(|wait| wait.reason), self.subjects.blocking(entry)) {
                (Some(reason), &[holder]) if reason.is_lock() => {
                    write!(f, ", held by {}", Dump::name(&self.entries[holder]))?
                }
                (Some(reason), _) if reason.is_lock() => f.write_str(", held by none of these tasks alone")?,
                (Some(Reason::JoinHandle), &[task]) => write!(f, ", for {}", Dump::name(&self.entries[task]))?,
                _ => {}
            }
            writeln!(f)
        })?;
        group.backtrace.unwrap_or_default().lines().try_for_each(|line| writeln!(f, "  | {line}"))
    }
}

/// Calls `write` with the index of each of `count` items that is to be shown, and counts the rest.
fn write_some(f: &mut Formatter, count: usize, write: impl Fn(&mut Formatter, usize) -> fmt::Result) -> fmt::Result {
    let shown = if f.alternate() { count } else { count.min(SHOWN) };
    (0..shown).try_for_each(|index| write(f, index))?;
    if shown < count { writeln!(f, "  and {} more", count - shown) } else { Ok(()) }
}

impl Display for Dump {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if let Some(headline) = &self.headline {
            writeln!(f, "{headline}")?;
        }
        writeln!(f, "{} started, {} queued, {} workers", self.entries.len(), self.queued, self.workers)?;
        write_some(f, self.cycles.len(), |f, cycle| self.write_cycle(f, &self.cycles[cycle]))?;
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (index, entry) in self.entries.iter().enumerate() {
            let group = Group {
                wait: entry.wait().map(|wait| (!wait.is_over, wait.reason, wait.site)),
                spawned_at: entry.task.as_ref().map(|task| task.spawned_at),
                backtrace: self.backtraces.get(&index).map(String::as_str),
            };
            groups.entry(group).or_default().push(entry);
        }
        groups.into_iter().try_for_each(|(group, members)| self.write_group(f, &group, members))
    }
}

impl fmt::Debug for Dump {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}
