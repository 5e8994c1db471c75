//! Measurements held against their targets.

use marline_benches::Target;

use crate::results::Measured;
use crate::units;

pub struct Verdict {
    /// The figure as the table shows it.
    pub figure: String,
    pub met: bool,
}

/// `None` where the target says nothing at this worker count, or a figure that it needs is missing.
pub fn judge(target: Target, measured: &Measured, workers: usize) -> Option<Verdict> {
    let own = measured.median(subject(target), workers)?;
    let under = |value, bound, show: fn(f64) -> String| Verdict { figure: show(value), met: value <= bound };
    let over = |value, bound| Verdict { figure: units::ratio(value), met: value >= bound };
    Some(match target {
        Target::Ratio { peer, at_most, .. } => {
            under(own.nanos / measured.median(peer, workers)?.nanos, at_most, units::ratio)
        }
        Target::Speedup { of, at_least } if workers == 2 => over(measured.median(of, 1)?.nanos / own.nanos, at_least),
        Target::Speedup { .. } => return None,
        Target::Share { at_least, .. } => over(measured.median("ideal", workers)?.nanos / own.nanos, at_least),
        Target::Time { at_most, .. } => under(own.nanos, at_most.as_nanos() as f64, units::time),
        Target::Memory { at_most, .. } => under(own.peak_bytes, at_most as f64, units::bytes),
        Target::MemoryEach { at_most, .. } => under(own.peak_bytes / measured.n() as f64, at_most as f64, units::bytes),
    })
}

pub fn subject(target: Target) -> &'static str {
    let (Target::Ratio { of, .. }
    | Target::Speedup { of, .. }
    | Target::Share { of, .. }
    | Target::Time { of, .. }
    | Target::Memory { of, .. }
    | Target::MemoryEach { of, .. }) = target;
    of
}

pub fn describe(target: Target) -> String {
    match target {
        Target::Ratio { of, peer, at_most } => format!("{of} / {peer} ≤ {at_most:?}"),
        Target::Speedup { of, at_least } => format!("{of}'s speed-up on 2 workers ≥ {at_least}"),
        Target::Share { of, at_least } => format!("{of}'s share of the ideal speed ≥ {at_least}"),
        Target::Time { of, at_most } => format!("{of} ≤ {at_most:?}"),
        Target::Memory { of, at_most } => format!("{of}'s peak memory ≤ {}", units::bytes(at_most as f64)),
        Target::MemoryEach { of, at_most } => format!("{of}'s memory per task ≤ {}", units::bytes(at_most as f64)),
    }
}
