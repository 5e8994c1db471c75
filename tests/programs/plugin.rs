//! A shared library that uses marline, for `host.c` to load and unload.

use std::time::Duration;

/// Installs the fault handler, and starts no thread.
#[unsafe(no_mangle)]
extern "C" fn run_a_fiber() {
    marline::fiber::scope(|s| s.spawn(|| ()).switch_to());
}

/// Leaves a task that will call `later` when the library has been closed.
#[unsafe(no_mangle)]
extern "C" fn leave_a_task(is_closed: extern "C" fn() -> bool, later: extern "C" fn()) {
    marline::spawn(move || {
        while !is_closed() {
            // The sleep only paces the loop.
            marline::sleep(Duration::from_millis(1));
        }
        later();
    });
}

/// Starts the timer thread, and installs no handler.
#[unsafe(no_mangle)]
extern "C" fn time_out() {
    marline::task::timeout(Duration::from_millis(1), || marline::sleep(Duration::MAX)).unwrap_err();
}
