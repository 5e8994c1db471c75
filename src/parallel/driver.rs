//! Sharing a loop among a bounded number of runners. This knows only indices, so it is compiled once.
//!
//! A loop is cut into about a thousand *blocks*. A *runner* claims a *run* of one block or a few, has the items of that
//! run one after another, and claims again. The caller is the first runner, and the idle workers join it as a crew.
//! Each runner also offers more as the second sides of `join`s, until the loop's limit is reached, so one starts
//! whenever a worker comes free or an item waits.
//!
//! The unclaimed blocks are ranges. The first runners, about one for each worker, own a range each: they claim from its
//! front, and when it is empty they take over the back half of the longest. So they seldom touch the same cache line,
//! and their outputs are few and long. The other runners start only while items wait, and claim from the front of the
//! earliest range. A loop that is short, has a limit or may end early is all one range, so its blocks start in order.
//!
//! A range that is not empty has an owner, who is running an earlier block. So the earliest unfinished item is always
//! running, which is why an item may wait for an earlier one.

use std::ops::{ControlFlow, Range};
use std::panic::Location;

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Instant;

use super::merge::Needs;
use super::ranges::Ranges;
use crate::base::Defer;
use crate::base::tuning::{
    BLOCKS, CHEAP_RUN, IN_FLIGHT_PER_WORKER, LONGEST_SEARCH_BLOCK, RUN_GROWTH, WAKE_BRANCHES, WAKE_TIME,
};
use crate::context::{self, Priority, Region, cancel};
use crate::fiber::StackSize;
use crate::runtime::{self, HeldLoop, Runtime, WatchedLoop, Worker};
use crate::sys::CpuClock;
use crate::task::{join_helper, stack, with_crew};
use crate::wait::Site;

/// How many regions may nest on a thread's own stack, whose size is not known, before a loop moves off it.
const DEEPEST_ON_THREAD_STACK: usize = 16;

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
}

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
        Plan { site: Location::caller(), limit: None, min_len: 1, max_len: usize::MAX, outer: None, feed: None }
    }

    /// False once a loop around this one has no more use for it.
    pub(super) fn is_wanted(&self) -> bool {
        std::iter::successors(self.outer, |run| run.plan.outer).all(Run::is_wanted)
    }

    /// How many items may be in flight.
    pub(super) fn runners(&self) -> usize {
        self.limit.unwrap_or_else(|| IN_FLIGHT_PER_WORKER * runtime::with_current(count_workers))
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

impl fmt::Debug for Plan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan").field("site", &self.site).finish_non_exhaustive()
    }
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
        Plan {
            site: self.plan.site,
            limit: self.inner_limit,
            min_len: 1,
            max_len: usize::MAX,
            outer: Some(self),
            feed: None,
        }
    }
}

pub(super) struct Loop<'a> {
    plan: &'a Plan<'a>,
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
    /// The idle workers have been asked to help, so further runners are needed only for items that wait.
    has_crew: AtomicBool,
    /// The clock of a caller that is no worker.
    callers_clock: Option<CpuClock>,
    helpers_started: AtomicUsize,
    ranges: Ranges,
    runtime: &'a Runtime,
}

impl<'a> Loop<'a> {
    /// `len` is not zero.
    #[inline]
    pub(super) fn new(runtime: &'a Runtime, plan: &'a Plan<'a>, len: usize, needs: Needs) -> Loop<'a> {
        let workers = count_workers(runtime);
        let even = match plan.limit {
            Some(limit) if limit > BLOCKS => len / limit,
            _ => len / BLOCKS,
        };
        let even = if needs.may_end_early { even.min(LONGEST_SEARCH_BLOCK) } else { even };
        // A vectorised loop has no slow tail if its length is round.
        let block_len = if even > 64 { even / 64 * 64 } else { even }.min(plan.max_len).max(plan.min_len);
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
            plan,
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
            callers_clock: Worker::with_current(
                |worker| if worker.is_none() { CpuClock::of_this_thread() } else { None },
            ),
            helpers_started: AtomicUsize::new(0),
            ranges: Ranges::new(blocks),
            runtime,
        }
    }

