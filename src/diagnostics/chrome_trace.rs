//! A timeline of tasks, in the Trace Event Format.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::panic::Location;
use std::path::Path;
use std::sync::Mutex;
use std::thread::{self, Thread, ThreadId};
use std::time::{Duration, Instant};
use std::{mem, process};

use serde_json::{Value, json};

use super::observer::UnreportedTurn;
use super::{Observer, TaskEvent};
use crate::base::{IgnorePoison, impl_debug};
use crate::runtime::Moment;
use crate::task::Task;

const BUFFER: usize = 64 << 10;

/// An [`Observer`] that writes a file for [Perfetto](https://ui.perfetto.dev). It needs the feature `chrome-trace`.
///
/// Each thread has a track with the thread's name. Each run of a task, from a start or resume to a park or finish, is
/// a slice with the task's name, or else the line of its spawn. Main tasks have slices too, and so have the parts of
/// a loop or a `join` that run apart from the rest, under the name `part of` their task. Those two kinds are
/// pairs of begin and end events, so each complete event (`"ph":"X"`) is one run of a spawned task. Times are real
/// ones, in a simulation too.
///
/// Slices are written as they end, by the thread that ran them, under one lock and through a buffer of 64 KiB. So the
/// memory does not grow with their number, but a slow writer holds the workers up. Dropping the trace completes the
/// file, and only [`finish`](Self::finish) reports an error.
///
/// ```
/// use std::sync::Arc;
/// use marline::diagnostics::ChromeTrace;
///
/// let path = std::env::temp_dir().join(format!("trace-{}.json", std::process::id()));
/// let trace = Arc::new(ChromeTrace::create(&path)?);
/// let scheduler = marline::Scheduler::builder().observer(trace.clone()).build()?;
/// marline::task::Builder::new().name("load").spawn_on(&scheduler, || ()).join()?;
/// trace.finish()?;
/// assert!(std::fs::read_to_string(&path)?.contains(r#""name":"load""#));
/// # std::fs::remove_file(path)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct ChromeTrace {
    /// `None` once it has been finished.
    recording: Mutex<Option<Recording>>,
}

/// A JSON array, written an element at a time.
struct Recording {
    writer: BufWriter<Box<dyn Write + Send>>,
    /// Nothing is written after the first error.
    status: io::Result<()>,
    origin: Instant,
    /// The number of each track whose name has been written. The array is empty as long as this is.
    tracks: HashMap<ThreadId, usize>,
    runs: HashMap<ThreadId, Run>,
}

/// A slice that has begun.
struct Run {
    /// `None` for a part of a `join` that was called outside any task.
    task: Option<Task>,
    is_part: bool,
    track: usize,
    began: Duration,
}

impl ChromeTrace {
    /// A trace that goes to a file, which is created or emptied. That blocks the thread, and is no cancellation point.
    ///
    /// # Errors
    /// If the file cannot be created. The message has its path.
    pub fn create(path: impl AsRef<Path>) -> io::Result<ChromeTrace> {
        let path = path.as_ref();
        let named =
            |error: io::Error| io::Error::new(error.kind(), format!("cannot create {}: {error}", path.display()));
        File::create(path).map(ChromeTrace::new).map_err(named)
    }

    /// A trace that goes to `writer`, which needs no buffer of its own. Never waits.
    ///
    /// The writer is called as an [`Observer`] is, so it must not wait for a task.
    pub fn new(writer: impl Write + Send + 'static) -> ChromeTrace {
        let writer = BufWriter::with_capacity(BUFFER, Box::new(writer) as Box<dyn Write + Send>);
        let (tracks, runs) = Default::default();
        let recording = Recording { writer, status: Ok(()), origin: Instant::now(), tracks, runs };
        ChromeTrace { recording: Mutex::new(Some(recording)) }
    }

    /// Ends the slices that are still open, and completes the file. Later events are ignored, and later calls do
    /// nothing. It blocks the thread while it writes, and is no cancellation point.
    ///
    /// # Errors
    /// The first error of any write since the trace began.
    pub fn finish(&self) -> io::Result<()> {
        let Some(mut recording) = self.recording.lock().ignore_poison().take() else { return Ok(()) };
        for run in mem::take(&mut recording.runs).into_values() {
            recording.write_run(&run, Instant::now(), "the end of the trace");
        }
        let Recording { mut writer, status, tracks, .. } = recording;
        let end: &[u8] = if tracks.is_empty() { b"[]\n" } else { b"\n]\n" };
        let closed = status.and_then(|()| writer.write_all(end)).and_then(|()| writer.flush());
        // A plain drop would try a writer that has failed once more.
        drop(writer.into_parts());
        closed
    }

