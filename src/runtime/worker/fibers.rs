//! A worker's moves from stack to stack.
//!
//! There is no scheduler stack to return to. A fiber that waits looks for the next thing to do itself, in
//! [`Worker::suspend`], and switches straight to it. A fiber whose job has ended does the same in
//! [`Worker::run_fiber`].

use std::cell::Cell;
use std::ptr::{self, NonNull};

use super::Worker;
use super::dispatch::{Next, RunningStack};
use super::stack_trim::TrimState;
use crate::base::tuning::MOST_AWAITING_ONCE;

use crate::context::{self, Env, Priority, Region, switch_hooks, unwind};
use crate::fiber::{Stack, raw};
use crate::runtime::inspect::{FiberEntry, Moment};
use crate::runtime::queue::{JobRef, Source, Tenure};
use crate::sys::Context;
use crate::wait::{Reason, Site, Wait};
use crate::wake::Waiter;

/// A worker's record of one stack. It lives on that stack, except that of the thread's own stack, which is in the
/// worker.
#[derive(Default)]
pub(super) struct Fiber {
    pub(super) entry: FiberEntry,
    pub(super) context: Context,
    /// What placement knows of the job that it is running.
    pub(super) tenure: Tenure,
    /// That job has not waited at all.
    pub(super) has_job_never_parked: Cell<bool>,
    pub(super) trim: TrimState,
}

impl Fiber {
    /// # Safety
    /// The waiter's fiber is in [`Worker::suspend`], and the result is not used once it has left that.
    #[inline(always)]
    pub(super) unsafe fn waiting_in<'a>(waiter: &Waiter) -> &'a Fiber {
        // SAFETY: `suspend` has put its fiber in the token.
        unsafe { &*waiter.resume_token.get().cast() }
    }
}

/// The `wait::Suspend` of every worker.
///
/// # Safety
/// The calling thread is a worker, and the waiter was made for its ready queue.
pub(super) unsafe fn suspend(waiter: &Waiter, wait: &Wait<'_>) {
    // SAFETY: the calling thread is a worker.
    unsafe { Worker::current() }.suspend(waiter, wait, None);
}

impl Worker {
    #[inline(always)]
    pub(super) fn running(&self) -> &Fiber {
        // SAFETY: the record of the running stack is on that stack, or else in the worker.
        unsafe { &*self.running.get() }
    }

    /// Makes the running stack the thread's own.
    ///
    /// # Safety
    /// The worker stays where it is until [`Worker::release_thread_stack`].
    pub(super) unsafe fn adopt_thread_stack(&self) {
        self.running.set(&self.thread_fiber);
        // SAFETY: the entry is new, and stays until it is removed.
        unsafe { self.registry.insert(&self.thread_fiber.entry) };
    }

    /// # Safety
    /// This follows [`Worker::adopt_thread_stack`], once.
    pub(super) unsafe fn release_thread_stack(&self) {
        // SAFETY: the entry has been inserted.
        unsafe { self.registry.remove(&self.thread_fiber.entry) };
    }

    /// For the thread's own stack: waits until nothing has started or is pinned here.
    pub(super) fn wait_for_last_fiber(&self) {
        while self.counters.fibers.get() != 0 || self.queues.has_pinned_jobs() {
            let waiter = Waiter::for_fiber(self.ready(), Priority::Normal);
            self.leaving.set(&waiter);
            self.suspend(&waiter, &Wait::uncancellable(Reason::Shutdown), None);
        }
    }

    /// Runs other things, beginning with `first`, until `waiter` has been woken and has had its turn. It never unwinds.
    #[inline(always)]
    fn suspend(&self, waiter: &Waiter, wait: &Wait<'_>, first: Option<Next>) {
        if switch_hooks::are_in_use() {
            self.suspend_with_hooks(waiter, wait, first)
        } else {
            self.park(waiter, wait, first)
        }
    }

    #[cold]
    #[inline(never)]
    fn suspend_with_hooks(&self, waiter: &Waiter, wait: &Wait<'_>, first: Option<Next>) {
        // SAFETY: the result is dropped at the end of this call, when this fiber is running again.
        let _absence = unsafe { switch_hooks::leave() };
        self.park(waiter, wait, first);
    }

