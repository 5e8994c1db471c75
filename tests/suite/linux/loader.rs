//! Use inside a library's constructor. glibc holds its loader's lock there, and a new thread needs that lock to start.

use std::ffi::CString;
use std::process::{self, Command};
use std::sync::OnceLock;
use std::{env, fs};

use marline::Scheduler;
use marline::scheduler::Affinity;

use crate::common::{in_child, runner};
use crate::support::*;

/// Loads a new library whose constructor calls `f`.
fn in_constructor(f: extern "C" fn()) {
    let library = env::temp_dir().join(format!("marline-constructor-{}.so", process::id()));
    let source = library.with_extension("c");
    let address = f as usize;
    fs::write(&source, format!("__attribute__((constructor)) void run(void) {{ ((void (*)(void)){address}ul)(); }}"))
        .unwrap();
    assert!(Command::new("cc").args(["-shared", "-fPIC", "-o"]).args([&library, &source]).status().unwrap().success());
    let path = CString::new(library.to_str().unwrap()).unwrap();
    // SAFETY: the path ends with a zero, and the library only calls a safe function.
    assert!(!unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) }.is_null());
    for file in [library, source] {
        fs::remove_file(file).unwrap();
    }
}

#[test]
fn a_constructor_can_start_schedulers_and_spawn_on_them_even_from_a_pinned_thread() {
    static RAN: Counter = Counter::new();
    static OWN: OnceLock<Scheduler> = OnceLock::new();
    extern "C" fn first_use() {
        marline::spawn(|| RAN.bump());
        OWN.get_or_init(|| Scheduler::builder().background_workers(1).build().unwrap()).spawn(|| RAN.bump());
    }
    // The compiler at hand builds for the host.
    if runner().is_some() {
        return;
    }
    in_child(|| {
        // The watchdog's `exit` would wait for the loader's lock too.
        // SAFETY: the call has no preconditions.
        unsafe { libc::alarm(AMPLE.as_secs() as u32) };
        let pinned = Scheduler::builder().workers(1).affinity(Affinity::one_each(0..1024)).build().unwrap();
        pinned.run(|| std::thread::spawn(|| in_constructor(first_use)).join().unwrap());
        hold_thread_until(|| RAN.get() == 2);
    })
    .assert_finished();
}
