//! The file that `ChromeTrace` writes, read back by a JSON parser.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use marline::Scheduler;
use marline::diagnostics::ChromeTrace;
use marline::task::{Builder, Place};
use serde_json::Value;

use crate::common::watchdog;
use crate::support::*;

#[derive(Clone, Default)]
struct Bytes(Arc<Mutex<Vec<u8>>>);

impl Write for Bytes {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Bytes {
    fn events(&self, phase: &str) -> Vec<Value> {
        let events: Vec<Value> = serde_json::from_slice(&self.0.lock().unwrap()).unwrap();
        events.into_iter().filter(|event| event["ph"] == phase).collect()
    }
}

fn traced(writer: impl Write + Send + 'static) -> (Scheduler, Arc<ChromeTrace>) {
    let trace = Arc::new(ChromeTrace::new(writer));
    (Scheduler::builder().workers(2).thread_name("a\"b").observer(trace.clone()).build().unwrap(), trace)
}

fn many_tasks(scheduler: &Scheduler) {
    watchdog(|| scheduler.enter(|| marline::scope(|s| (0..2000).for_each(|_| _ = s.spawn(|| ())))));
}

#[test]
fn shows_main_tasks_and_the_parts_of_loops_that_run_apart() {
    let bytes = Bytes::default();
    let (scheduler, trace) = traced(bytes.clone());
    let meet = || {
        let barrier = marline::sync::Barrier::new(2);
        marline::parallel::for_each(0..2, |_| _ = barrier.wait());
    };
    watchdog(|| {
        scheduler.enter(|| {
            meet();
            Builder::new().name("steer").spawn(meet).join().unwrap();
        })
    });
    trace.finish().unwrap();
    assert_eq!(bytes.events("B").len(), bytes.events("E").len());
    let ended =
        bytes.events("X").into_iter().chain(bytes.events("B")).filter(|it| it["args"]["ran until"] == "its end");
    let names = std::collections::BTreeSet::from_iter(ended.map(|it| it["name"].as_str().unwrap().to_owned()));
    assert_eq!(Vec::from_iter(names), ["main task", "part of main task", "part of steer", "steer"]);
}

#[test]
fn has_a_named_track_for_each_thread_and_a_named_slice_for_each_run() {
    const NAME: &str = "say \"hi\"\n\\ \u{1F980}\0";
    let bytes = Bytes::default();
    let (scheduler, trace) = traced(bytes.clone());
    let two_runs = || {
        // The first sleep stands for computing, and the second ends the run.
        std::thread::sleep(BRIEF);
        marline::sleep(BRIEF);
    };
    watchdog(|| {
        scheduler.enter(|| {
            for place in [Place::Worker(0), Place::Worker(1), Place::Main] {
                Builder::new().name(NAME).place(place).spawn(two_runs).join().unwrap();
            }
            in_task(|| marline::scope(|s| _ = s.spawn(|| ()))).unwrap();
        })
    });
    trace.finish().unwrap();

    let tracks: HashMap<_, _> = bytes.events("M").into_iter().map(|it| (it["args"]["name"].clone(), it)).collect();
    let (slices, this) = (bytes.events("X"), std::thread::current());
    assert_eq!(tracks.len(), 3);
    for thread in ["a\"b-0", "a\"b-1", this.name().unwrap()] {
        let track: Vec<_> = slices.iter().filter(|it| it["tid"] == tracks[&Value::from(thread)]["tid"]).collect();
        let [start, length] = ["ts", "dur"].map(|key| move |slice: &Value| slice[key].as_f64().unwrap());
        assert!(track.is_sorted_by(|a, b| start(a) + length(a) <= start(b) + 0.001), "{track:#?}");
        let named: Vec<_> = track.into_iter().filter(|it| it["name"] == NAME).collect();
        assert!(named.len() == 2 && length(named[0]) >= BRIEF.as_micros() as f64, "{named:#?}");
        assert!(named[0]["args"]["ran until"].as_str().unwrap().contains(file!()));
        assert_eq!(named[1]["args"]["ran until"], "its end");
    }
    assert!(slices.iter().any(|it| it["name"].as_str().unwrap().starts_with(file!())), "unnamed: the spawn's line");
}

#[test]
fn is_written_as_it_goes_and_completed_by_a_drop() {
    let bytes = Bytes::default();
    let (scheduler, trace) = traced(bytes.clone());
    many_tasks(&scheduler);
    let early = bytes.0.lock().unwrap().len();
    drop((trace, scheduler));
    assert!(early > 0 && bytes.0.lock().unwrap().len() - early <= 65 * KIB);
    assert_eq!(bytes.events("X").len(), 2000);
}

#[test]
fn finishing_in_a_task_ends_its_slice_and_ignores_the_rest() {
    let bytes = Bytes::default();
    let (scheduler, trace) = traced(bytes.clone());
    watchdog(|| scheduler.spawn(move || trace.finish().and(trace.finish())).join().unwrap().unwrap());
    many_tasks(&scheduler);
    let slices = bytes.events("X");
    assert!(slices.len() == 1 && slices[0]["args"]["ran until"] == "the end of the trace", "{slices:#?}");
}

#[test]
fn an_empty_trace_is_a_whole_file_and_a_bad_path_is_named() {
    let path = std::env::temp_dir().join(format!("marline-empty-trace-{}.json", std::process::id()));
    drop(ChromeTrace::create(&path).unwrap());
    let (text, error) = (std::fs::read(&path).unwrap(), ChromeTrace::create(path.join("below")).unwrap_err());
    std::fs::remove_file(path).unwrap();
    assert!(serde_json::from_slice::<Vec<Value>>(&text).unwrap().is_empty());
    assert!(error.to_string().contains("below"), "{error}");
}

struct Failing(fn() -> io::Error);

impl Write for Failing {
    fn write(&mut self, _: &[u8]) -> io::Result<usize> {
        Err(self.0())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn finish_reports_a_writer_that_failed_or_panicked() {
    let full = || io::Error::from(io::ErrorKind::StorageFull);
    assert_eq!(ChromeTrace::new(Failing(full)).finish().unwrap_err().kind(), io::ErrorKind::StorageFull);
    for (writer, kind) in [(Failing(full), io::ErrorKind::StorageFull), (Failing(|| throw(())), io::ErrorKind::Other)] {
        let (scheduler, trace) = traced(writer);
        many_tasks(&scheduler);
        assert_eq!(trace.finish().unwrap_err().kind(), kind);
    }
}
