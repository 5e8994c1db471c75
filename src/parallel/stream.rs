//! A loop over any iterator, with a limit on the items in flight and results in order.
#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard};

use crate::base::{Defer, IgnorePoison};
use crate::context::{self, strand};
use crate::sync::Event;
use crate::task::{Scope, checkpoint, scope};

/// Calls `f` on the items of any iterator in parallel, and gives the results to `sink` in order. It may wait, and is a
/// cancellation point.
///
/// Items start in order. At most `limit` are in flight, from their `next` until `sink` has returned, so the iterator
/// may be endless. An error from `sink` cancels the items in flight, and is returned once they have ended.
///
/// The iterator and `sink` run on the calling task, so neither has to be `Send`. Finished results go to `sink` before
/// each `next`, but a `next` that waits holds `sink` up meanwhile. Each call of `f` is a task of a [`scope`].
///
/// ```
/// use std::fmt::Write;
///
/// let mut report = String::new();
/// let lines = "to be\nor not to be".lines();
/// marline::parallel::stream(lines, 8, |line| line.split(' ').count(), |words| write!(report, "{words} ")).unwrap();
/// assert_eq!(report, "2 4 ");
/// ```
///
/// # Panics
/// If `limit` is zero, or if the iterator, `f` or `sink` panics. Also if the task of one item is cancelled alone, as by
/// [`exit`](crate::task::exit), since its result would be missing.
#[track_caller]
pub fn stream<I: IntoIterator<Item: Send>, R: Send, E>(
    items: I,
    limit: usize,
    f: impl Fn(I::Item) -> R + Sync,
    mut sink: impl FnMut(R) -> Result<(), E>,
) -> Result<(), E> {
    assert!(limit > 0, "the limit of a stream is 0, and the least is 1");
    let (window, mut items) = (Window::new(f), items.into_iter().fuse());
    let outcome = scope(|scope| {
        let mut in_flight = 0;
        let outcome = loop {
            checkpoint();
            match window.take_oldest() {
                Oldest::Finished(result) => match sink(result) {
                    Ok(()) => in_flight -= 1,
                    Err(error) => break Some(Err(error)),
                },
                Oldest::Lost => break None,
                Oldest::Pending => match (in_flight < limit).then(|| items.next()).flatten() {
                    Some(item) => {
                        window.add(item, scope);
                        in_flight += 1;
                    }
                    None if in_flight == 0 => return Some(Ok(())),
                    None => window.wait_for_oldest(),
                },
            }
        };
        scope.cancel();
        outcome
    });
    outcome.expect("the task of an item of this stream was cancelled, so its result is missing")
}

/// The items in flight.
struct Window<T, R, F> {
    f: F,
    state: Mutex<State<T, R>>,
    /// Signalled when the oldest item has finished, or any has been lost.
    has_news: Event,
}

struct State<T, R> {
    /// A worker starts its newest task first. So a task is not given an item, and takes the oldest when it starts.
    unstarted: VecDeque<T>,
    /// How many tasks have been spawned and have not started.
    spare_tasks: usize,
    /// A place for each item that has started, oldest first.
    results: VecDeque<Option<R>>,
    /// How many results have gone to the sink, wrapping round.
    taken: usize,
    /// A task has ended without a result.
    has_lost_item: bool,
}

enum Oldest<R> {
    Finished(R),
    Pending,
    Lost,
}

impl<T: Send, R: Send, F: Fn(T) -> R + Sync> Window<T, R, F> {
    fn new(f: F) -> Self {
        let (unstarted, results) = Default::default();
        let state = State { unstarted, spare_tasks: 0, results, taken: 0, has_lost_item: false };
        Window { f, state: Mutex::new(state), has_news: Event::auto() }
    }

    fn state(&self) -> MutexGuard<'_, State<T, R>> {
        self.state.lock().ignore_poison()
    }

    #[track_caller]
    fn add<'scope>(&'scope self, item: T, scope: &'scope Scope<'scope, '_>) {
        let mut state = self.state();
        state.unstarted.push_back(item);
        if state.spare_tasks >= state.unstarted.len() {
            return;
        }
        state.spare_tasks += 1;
        drop(state);
        // This is made outside the task, so that it also reports a task that is dropped before it starts.
        let report_loss = Defer(|| {
            self.state().has_lost_item = true;
            self.has_news.signal();
        });
        scope.spawn(move || {
            self.run_oldest(1);
            std::mem::forget(report_loss);
        });
    }

    /// Runs the oldest item that has not started, on behalf of this many `tasks`. False if there is none.
    fn run_oldest(&self, tasks: usize) -> bool {
        let mut state = self.state();
        state.spare_tasks -= tasks;
        let Some(item) = state.unstarted.pop_front() else { return false };
        let number = state.taken.wrapping_add(state.results.len());
        state.results.push_back(None);
        drop(state);
        let result = (self.f)(item);
        let mut state = self.state();
        let place = number.wrapping_sub(state.taken);
        state.results[place] = Some(result);
        drop(state);
        if place == 0 {
            self.has_news.signal();
        }
        true
    }

    fn take_oldest(&self) -> Oldest<R> {
        let mut state = self.state();
        if state.has_lost_item {
            return Oldest::Lost;
        }
        let Some(result) = state.results.pop_front_if(|oldest| oldest.is_some()).flatten() else {
            return Oldest::Pending;
        };
        state.taken = state.taken.wrapping_add(1);
        Oldest::Finished(result)
    }

    /// It may return early.
    #[track_caller]
    fn wait_for_oldest(&self) {
        // An isolated thread runs no task while it waits, and there may be no other thread.
        let run_in_place = || context::with_current(|caller| strand::run(caller, caller.env(), |_| self.run_oldest(0)));
        if !(context::is_isolated() && self.state().results.is_empty() && run_in_place()) {
            self.has_news.wait();
        }
    }
}