    fn begin_run(&self, task: Option<&Task>, is_part: bool) {
        let Some(recording) = &mut *self.recording.lock().ignore_poison() else { return };
        let thread = thread::current();
        let track = recording.tracks.get(&thread.id()).copied().unwrap_or_else(|| recording.add_track(&thread));
        let run = Run { task: task.cloned(), is_part, track, began: recording.origin.elapsed() };
        recording.runs.insert(thread.id(), run);
    }

    fn park(&self, waits_at: Option<&Location<'_>>) {
        self.end_run(waits_at.map(|site| format!("a wait at {site}")).as_deref().unwrap_or("a child ran in place"));
    }

    fn end_run(&self, until: &str) {
        // Before the lock, so that a wait for it is no part of the slice.
        let now = Instant::now();
        let Some(recording) = &mut *self.recording.lock().ignore_poison() else { return };
        if let Some(run) = recording.runs.remove(&thread::current().id()) {
            recording.write_run(&run, now, until);
        }
    }
}

impl Observer for ChromeTrace {
    fn on_start(&self, event: &TaskEvent<'_>) {
        self.begin_run(Some(event.task()), false);
    }

    fn on_park(&self, event: &TaskEvent<'_>) {
        self.park(event.waits_at());
    }

    fn on_resume(&self, event: &TaskEvent<'_>) {
        self.begin_run(Some(event.task()), false);
    }

    fn on_finish(&self, _: &TaskEvent<'_>) {
        self.end_run("its end");
    }

    fn on_unreported_turn(&self, turn: &UnreportedTurn<'_>) {
        match turn.moment {
            Moment::Spawn => {}
            Moment::Start | Moment::Resume => self.begin_run(turn.task, turn.is_side),
            Moment::Park(waits_at) => self.park(waits_at),
            Moment::Finish => self.end_run("its end"),
        }
    }
}

impl Recording {
    fn add_track(&mut self, thread: &Thread) -> usize {
        let track = self.tracks.len() + 1;
        let args = json!({ "name": thread.name().map_or_else(|| format!("thread {track}"), String::from) });
        self.push(&json!({ "ph": "M", "name": "thread_name", "pid": process::id(), "tid": track, "args": args }));
        self.tracks.insert(thread.id(), track);
        track
    }

    fn write_run(&mut self, run: &Run, ended: Instant, until: &str) {
        let micros = |time: Duration| time.as_nanos() as f64 / 1000.0;
        let task = run.task.as_ref();
        let spawned_at = task.map(|task| task.spawned_at().to_string());
        let name = match task {
            Some(task) if task.is_main() => "main task",
            _ => task.and_then(Task::name).or(spawned_at.as_deref()).unwrap_or("a thread's work"),
        };
        let mut event = json!({
            "name": format!("{}{name}", if run.is_part { "part of " } else { "" }),
            "pid": process::id(),
            "tid": run.track,
            "ts": micros(run.began),
            "args": { "task": task.map(|task| task.id().to_string()), "spawned at": spawned_at, "ran until": until },
        });
        let ended = (ended - self.origin).max(run.began);
        if run.is_part || task.is_some_and(Task::is_main) {
            event["ph"] = "B".into();
            self.push(&event);
            self.push(&json!({ "ph": "E", "pid": process::id(), "tid": run.track, "ts": micros(ended) }));
        } else {
            (event["ph"], event["dur"]) = ("X".into(), micros(ended - run.began).into());
            self.push(&event);
        }
    }

    fn push(&mut self, element: &Value) {
        if self.status.is_ok() {
            let lead = if self.tracks.is_empty() { b"[\n" } else { b",\n" };
            // It stays if the write does not return.
            self.status = Err(io::Error::other("the trace's writer panicked"));
            self.status =
                self.writer.write_all(lead).and_then(|()| Ok(serde_json::to_writer(&mut self.writer, element)?));
        }
    }
}

impl Drop for ChromeTrace {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}

impl_debug!([] ChromeTrace, |_| {} ..);
