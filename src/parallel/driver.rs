//! Sharing a loop among a bounded number of runners. This knows only indices, so it is compiled once.
//!
//! A loop is cut into about a thousand *blocks*. A *runner* claims a *run* of one block or a few, processes its items
//! in order, and claims again. The caller is the first runner. It posts the loop on the scheduler's board, and the idle
//! workers that join from there are its *crew*. Each runner also offers more as the second sides of `join`s, until the
//! loop's limit is reached, so one starts whenever a worker comes free or an item waits.
//!
//! The unclaimed blocks are ranges. The first runners, about one for each worker, own a range each: they claim from its
//! front, and when it is empty they take over the back half of the longest. So they seldom touch the same cache line,
//! and their outputs are few and long. The other runners start only while items wait, and claim from the front of the
//! earliest range. A loop that is short, has a limit or may end early is all one range, so its blocks start in order.
//!
//! An item may wait for an earlier one. A range that is not empty either has an owner who is running an earlier block,
//! or was dealt to a runner that has yet to start. A runner whose item waits queues its helpers, so the missing owners
//! start. The earliest unfinished item is therefore running, or soon will be.

use std::ops::ControlFlow::{Break, Continue};
use std::ops::Range;
use std::panic::Location;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Instant;

use super::merge::Needs;
use super::plumbing::Indices;
use super::ranges::Ranges;
use crate::base::tuning::{
    BLOCKS, CHEAP_RUN, DEEPEST_ON_THREAD_STACK, IN_FLIGHT_PER_WORKER, LONGEST_SEARCH_BLOCK, ROUND_BLOCK_LEN,
    RUN_GROWTH, WAKE_BRANCHES, WAKE_TIME,
};
use crate::base::{Defer, impl_debug};
use crate::context::{self, Priority, Region, cancel};
use crate::fiber::StackSize;
use crate::runtime::{self, HeldLoop, Runtime, WatchedLoop, Worker};
use crate::sys::CpuClock;
use crate::task::{default_stack_size, join_helper, on_new_stack, with_crew};
use crate::wait::Site;

/// What the adaptors of an iterator ask of its loop.
#[derive(Clone, Copy)]
pub struct Plan<'a> {
    pub(super) site: Site,
    pub(super) limit: Option<usize>,
    /// Bounds on the length of a block. The first counts for more.
    pub(super) min_len: usize,
    pub(super) max_len: usize,
    /// The run that this loop is part of, under `flat_map`.
    pub(super) outer: Option<&'a Run<'a>>,
    pub(super) feed: Option<&'a dyn Feed>,
    pub(super) indices: Option<&'a Indices>,
}

impl_debug!([] Plan<'_>, |plan| { site: plan.site } ..);

/// A source of unknown length, whose loop has one index for each runner.
pub(super) trait Feed: Sync {
    /// Waits until another runner would not just queue for an item.
    fn wait_for_demand(&self);

    /// Whether it has not ended, and nobody is asking it for an item. It does not wait.
    fn is_unread(&self) -> bool;
}

impl Plan<'_> {
    #[track_caller]
    pub(super) fn new() -> Self {
        let site = Location::caller();
        Plan { site, limit: None, min_len: 1, max_len: usize::MAX, outer: None, feed: None, indices: None }
    }

    /// False once a loop around this one has no more use for it.
    pub(super) fn is_wanted(&self) -> bool {
        std::iter::successors(self.outer, |run| run.plan.outer).all(Run::is_wanted)
    }
}

pub(super) fn count_workers(runtime: &Runtime) -> usize {
    runtime.workers.len().max(1)
}

/// Neighbouring items that one runner has claimed.
#[derive(Clone, Debug)]
pub struct Run<'a> {
    pub(super) items: Range<usize>,
    pub(super) plan: &'a Plan<'a>,
    /// The first item of the loop that is no longer wanted.
    pub(super) end: &'a AtomicUsize,
    /// One runner's share of the loop's limit, if it has been given one.
    pub(super) inner_limit: Option<usize>,
}

