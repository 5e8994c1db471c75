//! A loop over any iterator, with a limit on the items in flight and results in order.
//!
//! The caller reads the iterator and feeds the sink. While it waits inside `next`, a *stand-in* feeds the sink: a
//! second fiber on the same thread, which runs as part of the caller.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use crate::base::{Defer, SpinLock};
use crate::context::unwind::{self, Cancellation, Payload};
use crate::context::{self, Env, Region, cancel};
use crate::runtime::{self, Worker};
use crate::sync::{Event, Mutex};
use crate::task::{Scope, checkpoint, scope, with_stack};

/// The stack that a sink which is called from a thread's own may be counting on. `with_stack` gives twice what it is
/// asked for.
const MAIN_THREAD_STACK: usize = 8 << 20;

/// Calls `f` on the items of any iterator in parallel, and gives the results to `sink` in order. It may wait, and is a
/// cancellation point.
///
/// Items start in order. At most `limit` are in flight, from their `next` until `sink` has returned, so the iterator
/// may be endless. An error from `sink` skips the items that have not started and cancels a `next` that is waiting. It
/// is returned once the other items have finished.
///
/// The iterator and `sink` run on the calling thread, so neither has to be `Send`. Finished results go to `sink` before
/// each `next`, and while `next` is in one of marline's waits, unless the call is inside an effect handler, a generator
/// or a fiber of your own. So `next` must not wait while it has borrowed a `RefCell` that `sink` needs. The calls of
/// `f` are made by the tasks of a [`scope`], and may share their task-locals.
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
    let (mut items, mut error) = (items.into_iter(), None);
    let sink = &mut |result| sink(result).map_err(|failure| error = Some(failure)).is_ok();
    run(&mut || items.next(), limit, &f, sink);
    error.map_or(Ok(()), Err)
}

#[track_caller]
fn run<T: Send, R: Send>(
    next: &mut dyn FnMut() -> Option<T>,
    limit: usize,
    f: &(dyn Fn(T) -> R + Sync),
    sink: &mut dyn FnMut(R) -> bool,
) {
    let (unstarted, spare_tasks, results, taken, has_lost_item, is_reading, is_closed) = Default::default();
    let state = SpinLock::new(State { unstarted, spare_tasks, results, taken, has_lost_item, is_reading, is_closed });
    let window = Window { f, state, for_caller: Event::auto(), for_stand_in: Event::auto() };
    // A stack that can be suspended by its own code may leave a stand-in running for good.
    let may_have_stand_in = !context::with_current(Region::may_leave_stack);
    let (in_flight, end) = Default::default();
    let outlet = Outlet { window: &window, sink: Mutex::new(sink), limit, may_have_stand_in, in_flight, end };
    let mut run = || unwind::catch(|| scope(|scope| outlet.feed(scope, next))).err();
    let thrown = cancel::shield_if_unwinding(|| {
        // SAFETY: only `switch_to` could leave this stack, for a fiber that is made and ended inside this call.
        if may_have_stand_in { unsafe { runtime::with_fibers(run) } } else { run() }
    });
    match (outlet.end.take(), thrown) {
        (Some(End::Thrown(payload)), other) => {
            cancel::discard(other);
            unwind::resume(payload)
        }
        (Some(End::Done), Some(payload)) if Cancellation::of(&payload).is_some_and(|it| it.target.is_none()) => {}
        (_, Some(payload)) => unwind::resume(payload),
        (Some(End::Lost), None) => {
            checkpoint();
            panic!("the task of an item of this stream was cancelled, so its result is missing")
        }
        (_, None) => {}
    }
}

enum End {
    /// Every result has gone to the sink, or the sink has failed.
    Done,
    Lost,
    /// The sink has unwound in the stand-in.
    Thrown(Payload),
}

/// The side of a stream that stays on the caller's thread.
struct Outlet<'a, T, R> {
    window: &'a Window<'a, T, R>,
    /// Gives false if it has failed. The lock is one of ours, since the sink may wait.
    sink: Mutex<&'a mut dyn FnMut(R) -> bool>,
    limit: usize,
    may_have_stand_in: bool,
    in_flight: Cell<usize>,
    end: RefCell<Option<End>>,
}

