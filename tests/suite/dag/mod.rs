//! Graphs.

mod building;
mod failures;
mod limit;
mod options;
mod pools;
mod resources;
mod shapes;
mod transient;

use std::error::Error;

use marline::dag::RunError;

fn failed(error: &RunError) -> Vec<String> {
    let failed: Vec<(&str, &dyn Error)> = error.failed().collect();
    failed.iter().map(|(name, cause)| format!("{name}: {cause}")).collect()
}

fn skipped(error: &RunError) -> Vec<&str> {
    error.skipped().collect()
}