impl<'a> Run<'a> {
    /// For items that have no indices, and that nothing skips.
    pub(super) fn apart(plan: &'a Plan<'a>, inner_limit: Option<usize>) -> Run<'a> {
        static NO_END: AtomicUsize = AtomicUsize::new(usize::MAX);
        Run { items: 0..0, plan, end: &NO_END, inner_limit }
    }

    /// False once an earlier item has ended the loop.
    #[inline]
    pub(super) fn is_wanted(&self) -> bool {
        self.items.start < self.end.load(Relaxed)
    }

    /// Skips every later item. It is not for a run that is [`apart`](Run::apart).
    pub(super) fn end_loop(&self) {
        self.end.fetch_min(self.items.start, Relaxed);
    }

    /// The plan for a loop inside one of these items. A limit counts the items of both loops together.
    pub(super) fn inner_plan(&'a self) -> Plan<'a> {
        Plan { site: self.plan.site, limit: self.inner_limit, outer: Some(self), ..Plan::new() }
    }
}

/// What a runner does once it has claimed its first run.
type Work<'a> = &'a (dyn Fn(&mut Runner<'_>) + Sync);

/// Runs a loop of `len` items, and returns when all its runners have ended.
pub(super) fn share(plan: &Plan<'_>, len: usize, needs: Needs, work: Work<'_>) {
    cancel::checkpoint();
    if len == 0 {
        return;
    }
    runtime::with_current(|runtime| {
        let lead = |region: &Region| Loop::new(runtime, region, plan, len, needs, work).lead();
        let lead = || cancel::apart_from_panics(|| context::nest(lead));
        match context::with_current(new_stack_size) {
            None => lead(),
            Some(size) => on_new_stack(size, lead),
        }
    });
}

pub(super) struct Loop<'a> {
    runtime: &'a Runtime,
    /// It is around all the runners.
    region: &'a Region,
    plan: &'a Plan<'a>,
    work: Work<'a>,
    len: usize,
    /// How many items a block has. The last may have fewer or, for the sake of `min_len`, more.
    block_len: usize,
    blocks: usize,
    /// The binary logarithm of the number of blocks in a cell, if the outputs have a fixed grouping (see `merge`). No
    /// run leaves its cell.
    pub(super) cell_log2: Option<u32>,
    /// The most blocks in a run. It is a power of two.
    longest_run: usize,
    runners: usize,
    /// How many runners own a range.
    owners: usize,
    end: AtomicUsize,
    /// Every block has been claimed, or the loop has failed.
    is_drained: AtomicBool,
    /// An item that waits may be holding up others of its own run.
    has_long_runs: AtomicBool,
    is_watched: AtomicBool,
    /// The loop is `Normal` and is on the board, so further runners are needed only for items that wait. This stays
    /// false for a `High` loop even when it is posted, since its helpers must reach the busy workers too.
    has_crew: AtomicBool,
    /// The clock of a caller that is no worker.
    callers_clock: Option<CpuClock>,
    helpers_started: AtomicUsize,
    ranges: Ranges,
}

impl<'a> Loop<'a> {
    /// `len` is not zero.
    fn new(runtime: &'a Runtime, region: &'a Region, plan: &'a Plan, len: usize, needs: Needs, work: Work<'a>) -> Self {
        let workers = count_workers(runtime);
        let even = match plan.limit {
            Some(limit) if limit > BLOCKS => len / limit,
            _ => len / BLOCKS,
        };
        let even = if needs.may_end_early { even.min(LONGEST_SEARCH_BLOCK) } else { even };
        let round = if even > ROUND_BLOCK_LEN { even / ROUND_BLOCK_LEN * ROUND_BLOCK_LEN } else { even };
        let block_len = round.min(plan.max_len).max(plan.min_len);
        let blocks = if block_len == 1 { len } else { len / block_len + usize::from(len % block_len >= plan.min_len) };
        let blocks = blocks.max(1);

        let limit = plan.limit.unwrap_or(IN_FLIGHT_PER_WORKER * workers);
        // Under a limit the runners take turns at the blocks, so nearly every item of a longer cell would be kept
        // apart.
        let cell_log2 = match needs.is_bulky || plan.limit.is_some() || plan.min_len > 1 {
            true => 0,
            false if blocks < 2 * RUN_GROWTH => blocks.next_power_of_two().ilog2(),
            false => (CHEAP_RUN.1 / block_len).clamp(1, blocks / 2).ilog2(),
        };
        let cell_log2 = needs.fixed_grouping.then_some(cell_log2);
        // A simulation must not depend on the real clock. And the shortest loops cannot repay a look at it.
        let longest_run = if blocks < 2 * RUN_GROWTH || runtime.is_simulated() {
            1
        } else {
            let longest = cell_log2.map_or(CHEAP_RUN.1 / block_len, |log2| 1 << log2);
            longest.min(plan.max_len / block_len).min(blocks / plan.limit.unwrap_or(2 * workers)).max(1)
        };
        Loop {
            runtime,
            region,
            plan,
            work,
            len,
            block_len,
            blocks,
            cell_log2,
            longest_run: 1 << longest_run.ilog2(),
            runners: limit.min(blocks),
            // The caller may be no worker.
            owners: if needs.may_end_early || plan.limit.is_some() || blocks <= limit { 1 } else { workers + 1 },
            end: AtomicUsize::new(usize::MAX),
            is_drained: AtomicBool::new(false),
            has_long_runs: AtomicBool::new(block_len > 1),
            is_watched: AtomicBool::new(false),
            has_crew: AtomicBool::new(false),
            callers_clock: Worker::with_current(|worker| worker.is_none()).then(CpuClock::of_this_thread).flatten(),
            helpers_started: AtomicUsize::new(0),
            ranges: Ranges::new(blocks),
        }
    }

    /// The caller's part: it asks the idle workers to help, and is the first runner.
    fn lead(&self) {
        let _stop_watching = Defer(|| {
            if self.is_watched.load(Relaxed) {
                self.runtime.loops.remove(self);
            }
        });
        let own = |has_crew| {
            // A busy worker sets its work aside for a `High` job, but looks at the board only when it is idle.
            if has_crew && self.region.env().priority == Priority::Normal {
                self.has_crew.store(true, Relaxed);
            }
            self.offer_and_run(1, 0);
        };
        // A feed's runners come one by one, as there is demand.
        let places = if self.plan.feed.is_some() { 0 } else { self.runners - 1 };
        // SAFETY: `own` has its items inside a `join`, which no effect and no `switch_to` can leave.
        unsafe { with_crew(self.runtime, self.plan.site, places, &own, &|| self.help()) };
    }

    /// Becomes a runner, unless the loop has enough, and offers more.
    fn help(&self) {
        if self.is_drained.load(Relaxed) {
            return;
        }
        let index = self.helpers_started.fetch_add(1, Relaxed) + 1;
        if index >= self.runners {
            return;
        }
        if self.owners > 1 {
            // The caller and the first helper have a part each, and so has every worker that is about to come.
            let parts =
                || self.owners.min(1 + self.helpers_started.load(Relaxed) + self.runtime.queues.sleepers.idle());
            self.ranges.deal(self.owners, (index == 1).then(parts));
        }
        self.plan.feed.inspect(|feed| feed.wait_for_demand());
        let helpers = if self.has_crew.load(Relaxed) { 1 } else { WAKE_BRANCHES };
        self.offer_and_run(helpers.min(self.runners - 1 - index), index);
    }

    /// Offers these many `helpers` while it is the runner with this `index`.
    fn offer_and_run(&self, helpers: usize, index: usize) {
        let own = || if helpers > 1 { self.offer_and_run(helpers - 1, index) } else { self.run(index) };
        match helpers {
            0 => own(),
            _ => join_helper(self.plan.site, self.has_crew.load(Relaxed), &own, &|| self.help()),
        }
    }

    fn run(&self, index: usize) {
        // Items can be held back once a helper has come, or if none may.
        let may_hold_back = (index > 0 || self.runners == 1) && (self.len > self.runners || self.plan.feed.is_some());
        if may_hold_back && !self.is_watched.load(Relaxed) && !self.is_watched.swap(true, Relaxed) {
            // SAFETY: runners run during `lead`, which removes the loop on every way out.
            unsafe { self.runtime.loops.add(self) };
            self.runtime.watch_for_stalls();
        }
        // The `join`s would pass a failure on only one by one, each when the runners below it have ended.
        let cancel_others = Defer(|| self.region.cancel());
        // After a failure too, a helper that started would have nothing to do.
        let _drained = Defer(|| set_once(&self.is_drained));
        let own = if self.owners == 1 { Some(0) } else { (index < self.owners).then_some(index) };
        let inner_limit = self.plan.limit.map(|limit| limit / self.runners);
        let run = Run { items: 0..0, plan: self.plan, end: &self.end, inner_limit };
        let stride = Stride { blocks: 1, is_growing: self.longest_run > 1, run_began: None };
        let mut runner = Runner { shared: self, own, run, block: 0, done: 0, stop: 0, stride };
        if runner.claim() {
            (self.work)(&mut runner);
        }
        std::mem::forget(cancel_others);
    }

    #[inline]
    pub(super) fn first_item_of(&self, block: usize) -> usize {
        if block >= self.blocks { self.len } else { block * self.block_len }
    }
}

impl WatchedLoop for Loop<'_> {
    fn held(&self) -> Option<HeldLoop> {
        let has_unstarted = || !self.is_drained.load(Relaxed) || self.has_long_runs.load(Relaxed);
        let callers_time = self.callers_clock.and_then(CpuClock::read);
        let held = HeldLoop { site: self.plan.site, limit: self.runners, callers_time };
        self.plan.feed.map_or_else(has_unstarted, Feed::is_unread).then_some(held)
    }
}

