//! marline measured beside its peers.
//!
//! Each workload is written once per library, in [`workloads`] or, for Go and oneTBB, in `peers/`. Two front ends
//! drive that code, both from this folder:
//!
//! ```sh
//! cargo run --release -- --help    # `compare`: every peer, a process per run, a table and a chart
//! cargo run --release -- curve     # the same, for the shapes that show scaling with the cores
//! cargo bench                      # criterion: the Rust libraries, in one process
//! ```
//!
//! A second program, `cargo run --release --bin scaling`, compares marline with itself at ten times the size. A third,
//! `cargo run --release --bin programs`, measures whole programs, whose speed depends on where their tasks are placed.
//!
//! Memory and core counts come from Linux's `/proc` and `sched_setaffinity`, so the package runs only there.

mod bench;
pub mod kernels;
pub mod pools;
pub mod process;
mod tally;
mod workload;
pub mod workloads;

pub use bench::{Bench, Body, Sample};
pub use workload::{Code, Figure, Implementation, Pace, Peer, Sweep, Target, Workload};