    /// Calls `work` once for each runner that starts, and returns when all have ended.
    #[inline]
    pub(super) fn run(&self, work: &(dyn Fn(&mut Runner<'_>) + Sync)) {
        let _stop_watching = Defer(|| {
            if self.is_watched.load(Relaxed) {
                self.runtime.loops.remove(self);
            }
        });
        if self.runners == 1 {
            self.watch_for_stall();
        }
        let share = |region: &Region| {
            let team = Team { shared: self, region, work };
            let run = |has_crew| {
                // A busy worker sets its work aside for a `High` job, but looks at the board only when it is idle.
                if has_crew && region.env().priority == Priority::Normal {
                    self.has_crew.store(true, Relaxed);
                }
                team.offer(1, &|| team.run(Some(0)));
            };
            // A feed's runners come one by one, as there is demand.
            let places = if self.plan.feed.is_some() { 0 } else { self.runners - 1 };
            with_crew(self.runtime, self.plan.site, places, &run, &|| team.help());
        };
        let share = || cancel::apart_from_panics(|| context::nest(share));
        match context::with_current(new_stack_size) {
            None => share(),
            Some(size) => stack::on_new_stack(size, share),
        }
    }

    fn watch_for_stall(&self) {
        let may_hold_back = self.len > self.runners || self.plan.feed.is_some();
        if may_hold_back && !self.is_watched.load(Relaxed) && !self.is_watched.swap(true, Relaxed) {
            // SAFETY: this is called during `run`, which removes the loop on every way out.
            unsafe { self.runtime.loops.add(self) };
            self.runtime.watch_for_stalls();
        }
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

/// The runners of a loop.
struct Team<'a> {
    shared: &'a Loop<'a>,
    /// It is around them all.
    region: &'a Region,
    work: &'a (dyn Fn(&mut Runner<'_>) + Sync),
}

impl Team<'_> {
    /// Becomes a runner, unless the loop has enough, and offers more.
    #[inline]
    fn help(&self) {
        let shared = self.shared;
        if shared.is_drained.load(Relaxed) {
            return;
        }
        let index = shared.helpers_started.fetch_add(1, Relaxed) + 1;
        if index >= shared.runners {
            return;
        }
        let mut own = Some(0);
        if shared.owners > 1 {
            own = Some(index).filter(|&index| index < shared.owners);
            // The caller and the first helper have a part each, and so has every worker that is about to come.
            let parts = || shared.owners.min(1 + shared.helpers_started.load(Relaxed) + shared.runtime.idle_workers());
            shared.ranges.deal(shared.owners, (index == 1).then(parts));
        }
        shared.plan.feed.inspect(|feed| feed.wait_for_demand());
        let helpers = if shared.has_crew.load(Relaxed) { 1 } else { WAKE_BRANCHES };
        self.offer(helpers.min(shared.runners - 1 - index), &|| {
            shared.watch_for_stall();
            self.run(own);
        });
    }

    /// Offers these many `helpers` while it runs `meanwhile`.
    fn offer(&self, helpers: usize, meanwhile: &dyn Fn()) {
        match helpers {
            0 => meanwhile(),
            _ => join_helper(
                self.shared.plan.site,
                self.shared.has_crew.load(Relaxed),
                &|| self.offer(helpers - 1, meanwhile),
                &|| self.help(),
            ),
        }
    }

    fn run(&self, own: Option<usize>) {
        // The `join`s would pass a failure on only one by one, each when the runners below it have ended.
        let (shared, cancel_others) = (self.shared, Defer(|| self.region.cancel()));
        // After a failure too, a helper that started would have nothing to do.
        let _drained = Defer(|| set_once(&shared.is_drained));
        let inner_limit = shared.plan.limit.map(|limit| limit / shared.runners);
        let run = Run { items: 0..0, plan: shared.plan, end: &shared.end, inner_limit };
        let is_learning = shared.longest_run > 1;
        (self.work)(&mut Runner {
            shared,
            own,
            run,
            block: 0,
            done: 0,
            stop: 0,
            stride: 1,
            is_learning,
            run_began: None,
        });
        std::mem::forget(cancel_others);
    }
}

/// Every runner reads the flag's cache line, which a needless store would take from them.
#[inline]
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
        if depth > DEEPEST_ON_THREAD_STACK {
            ControlFlow::Break(stack::default_size())
        } else {
            ControlFlow::Continue(())
        }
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
    /// How many blocks it claims at a time. It is a power of two.
    stride: usize,
    /// Whether the stride is still growing.
    is_learning: bool,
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
        if self.is_learning {
            self.learn_stride();
        }
        Worker::give_turn_if_due();
        let shared = self.shared;
        let mut blocks = self.own.map_or(0..0, |own| shared.ranges.take_front(own, self.stride));
        if blocks.is_empty() && shared.owners > 1 && shared.helpers_started.load(Relaxed) > 0 {
            blocks = self.claim_elsewhere();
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
        let now = Instant::now();
        let Some(began) = self.run_began.replace(now) else { return };
        let affordable = CHEAP_RUN.0.as_nanos() as u64 / ((now - began).as_nanos() as u64).max(1);
        let (shared, blocks_timed) = (self.shared, self.stride as u32);
        if shared.has_crew.load(Relaxed)
            && blocks_timed > 1
            && (now - began) * (shared.blocks as u32 / blocks_timed) < WAKE_TIME
        {}
        let growth = (affordable as usize).clamp(1, RUN_GROWTH);
        self.stride = self.shared.longest_run.min(self.stride << growth.ilog2());
        self.is_learning = growth == RUN_GROWTH && self.stride < self.shared.longest_run;
        if growth > 1 {
            set_once(&self.shared.has_long_runs);
        }
    }

    /// Gives an empty range if nothing is left.
    #[inline(never)]
    fn claim_elsewhere(&self) -> Range<usize> {
        let ranges = &self.shared.ranges;
        loop {
            let Some(index) = self.own.map_or_else(|| ranges.earliest(), |own| ranges.refill(own).then_some(own))
            else {
                return 0..0;
            };
            let blocks = ranges.take_front(index, self.stride);
            if !blocks.is_empty() {
                return blocks;
            }
        }
    }
}