    #[inline(always)]
    fn park(&self, waiter: &Waiter, wait: &Wait<'_>, first: Option<Next>) {
        let me = self.running();
        waiter.resume_token.set(ptr::from_ref(me).cast());
        if self.is_instrumented {
            self.observe_running(Moment::Park(Some(wait.site)));
            self.note_simulated_wait(wait.reason);
        }
        // SAFETY: whoever resumes this fiber calls `set_running`, and `wait_for_readers` is called below.
        unsafe { me.entry.set_parked(waiter, wait) };
        self.queue_private_work();
        let timer = wait.deadline.instant().map(|deadline| {
            // A computation that runs meanwhile has to learn of the timer.
            self.shared.mailbox.attention().request();
            // SAFETY: the timer is removed below, after the waiter has been woken.
            unsafe { self.timers.add(deadline, waiter) }
        });
        let may_have_partner = first.is_none() && me.has_job_never_parked.get();
        self.count_parked(me, wait.reason, 1);
        let first = if may_have_partner { self.take_partner() } else { first };
        self.scheduler.note_switch();
        if waiter.priority() == Priority::High || std::thread::panicking() || self.is_piling_up(wait) {
            self.run_others_with_care(me, waiter, wait, first);
        } else {
            self.run_others(me, first);
        }
        self.count_parked(me, wait.reason, -1);
        if let Some(timer) = timer {
            self.timers.remove(timer);
        }
        // This is always true if there is an observer, so that one load tests for both.
        if self.registry.wait_for_readers() {
            self.observe_running(Moment::Resume);
        }
    }

    /// Queues the running fiber's forks and the rest of its group of loop items, any of which it may be waiting for.
    #[inline(always)]
    pub(super) fn queue_private_work(&self) {
        self.queues.flush_forks();
    }

    /// What a task has spawned just before its first wait may be its partner, which would be stolen if the ready fibers
    /// went first. They do so every other time, or a chain of such tasks would starve them.
    #[inline(always)]
    fn take_partner(&self) -> Option<Next> {
        let is_plain = || !self.is_instrumented && !self.queues.uses_priorities() && self.ready().has_only_normal();
        if self.has_started_partner.take() || !self.queues.may_have_partner(&self.running().tenure) || !is_plain() {
            return None;
        }
        self.has_started_partner.set(true);
        self.stacks.reserve_for(|| self.queues.take(Priority::Normal, &[Source::Next])).map(Next::Start)
    }

    /// Memoised work is like this. A job that started now would most likely park behind the same initialisers.
    #[inline(always)]
    fn is_piling_up(&self, wait: &Wait<'_>) -> bool {
        wait.reason == Reason::Once && self.awaiting_once.get() > MOST_AWAITING_ONCE
    }

    /// As [`Worker::run_others`], for a fiber that has a high priority or is unwinding, or one of a pile.
    #[cold]
    #[inline(never)]
    fn run_others_with_care(&self, me: &Fiber, waiter: &Waiter, wait: &Wait<'_>, first: Option<Next>) {
        let is_due_back = waiter.priority() == Priority::High && wait.reason.is_wait_for_own_work();

        let reservation = (is_due_back || self.is_piling_up(wait)).then(|| self.queues.reserve()).flatten();
        let hidden = unwind::hide_panics();
        self.run_others(me, first);
        drop(hidden);
        reservation.inspect(|&share| self.queues.unreserve(share));
    }

    /// Runs other things, beginning with `first`, until `me` is no longer parked.
    #[inline(always)]
    fn run_others(&self, me: &Fiber, mut first: Option<Next>) {
        // A fiber that ends with nothing ready switches to the thread's own stack, whose wait goes on. Hence the loop.
        loop {
            match first.take().or_else(|| self.next_work(RunningStack::InUse)).unwrap_or_else(|| self.wait_for_work()) {
                Next::Resume(waiter) => self.resume(me, waiter),
                Next::Start(job) => self.start_fiber(me, job),
            }
            self.give_backtrace_if_asked(me);
            if !me.entry.is_parked() {
                break;
            }
        }
    }

    #[inline(always)]
    fn count_parked(&self, fiber: &Fiber, reason: Reason, change: i64) {
        if reason.is_lock() || reason == Reason::JoinHandle {
            self.counters.parked_for_others.add(change);
            self.awaiting_once.update(|count| count + change * i64::from(reason == Reason::Once));
        }
        if ptr::eq(fiber, &self.thread_fiber) {
            return;
        }
        let counters = &*self.counters;
        // A task that has only stepped aside is in no wait, and code that watches the count must not take it for one.
        if reason != Reason::TimeSlice {
            counters.parked.add(change);
        }
        if reason.is_wait_for_other_tasks() {
            counters.parked_mid_computation.add(change);
        } else if change > 0 {
            self.queues.note_long_wait(&fiber.tenure, reason.is_served_in_order());
        } else if reason.is_served_in_order() {
            self.queues.note_left_queue();
        }
        if change > 0 {
            let stack = context::with_current(|region| region.env().stack.map_or(ptr::null(), ptr::from_ref));
            fiber.trim.stack.set(stack);
            if fiber.has_job_never_parked.get() {
                fiber.has_job_never_parked.set(false);

                // SAFETY: `run_fiber` removes the fiber before it ends.
                unsafe { self.stack_trimmer.add(fiber) };
            }
        }
    }

