//! Dividing a loop among the workers that want a share, which every form of loop does in the same way.
//!
//! A loop begins as one leaf (see `leaf`). When an idle worker asks for work, or an item waits, the leaf stops. What it
//! has left is halved by `join`, and each half begins as a leaf again.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::brief;
use super::early_exit::EarlyExit;
use super::feed::{Consumer, Handover, Lone};
use super::leaf::{self, Grouped, Leaf, Owner};
use super::pace::{LoopPace, Pace};
use super::part::Part;
use super::throttle::Throttle;
use crate::base::BiasedLock;
use crate::context::{self, Env, LockQueues, cancel, strand};
use crate::fiber::StackSize;
use crate::runtime::{self, ForkList};
use crate::task::{join_at, join_on_demand, stack};
use crate::wait::Site;

/// What every form of loop passes to the driver.
#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub(super) site: Site,
    pub(super) exit: Option<&'a EarlyExit>,
    /// Whether the early items matter most (see `in_order`).
    pub(super) is_in_order: bool,
}

impl<'a> Call<'a> {
    #[inline]
    #[track_caller]
    pub(super) fn new(exit: Option<&'a EarlyExit>) -> Call<'a> {
        Call { site: std::panic::Location::caller(), exit, is_in_order: false }
    }

    /// Runs the loop, and then calls `finish` with its output. Neither sees the caller's task-locals.
    pub(super) fn run<P: Part, C: Consumer<P::Item>, R, F: FnOnce(C::Output) -> R>(
        self,
        part: P,
        consumer: &C,
        finish: F,
    ) -> R {
        match context::with_current(|caller| new_stack_size(caller.env())) {
            None => self.run_here(part, consumer, finish),
            Some(size) => stack::on_new_stack(size, || self.run_here(part, consumer, finish)),
        }
    }

    fn run_here<P: Part, C: Consumer<P::Item>, R, F: FnOnce(C::Output) -> R>(
        self,
        part: P,
        consumer: &C,
        finish: F,
    ) -> R {
        cancel::checkpoint();
        let result = context::with_current(|caller| {
            let kind = Self::run_here::<P, C, R, F> as fn(_, _, _, _) -> _ as usize;
            let _brief = (may_be_wanted() && may_group()).then(|| brief::keep_if_brief(kind, part.len()));
            let queues = LockQueues::inside(caller.env().lock_queues);
            let driver = Driver { consumer, call: self, throttle: Throttle::new(&queues), pace: LoopPace::default() };
            strand::run(caller, &Env { lock_queues: Some(&queues), ..*caller.env() }, |_| {
                finish(driver.enter(consumer.empty(), 0, part, |driver, before, first, part| {
                    if self.is_in_order {
                        driver.lead_in_order(before, first, part)
                    } else {
                        driver.lead(before, first, part)
                    }
                }))
            })
        });
        cancel::checkpoint();
        result
    }
}

/// How many loops may nest on a thread's own stack, whose size is not known.
const MOST_NESTED_ON_THREAD_STACK: usize = 8;

/// The size of the stack that a loop moves to, if it begins inside another with under half of its own left.
#[inline]
fn new_stack_size(env: &Env<'_>) -> Option<StackSize> {
    let outer_loop = env.lock_queues?;
    match env.stack.zip(env.remaining_stack()) {
        Some((stack, left)) => (left < (stack.top - stack.limit) / 2).then(|| StackSize::or_panic(stack.size)),
        None => outer_loop.outwards().nth(MOST_NESTED_ON_THREAD_STACK - 1).map(|_| stack::default_size()),
    }
}

/// Whether some items were to be shared as soon as an idle worker asked.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sharing {
    OnRequest,
    PutOff,
}

/// In each method, `before` is the output of some items just before the part, and `first` is the part's place.
pub(super) struct Driver<'a, C> {
    pub(super) consumer: &'a C,
    pub(super) call: Call<'a>,
    throttle: Throttle<'a>,
    pace: LoopPace,
}