/// Every runner reads the flag's cache line, which a needless store would take from them.
fn set_once(flag: &AtomicBool) {
    if !flag.load(Relaxed) {
        flag.store(true, Relaxed);
    }
}

/// The size of the stack that a loop moves to, if the one that it is on may be running out.
fn new_stack_size(region: &Region) -> Option<StackSize> {
    if let Some((stack, left)) = region.env().stack.zip(region.env().remaining_stack()) {
        return (left < (stack.top - stack.limit) / 2).then(|| StackSize::or_panic(stack.size));
    }
    let mut depth = 0;
    region.walk_up(|_| {
        depth += 1;
        if depth > DEEPEST_ON_THREAD_STACK { Break(default_stack_size()) } else { Continue(()) }
    })
}

pub(super) struct Runner<'a> {
    pub(super) shared: &'a Loop<'a>,
    /// The index of its range. If there is only one, every runner has that.
    own: Option<usize>,
    /// The latest claim. It is empty once nothing is left.
    pub(super) run: Run<'a>,
    /// The first block of that run.
    pub(super) block: usize,
    /// The end of the items that have been done, and the item at which [`Runner::go_on`] stops.
    pub(super) done: usize,
    pub(super) stop: usize,
    stride: Stride,
}

/// How many blocks a runner claims at a time. That is a power of two, which grows while its runs prove cheap.
struct Stride {
    blocks: usize,
    is_growing: bool,
    run_began: Option<Instant>,
}

