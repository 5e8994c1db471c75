//! Remembering which loops are over before another worker could be of any help.
//!
//! Sharing a loop costs microseconds, and only its items can show whether it is worth that. So a thread notes how long
//! each kind of loop has taken when others wanted a share, and runs the brief ones without offering any. This is only a
//! hint: if a loop lasts after all, an idle worker takes its share within a fraction of a millisecond (see
//! `runtime::queue::forks`).

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::base::Defer;
use crate::runtime::Worker;

/// A loop that takes no longer than this when it is shared is tried alone.
const LONGEST_SHARED: Duration = Duration::from_micros(25);
/// It stays alone for as long as it then takes no longer than this.
const LONGEST_ALONE: Duration = Duration::from_micros(8);
/// How many loops go by between two that are timed, while they run alone.
const UNTIMED_ALONE: u8 = 15;
/// How many are shared after one that was too long alone. That may have been an accident, such as an interrupt.
const UNTIMED_SHARED: u8 = 3;
const SLOTS: usize = 8;

#[derive(Clone, Copy)]
struct Hint {
    kind: usize,
    /// It holds for loops up to this length.
    len: usize,
    is_brief: bool,
    /// How many more loops follow it without being timed.
    untimed: u8,
    /// What `untimed` becomes when a loop is next too long alone.
    penalty: u8,
}

const NO_HINT: Hint = Hint { kind: 0, len: 0, is_brief: false, untimed: 0, penalty: UNTIMED_SHARED };

thread_local! {
    static HINTS: [Cell<Hint>; SLOTS] = const { [const { Cell::new(NO_HINT) }; SLOTS] };
}

/// For a loop that begins while an idle worker wants a share. The result must be kept until the loop has ended.
///
/// `kind` is an address that tells the loop's code from that of others.
pub(super) fn keep_if_brief(kind: usize, len: usize) -> impl Sized {
    let slot = (kind >> 4 ^ kind >> 8) % SLOTS;
    let known = Some(HINTS.with(|hints| hints[slot].get())).filter(|hint| hint.kind == kind && len <= hint.len);
    let mut hint = known.unwrap_or(Hint { kind, len, ..NO_HINT });
    let alone = hint.is_brief.then(keep_alone).flatten();
    let start = (hint.untimed == 0).then(Instant::now);
    Defer(move || {
        // The closure owns `alone`, which thus lasts as long as the result.
        let was_alone = alone.is_some();
        match start {
            Some(start) => hint.learn(was_alone, start.elapsed()),
            None => hint.untimed -= 1,
        }
        HINTS.with(|hints| hints[slot].set(hint));
    })
}

/// Offers no forks to idle workers until the result is dropped, if that is possible.
pub(super) fn keep_alone() -> Option<impl Sized> {
    let is_put_off = Worker::with_current(|worker| worker.is_some_and(Worker::put_off_fork_request));
    is_put_off.then(|| Defer(|| Worker::with_current(|worker| worker.map_or((), Worker::request_attention))))
}

impl Hint {
    fn learn(&mut self, was_alone: bool, took: Duration) {
        self.is_brief = took <= if was_alone { LONGEST_ALONE } else { LONGEST_SHARED };
        (self.untimed, self.penalty) = match (was_alone, self.is_brief) {
            (true, true) => (UNTIMED_ALONE, UNTIMED_SHARED),
            (true, false) => (self.penalty, self.penalty.saturating_mul(2)),
            (false, _) => (0, self.penalty),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_that_is_quick_only_when_shared_is_tried_alone_ever_more_rarely() {
        let mut hint = NO_HINT;
        let pauses = [(); 4].map(|()| {
            hint.learn(false, LONGEST_SHARED);
            assert!(hint.is_brief && hint.untimed == 0);
            hint.learn(true, 2 * LONGEST_ALONE);
            assert!(!hint.is_brief);
            hint.untimed
        });
        assert_eq!(pauses, [3, 6, 12, 24]);
    }
}