impl<C> Driver<'_, C> {
    /// Begins a part that may run beside the items before it, unless the loop has ended early.
    #[inline]
    pub(super) fn enter<P: Part>(
        &self,
        before: C::Output,
        first: usize,
        part: P,
        run: impl FnOnce(&Self, C::Output, usize, P) -> C::Output,
    ) -> C::Output
    where
        C: Consumer<P::Item>,
    {
        if part.len() == 0 {
            return before;
        }
        let run = || {
            cancel::checkpoint();
            self.throttle.admit(first, self.call.site);
            run(self, before, first, part)
        };
        match self.call.exit {
            None => run(),
            Some(exit) => exit.run_part(first, run).unwrap_or_else(|| self.consumer.empty()),
        }
    }

    /// Runs the whole loop. Even a lone item needs a `join`, to have task-locals of its own.
    pub(super) fn lead<P: Part>(&self, before: C::Output, first: usize, part: P) -> C::Output
    where
        C: Consumer<P::Item>,
    {
        if part.len() > 1 {
            self.run(before, first, part)
        } else {
            join_at(self.call.site, || self.run(before, first, part), || ()).0
        }
    }

    /// Runs a part that is not empty.
    #[inline]
    pub(super) fn run<P: Part>(&self, before: C::Output, first: usize, part: P) -> C::Output
    where
        C: Consumer<P::Item>,
    {
        // A thief should get half of the items. From a leaf it would get them all.
        if P::HAS_RANDOM_ACCESS && part.len() > 1 && !may_be_wanted() {
            self.run_leaf(before, first, part, Sharing::OnRequest)
        } else {
            self.halve_unless_brief(before, first, part)
        }
    }

    fn halve_unless_brief<P: Part>(&self, before: C::Output, first: usize, part: P) -> C::Output
    where
        C: Consumer<P::Item>,
    {
        let is_brief = P::HAS_RANDOM_ACCESS && part.len() > 1 && self.pace.is_brief(part.len());
        match is_brief.then(brief::keep_alone).flatten() {
            Some(_alone) => self.run_leaf(before, first, part, Sharing::PutOff),
            None => self.halve(before, first, part),
        }
    }

    #[inline(never)]
    fn halve<P: Part>(&self, before: C::Output, first: usize, part: P) -> C::Output
    where
        C: Consumer<P::Item>,
    {
        if part.len() == 1 {
            return self.run_item(before, first, part);
        }
        let middle = middle_of(first, part.len());
        let ((left, right), handover) = (part.split(middle - first), Handover::new(self.consumer));
        let ((), right) = join_at(
            self.call.site,
            || handover.put(self.run(before, first, left)),
            || self.enter(handover.take(), middle, right, Self::run),
        );
        handover.merge_with(right)
    }

    #[inline(never)]
    fn run_item<P: Part>(&self, before: C::Output, index: usize, part: P) -> C::Output
    where
        C: Consumer<P::Item>,
    {
        // SAFETY: the driver keeps each part together with its place.
        let output = self.consumer.consume(before, &mut unsafe { Lone::new(index, part) });
        self.throttle.note_progress();
        output
    }

    #[inline]
    fn run_leaf<P: Part>(&self, before: C::Output, first: usize, part: P, sharing: Sharing) -> C::Output
    where
        C: Consumer<P::Item>,
    {
        match self.join_leaf(before, first, part, sharing) {
            (output, Some(rest)) => self.run_rest(output, rest, sharing),
            (output, None) => output,
        }
    }

    /// If the owner has stopped by the time that the rest is begun, that is given back, and runs once this `join` has
    /// left the stack. Otherwise a loop whose every item stops its leaf would nest twice as deep.
    #[inline(never)]
    fn join_leaf<P: Part>(
        &self,
        before: C::Output,
        first: usize,
        part: P,
        sharing: Sharing,
    ) -> (C::Output, Option<(usize, P)>)
    where
        C: Consumer<P::Item>,
    {
        let (len, leaf, has_stopped) = (part.len(), Leaf::new(first, part), AtomicBool::new(false));
        // SAFETY: the rest goes to the second side of this `join`, and the owner is made in the first.
        let rest = unsafe { leaf.rest() };
        let own = || {
            // SAFETY: as above.
            let output = unsafe { self.own(before, &leaf, len) };
            has_stopped.store(true, Relaxed);
            output
        };
        let run_rest = || match rest.into_part() {
            rest if has_stopped.load(Relaxed) => Err(rest),
            rest => Ok(self.run_rest(self.consumer.empty(), rest, sharing)),
        };
        match join_at(self.call.site, own, run_rest) {
            (output, Ok(rest)) => (self.consumer.merge(output, rest), None),
            (output, Err(rest)) => (output, Some(rest).filter(|(_, part)| part.len() > 0)),
        }
    }

    #[inline]
    fn run_rest<P: Part>(&self, before: C::Output, (first, part): (usize, P), sharing: Sharing) -> C::Output
    where
        C: Consumer<P::Item>,
    {
        // Items that were to run in one go have not, so they are not what they seemed.
        if sharing == Sharing::PutOff && part.len() > 0 {
            self.pace.forget();
        }
        // Halving at least every other time bounds the depth of the recursion.
        let run = |this: &Self, before, first, part| match sharing {
            Sharing::OnRequest => this.halve_unless_brief(before, first, part),
            Sharing::PutOff => this.halve(before, first, part),
        };
        self.enter(before, first, part, run)
    }

    /// Runs the items of a leaf singly, until it stops or they have proved cheap.
    ///
    /// # Safety
    /// As for [`Owner::new`].
    #[inline(never)]
    unsafe fn own<P: Part>(&self, mut output: C::Output, leaf: &Leaf<P>, len: usize) -> C::Output
    where
        C: Consumer<P::Item>,
    {
        // SAFETY: the references end with this call, and the caller vouches for the rest.
        let (forks, mut owner) = unsafe {
            let forks = ForkList::current();
            (forks, Owner::new(leaf, context::current(), forks))
        };
        let mut pace = Pace::new(len, &self.pace, || forks.is_some() && may_group());
        while pace.group() == 1 {
            owner.begin_stretch(pace.stretch());
            output = self.consumer.consume(output, &mut owner);
            if owner.is_done() {
                break;
            }
            pace.end_stretch();
        }
        if !owner.is_done() {
            // SAFETY: this is the only call for this leaf.
            output = unsafe { self.own_in_groups(output, leaf, owner, pace) };
        }
        self.throttle.note_progress();
        output
    }

    /// Goes on with a leaf in groups, until it stops or its items have become slow.
    ///
    /// # Safety
    /// Called at most once for a leaf.
    #[inline(never)]
    unsafe fn own_in_groups<P: Part>(
        &self,
        mut output: C::Output,
        leaf: &Leaf<P>,
        mut owner: Owner<'_, P>,
        mut pace: Pace<'_>,
    ) -> C::Output
    where
        C: Consumer<P::Item>,
    {
        // SAFETY: the second side runs only after the first has ended or has queued it.
        let (rest, handover) = (unsafe { leaf.rest_of_group() }, Handover::new(self.consumer));
        let run_groups = |fork: &context::Region, queue_rest: &dyn Fn()| {
            while pace.group() > 1 {
                owner.begin_stretch(pace.stretch());
                // SAFETY: the fork is that of this `join`, which has the rest of the group.
                let mut feed = unsafe { Grouped::new(&mut owner, pace.group(), fork, queue_rest) };
                output = self.consumer.consume(output, &mut feed);
                if owner.is_done() {
                    break;
                }
                leaf::attend_if_unbiased();
                pace.end_stretch();
            }
            handover.put(output);
        };
        let ((), rest) = join_on_demand(self.call.site, run_groups, || {
            self.run_rest(handover.take(), rest.into_part(), Sharing::PutOff)
        });
        handover.merge_with(rest)
    }
}

