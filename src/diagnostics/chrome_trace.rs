//! A timeline of tasks, in the Trace Event Format.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::panic::Location;
use std::path::Path;
use std::sync::{Mutex, MutexGuard};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};
use std::{fmt, process};

use serde_json::{Value, json};

use super::observer::UnreportedTurn;
use super::{Observer, TaskEvent};
use crate::base::IgnorePoison;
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

struct Recording {
    output: Output,
    origin: Instant,
    tracks: HashMap<ThreadId, Track>,
}

struct Track {
    number: usize,
    run: Option<Run>,
}

struct Run {
    /// `None` for a part of a `join` that was called outside any task.
    task: Option<Task>,
    is_part: bool,
    began: Duration,
}

/// A JSON array, written an element at a time.
struct Output {
    writer: BufWriter<Box<dyn Write + Send>>,
    is_empty: bool,
    /// Nothing is written after the first error.
    status: io::Result<()>,
}

impl ChromeTrace {
    /// A trace that goes to a file, which is created or emptied.
    ///
    /// # Errors
    /// If the file cannot be created. The message has its path.
    pub fn create(path: impl AsRef<Path>) -> io::Result<ChromeTrace> {
        let path = path.as_ref();
        let named =
            |error: io::Error| io::Error::new(error.kind(), format!("cannot create {}: {error}", path.display()));
        File::create(path).map(ChromeTrace::new).map_err(named)
    }

    /// A trace that goes to `writer`, which needs no buffer of its own.
    pub fn new(writer: impl Write + Send + 'static) -> ChromeTrace {
        let output =
            Output { writer: BufWriter::with_capacity(BUFFER, Box::new(writer)), is_empty: true, status: Ok(()) };
        let recording = Recording { output, origin: Instant::now(), tracks: HashMap::new() };
        ChromeTrace { recording: Mutex::new(Some(recording)) }
    }

    /// Ends the slices that are still open, and completes the file. Later events are ignored, and later calls do
    /// nothing. It blocks the thread while it writes, and is no cancellation point.
    ///
    /// # Errors
    /// The first error of any write since the trace began.
    pub fn finish(&self) -> io::Result<()> {
        let Some(Recording { mut output, origin, tracks }) = self.lock().take() else { return Ok(()) };
        for Track { number, run } in tracks.into_values() {
            if let Some(run) = run {
                run.write(&mut output, number, origin.elapsed(), "the end of the trace");
            }
        }
        output.close()
    }

    fn lock(&self) -> MutexGuard<'_, Option<Recording>> {
        self.recording.lock().ignore_poison()
    }

    fn begin_run(&self, task: Option<&Task>, is_part: bool) {
        let Some(Recording { output, origin, tracks }) = &mut *self.lock() else { return };
        let (thread, number) = (thread::current(), tracks.len() + 1);
        let track = tracks.entry(thread.id()).or_insert_with(|| {
            let name = thread.name().map_or_else(|| format!("thread {number}"), String::from);
            let args = json!({ "name": name });
            output
                .push(&json!({ "ph": "M", "name": "thread_name", "pid": process::id(), "tid": number, "args": args }));
            Track { number, run: None }
        });
        track.run = Some(Run { task: task.cloned(), is_part, began: origin.elapsed() });
    }

    fn park(&self, waits_at: Option<&Location<'_>>) {
        self.end_run(waits_at.map(|site| format!("a wait at {site}")).as_deref().unwrap_or("a child ran in place"));
    }

    fn end_run(&self, until: &str) {
        // Before the lock, so that a wait for it is no part of the slice.
        let now = Instant::now();
        let Some(Recording { output, origin, tracks }) = &mut *self.lock() else { return };
        if let Some(track) = tracks.get_mut(&thread::current().id())
            && let Some(run) = track.run.take()
        {
            run.write(output, track.number, now - *origin, until);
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

impl Run {
    fn write(&self, output: &mut Output, track: usize, ended: Duration, until: &str) {
        let micros = |time: Duration| time.as_nanos() as f64 / 1000.0;
        let task = self.task.as_ref();
        let spawned_at = task.map(|task| task.spawned_at().to_string());
        let name = match task {
            Some(task) if task.is_main() => "main task",
            _ => task.and_then(Task::name).or(spawned_at.as_deref()).unwrap_or("a thread's work"),
        };
        let mut event = json!({
            "name": format!("{}{name}", if self.is_part { "part of " } else { "" }),
            "pid": process::id(),
            "tid": track,
            "ts": micros(self.began),
            "args": { "task": task.map(|task| task.id().to_string()), "spawned at": spawned_at, "ran until": until },
        });
        let ended = ended.max(self.began);
        if self.is_part || task.is_some_and(Task::is_main) {
            event["ph"] = "B".into();
            output.push(&event);
            output.push(&json!({ "ph": "E", "pid": process::id(), "tid": track, "ts": micros(ended) }));
        } else {
            (event["ph"], event["dur"]) = ("X".into(), micros(ended - self.began).into());
            output.push(&event);
        }
    }
}

impl Output {
    fn push(&mut self, element: &Value) {
        if self.status.is_ok() {
            let lead = if std::mem::take(&mut self.is_empty) { b"[\n" } else { b",\n" };
            // It stays if the write does not return.
            self.status = Err(io::Error::other("the trace's writer panicked"));
            self.status =
                self.writer.write_all(lead).and_then(|()| Ok(serde_json::to_writer(&mut self.writer, element)?));
        }
    }

    fn close(self) -> io::Result<()> {
        let Output { mut writer, is_empty, status } = self;
        let closed = status.and_then(|()| writer.write_all(if is_empty { b"[]\n" } else { b"\n]\n" }));
        let closed = closed.and_then(|()| writer.flush());
        // A plain drop would try a writer that has failed once more.
        drop(writer.into_parts());
        closed
    }
}

impl Drop for ChromeTrace {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}

impl fmt::Debug for ChromeTrace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChromeTrace").finish_non_exhaustive()
    }
}
