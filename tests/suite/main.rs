//! The library as its users see it, one module to a topic. One binary, because each costs a link.

#[path = "../common/mod.rs"]
mod common;
mod support;

mod abandoned;
mod async_bridge;
mod background;
mod backtrace;
mod barrier;
mod blocking;
mod busy_threads;
mod cancel;
mod careless;
mod channel;
#[cfg(feature = "chrome-trace")]
mod chrome_trace;
mod complete_result;
mod condvar;

mod contract;
mod dag;
mod dedicated;
mod default_scheduler;
mod defaults;
mod dump;
mod effect;
mod event;
mod every_wait;
mod fairness;
mod fiber;
mod handoff;
mod harbour;
mod isolate;
mod limits;
mod mixed;
mod monitor;
mod mutex;
mod observer;
mod on_cancel;
mod once;
mod order;
mod order_corners;
mod overflow;
mod panic_hook;
mod panicking_messages;
mod panics;
mod parallel;
mod parallel_blocks;
mod parallel_forms;
mod parallel_iterators;
mod parallel_random;
#[cfg(feature = "rayon")]
mod parallel_rayon;
mod parallel_sort;
mod parallel_stream;
mod placement;
mod polling;
mod pool;
mod priority;
mod run;
mod rw_lock;
mod scheduler;
mod scope;
mod select;
mod semaphore;
mod shutdown;
mod simulate;
mod sleep_until;
mod spread;
mod stall;
mod task;
mod task_state;
mod ticket;
mod timeout;
#[cfg(feature = "tracing")]
mod tracing_spans;
mod unstarted;
mod unwinding;
mod unwinding_neighbour;
mod wait_group;
mod wait_sites;
mod wakeups;
mod while_running;
mod with_stack;

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;
// The test is written for the DWARF unwinder that comes with glibc, and a sanitizer may put off a signal.
#[cfg(all(target_os = "linux", target_env = "gnu", target_pointer_width = "64", not(sanitizer)))]
mod sampling;
#[cfg(windows)]
#[path = "sampling_windows.rs"]
mod sampling;
#[cfg(windows)]
mod windows;