/// Whether the attention flag is set, on a system where that can mean that an idle worker wants forks.
#[inline]
fn may_be_wanted() -> bool {
    // SAFETY: the reference ends with this call.
    unsafe { ForkList::current() }.is_some_and(ForkList::needs_attention) && BiasedLock::can_be_biased()
}

/// Under a simulation the real clock must not decide anything. Under `isolate` a wait would not release a group.
fn may_group() -> bool {
    !context::is_isolated() && !runtime::with_current(|runtime| runtime.is_simulated())
}

/// Where to halve `len` items, of which there are at least two: at the roundest index in their middle half.
///
/// `map_reduce` combines its items in aligned blocks, and has to keep those of a divided block for later.
fn middle_of(first: usize, len: usize) -> usize {
    let margin = len.div_ceil(4);
    let (lowest, highest) = (first + margin, first + len - margin);
    highest & (usize::MAX << ((lowest - 1) ^ highest).ilog2())
}

#[cfg(test)]
mod tests {
    use super::middle_of;

    #[test]
    fn the_middle_is_round_and_leaves_a_quarter_on_each_side() {
        assert_eq!([(0, 2), (5, 3), (0, 1000), (33, 967)].map(|(first, len)| middle_of(first, len)), [1, 6, 512, 512]);
        for (first, len) in (0..70).flat_map(|first| (2..70).map(move |len| (first, len))).chain([(0, usize::MAX)]) {
            let left = middle_of(first, len) - first;
            assert!(left.min(len - left) >= len.div_ceil(4), "{first} {len}");
        }
    }
}