impl<T: Send, R: Send> Outlet<'_, T, R> {
    fn has_ended(&self) -> bool {
        self.end.borrow().is_some()
    }

    /// The caller's work.
    fn feed<'s>(&'s self, scope: &'s Scope<'s, '_>, next: &mut dyn FnMut() -> Option<T>) {
        // The caller cancels the outer region to end the stand-in's wait, which cancels the inner one to end the
        // caller's.
        let mut feed = |sinking: &Region, reading: &Region| {
            let mut stand_in = None;
            let start_stand_in = || {
                if self.may_have_stand_in && stand_in.is_none() {
                    // SAFETY: it is waited for below, before the regions end.
                    stand_in = Some(unsafe { scope.spawn_here(|| self.stand_in(sinking, reading)) });
                }
            };
            let read = unwind::catch(|| self.read(scope, next, start_stand_in));
            let thrown = read.err().filter(|payload| !cancel::stops_at(payload, reading, sinking));
            if thrown.is_some() {
                sinking.cancel();
            }
            self.window.close();
            if let Some(stand_in) = stand_in.flatten() {
                cancel::shield(|| drop(stand_in.join()));
            }
            if !matches!(*self.end.borrow(), None | Some(End::Done)) {
                scope.cancel();
            }
            if let Some(payload) = thrown {
                unwind::resume(payload)
            }
        };
        context::nest(|sinking| context::nest(|reading| feed(sinking, reading)));
    }

    fn read<'s>(
        &'s self,
        scope: &'s Scope<'s, '_>,
        next: &mut dyn FnMut() -> Option<T>,
        mut before_next: impl FnMut(),
    ) {
        let mut has_more = true;
        while self.drain() {
            if has_more && self.in_flight.get() < self.limit {
                checkpoint();
                if self.in_flight.get() > 0 {
                    before_next();
                }
                if self.window.begin_reading() {
                    let item = next();
                    has_more = item.is_some();
                    self.in_flight.update(|count| count + usize::from(has_more));
                    self.window.end_reading(item, scope);
                }
            } else if self.in_flight.get() > 0 {
                self.window.for_caller.wait();
            } else {
                self.end.replace(Some(End::Done));
            }
        }
    }

    /// Gives the sink the results that are ready. False if the stream has ended.
    fn drain(&self) -> bool {
        let mut sink = self.sink.lock();
        while !self.has_ended() {
            let mut state = self.window.state.lock();
            if state.has_lost_item {
                self.end.replace(Some(End::Lost));
                break;
            }
            let Some(Some(result)) = state.results.pop_front_if(|oldest| oldest.is_some()) else { return true };
            state.taken = state.taken.wrapping_add(1);
            drop(state);
            checkpoint();
            if sink(result) {
                self.in_flight.update(|count| count - 1);
            } else {
                self.end.replace(Some(End::Done));
            }
        }
        false
    }

    fn stand_in(&self, sinking: &Region, reading: &Region) {
        let feed_sink = || while self.drain() && self.window.wait_as_stand_in() {};
        let serve = |_: &Region| match self.window.wait_as_stand_in() {
            true if sinking.env().stack.is_none() => with_stack(MAIN_THREAD_STACK / 2, feed_sink),
            true => feed_sink(),
            false => {}
        };
        let outcome = context::with_current(|own| {
            let Env { stack, hooks, panics_outside, record, .. } = *own.env();
            let env = Env { stack, hooks, panics_outside, record, ..*sinking.env() };
            // SAFETY: this is the thread of that region's strand, and the caller waits for this task inside the region.
            unwind::catch(|| unsafe { Region::nested(sinking, &env).enter_and_end(serve) })
        });
        if let Err(payload) = outcome {
            if Cancellation::of(&payload).is_some_and(|it| it.target.is_none()) && sinking.is_cancelled() {
                return;
            }
            self.end.replace(Some(End::Thrown(payload)));
        }
        if self.has_ended() {
            self.window.close();
            reading.cancel();
        }
    }
}

/// The items in flight.
struct Window<'a, T, R> {
    f: &'a (dyn Fn(T) -> R + Sync),
    state: SpinLock<State<T, R>>,
    /// Signalled when the oldest item has finished, or any has been lost: the second if the caller is in `next`.
    for_caller: Event,
    for_stand_in: Event,
}

struct State<T, R> {
    /// Tasks start only roughly in order. So a task is not given an item, and takes the oldest when it starts.
    unstarted: VecDeque<T>,
    /// How many tasks have been spawned and have not started.
    spare_tasks: usize,
    /// A place for each item that has started, oldest first.
    results: VecDeque<Option<R>>,
    /// How many results have gone to the sink, wrapping round.
    taken: usize,
    /// A task has ended without a result.
    has_lost_item: bool,
    is_reading: bool,
    /// No more items start.
    is_closed: bool,
}

impl<T: Send, R: Send> Window<'_, T, R> {
    /// False if there is something for the sink first.
    fn begin_reading(&self) -> bool {
        let mut state = self.state.lock();
        state.is_reading = !state.has_lost_item && !matches!(state.results.front(), Some(Some(_)));
        state.is_reading
    }

    fn end_reading<'s>(&'s self, item: Option<T>, scope: &'s Scope<'s, '_>) {
        let mut state = self.state.lock();
        state.is_reading = false;
        state.unstarted.extend(item);
        if state.spare_tasks >= state.unstarted.len() {
            return;
        }
        state.spare_tasks += 1;
        drop(state);
        // This is made outside the task, so that it also reports a task that is dropped before it starts.
        let report_loss = Defer(|| {
            self.state.lock().has_lost_item = true;
            self.for_caller.signal();
            self.for_stand_in.signal();
        });
        scope.spawn(move || {
            self.run_items();
            std::mem::forget(report_loss);
        });
    }

    /// Runs the oldest item that has not started, and goes on with others while this thread has nothing else to do.
    fn run_items(&self) {
        let mut state = self.state.lock();
        state.spare_tasks -= 1;
        while !state.is_closed
            && let Some(item) = state.unstarted.pop_front()
        {
            let number = state.taken.wrapping_add(state.results.len());
            state.results.push_back(None);
            drop(state);
            let result = (self.f)(item);
            let goes_on = !context::with_current(Region::is_cancelled) && Worker::is_alone();
            state = self.state.lock();
            let place = number.wrapping_sub(state.taken);
            state.results[place] = Some(result);
            if place == 0 {
                let event = if state.is_reading { &self.for_stand_in } else { &self.for_caller };
                drop(state);
                event.signal();
                state = self.state.lock();
            }
            if !goes_on {
                return;
            }
        }
    }

    /// Waits until there may be a result while the caller is in `next`. False once the stream is closed.
    fn wait_as_stand_in(&self) -> bool {
        loop {
            self.for_stand_in.wait();
            let state = self.state.lock();
            if state.is_closed || state.is_reading {
                return !state.is_closed;
            }
        }
    }

    fn close(&self) {
        self.state.lock().is_closed = true;
        self.for_stand_in.signal();
    }
}