impl Runner<'_> {
    /// Ends a run, and claims the next unless this one has reached `stop`. Says whether that follows without a gap.
    #[inline]
    pub(super) fn go_on(&mut self) -> bool {
        self.done = self.run.items.end;
        self.done != self.stop && self.claim() && self.run.items.start == self.done
    }

    /// Says whether there is another run. Only an item that is skipped makes a cancellation unwind, so a loop that is
    /// complete delivers its result.
    pub(super) fn claim(&mut self) -> bool {
        if self.stride.is_growing {
            self.learn_stride();
        }
        Worker::give_turn_if_due();
        let shared = self.shared;
        let mut blocks = self.own.map_or(0..0, |own| shared.ranges.take_front(own, self.stride.blocks));
        if blocks.is_empty() && shared.owners > 1 && shared.helpers_started.load(Relaxed) > 0 {
            blocks = shared.ranges.take_elsewhere(self.own, self.stride.blocks);
        }
        self.block = blocks.start;
        self.run.items = blocks.start * shared.block_len..shared.first_item_of(blocks.end);
        // A loop that can end early has one range, so what is left of it is later still.
        if blocks.is_empty() || !self.run.is_wanted() || (shared.plan.outer.is_some() && !shared.plan.is_wanted()) {
            self.run.items = 0..0;
            return false;
        }
        cancel::checkpoint();
        true
    }

    #[inline(never)]
    fn learn_stride(&mut self) {
        let (now, stride) = (Instant::now(), &mut self.stride);
        let Some(began) = stride.run_began.replace(now) else { return };
        let affordable = CHEAP_RUN.0.as_nanos() as u64 / ((now - began).as_nanos() as u64).max(1);
        let expected = (now - began) * (self.shared.blocks / stride.blocks) as u32;
        if stride.blocks > 1 && expected < WAKE_TIME && self.shared.has_crew.load(Relaxed) {
            self.shared.runtime.queues.board.note_brief();
        }
        let growth = (affordable as usize).clamp(1, RUN_GROWTH);
        stride.blocks = self.shared.longest_run.min(stride.blocks << growth.ilog2());
        stride.is_growing = growth == RUN_GROWTH && stride.blocks < self.shared.longest_run;
        if growth > 1 {
            set_once(&self.shared.has_long_runs);
        }
    }
}