    /// Goes to the back of the ready queue, after starting `job` if there is one. A stack must be reserved for it.
    pub(super) fn requeue_and_suspend(&self, reason: Reason, site: Site, job: Option<JobRef>) {
        let waiter = Waiter::for_fiber(self.ready(), context::with_current(|region| region.env().priority));
        self.ready().collect_mail();
        // SAFETY: nobody else knows of the waiter, and it has been popped by the time that this returns.
        unsafe { self.ready().push(&waiter) };
        self.suspend(&waiter, &Wait::uncancellable(reason).at(site), job.map(Next::Start));
    }

    /// Ends the wait of a fiber that has come out of the ready queue. The caller switches to it next.
    #[inline(always)]
    fn mark_running(&self, waiter: NonNull<Waiter>) -> &Fiber {
        // SAFETY: the queue is popped only after the running fiber has entered `suspend`, and every other is in it.
        let fiber = unsafe { Fiber::waiting_in(waiter.as_ref()) };
        fiber.entry.set_running();
        fiber
    }

    #[inline(always)]
    fn resume(&self, from: &Fiber, waiter: NonNull<Waiter>) {
        let to = self.mark_running(waiter);
        if ptr::eq(from, to) {
            return self.counters.resumed_in_place.add(1);
        }
        self.running.set(to);
        self.counters.switches.add(1);
        // SAFETY: every fiber of this worker but the running one is suspended.
        unsafe { raw::switch(&from.context, &raw const to.context) };
    }

    #[inline(never)]
    fn start_fiber(&self, from: &Fiber, job: JobRef) {
        // A new worker may find its first job without having been idle.
        if self.counters.switches.get() == 0 {
            self.runtime.watch_for_stalls();
        }
        let stack = self.stacks.take();
        self.counters.fibers.add(1);
        self.counters.switches.add(1);
        // SAFETY: the stack is free, the worker outlives its fibers, and jobs do not unwind.
        unsafe {
            let new = raw::prepare(*stack.bounds(), move || self.run_fiber(stack, job));
            raw::switch(&from.context, &raw const new);
        }
    }

    /// The whole life of a fiber. Gives the context to leave for.
    #[inline(always)]
    fn run_fiber(&self, stack: Stack, job: JobRef) -> *const Context {
        let me = Fiber::default();
        self.running.set(&me);
        // SAFETY: the entry stays where it is until it is removed below.
        unsafe { self.registry.insert(&me.entry) };
        let env = Env { stack: Some(stack.bounds()), scheduler: Some(self.runtime.erased()), ..Env::EMPTY };
        // SAFETY: the stack that runs next makes its own region current before it uses one.
        let next = unsafe { Region::run_new_stack(&env, || self.run_jobs(job)) };
        self.stack_trimmer.remove(&me);
        self.running.set(next);
        self.counters.fibers.add(-1);
        self.counters.switches.add(1);
        // SAFETY: the fiber has ended, and leaves its stack as soon as this returns.
        unsafe {
            self.registry.remove(&me.entry);
            self.stacks.put(stack);
        }
        &next.context
    }

    /// Runs jobs until another fiber is ready, and gives that one; or until there are none, and gives the thread's own.
    #[inline(always)]
    fn run_jobs(&self, mut job: JobRef) -> &Fiber {
        loop {
            self.run_job(job);
            if !self.leaving.get().is_null() && self.counters.fibers.get() == 1 {
                self.wake_if_leaving();
            }
            self.timers.poll();
            let next = self.next_work(RunningStack::Free);
            self.finished_children.flush_unless(if let Some(Next::Start(job)) = &next { job.group() } else { None });
            match next {
                Some(Next::Start(another)) => job = another,
                Some(Next::Resume(waiter)) => return self.mark_running(waiter),
                None => return &self.thread_fiber,
            }
        }
    }

    /// Wakes the thread's own stack, if that is waiting for the last fiber or pinned job.
    #[cold]
    pub(super) fn wake_if_leaving(&self) {
        if let Some(waiter) = NonNull::new(self.leaving.take().cast_mut()) {
            // SAFETY: the thread's own stack is waiting for this alone.
            unsafe { self.ready().push(waiter.as_ptr()) };
        }
    }

    /// Runs a job until it ends or waits. If no stack can be had, it runs to its end on the caller's.
    pub(in crate::runtime) fn start_now(&self, job: JobRef) {
        if self.stacks.reserve_for(|| Some(())).is_some() {
            return self.requeue_and_suspend(Reason::TimeSlice, std::panic::Location::caller(), Some(job));
        }
        self.run_to_end(job);
    }

    /// Runs a job on the caller's stack, which is in no task.
    pub(super) fn run_to_end(&self, job: JobRef) {
        self.run_job(job);
        self.finished_children.flush_unless(None);
    }

    /// Runs a job on the running stack.
    #[inline(always)]
    pub(super) fn run_job(&self, job: JobRef) {
        let fiber = self.running();
        let outer = fiber.tenure.replace(Tenure::of(&job));
        fiber.has_job_never_parked.set(true);
        // SAFETY: a worker can be reached only from its own thread.
        unsafe { job.run() };
        self.queues.note_job_ended(fiber.tenure.replace(outer));
    }
}
