//! A worker: a thread that runs tasks. This file has its whole loop.
//!
//! There is no scheduler stack to return to. Whichever fiber has nothing more to do looks for the next thing itself:
//! one whose job has ended in [`Worker::run_jobs`], and one that waits in [`Worker::park`].
//!
//! 1. **Choose** ([`Worker::next_work`]). The highest priority goes first, and within one the worker goes depth first:
//!    ready fibers, its inboxes, its own deque (in the order of `queue::deque`), the shared queues, and then stealing.
//!    Otherwise a tree of tasks would hold a stack for each inner node. A job that is likely to wait, and so to stay
//!    here for long, may be left for a worker with less load (`queue::placement`).
//! 2. **Tick** ([`Worker::tick`]). That order alone could starve timers and jobs from outside, so every few dozen
//!    choices begin with a look at those. A job starts out of order only when there is room (`queue::turns`), or it is
//!    `High` or has aged.
//! 3. **Run.** A ready fiber is switched to. A job runs on the stack that the worker is on if that is free, and
//!    otherwise on a new one. A fiber that has no job left ends, and switches to the thread's own stack.
//! 4. **Search** ([`Worker::wait_for_work`]). With nothing to do, the worker counts itself as a searcher, so that
//!    whoever queues a job wakes nobody. Round after round it tries a few other workers' deques, asks one for its
//!    forks, and looks for a loop on the board. It goes on for as long as it has earned (`idle::spin_budget`).
//! 5. **Sleep** ([`Worker::sleep`]). It lists itself as a sleeper, looks everywhere once more (`idle::sleepers`), and
//!    parks the thread until a job is queued, one of its fibers is woken (`wake::mailbox`) or a timer is due. If it then
//!    finds a job, it wakes a few more sleepers.
//!
//! `tasks` has what running code asks of its worker, `service` how a thread becomes one, and `debugging` what only a
//! simulation or a dump needs.

mod debugging;
mod service;
mod stack_trim;
mod tasks;

use std::cell::{Cell, RefCell};
use std::iter;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::stack_trim::{StackTrimmer, TrimState};
use self::tasks::running_priority;
use crate::base::tuning::{
    DISPATCHES_PER_TICK, FREE_SEARCH, IN_FLIGHT_PER_WORKER, LONGEST_TICKET_POLL, MOST_AWAITING_ONCE, SYSTEM_SLICES,
    WAKE_TIME,
};
use crate::base::{PRIORITIES, PerPriority, fatal, spin_until, warn};
use crate::context::{self, Env, Priority, Region, switch_hooks, unwind};
use crate::fiber::{Stack, raw};
use crate::runtime::Runtime;
use crate::runtime::counters::Counters;
use crate::runtime::idle::SpinBudget;
use crate::runtime::inspect::{FiberEntry, Moment, RegistryOwner};
use crate::runtime::lifecycle::{Role, WorkerShared};
use crate::runtime::memory::WorkerStacks;
use crate::runtime::queue::Source::{self, Deferred, Inboxes, Injector, Next as Own};
use crate::runtime::queue::{FinishedChildren, Job, JobRef, LocalQueues, TaskGroup, Tenure, Turns};
use crate::runtime::simulate::SimulatedQueues;
use crate::runtime::time::{TimeSlice, WorkerTimers};
use crate::sys::Context;
use crate::wait::{self, LocalScheduler, Reason, Site, Wait};
use crate::wake::Waiter;

pub(crate) use service::ServeResult;
pub(super) use service::{Guest, WorkerParts};

thread_local! {
    static CURRENT: Cell<*const Worker> = const { Cell::new(ptr::null()) };
}

pub(crate) struct Worker {
    runtime: Arc<Runtime>,
    shared: Arc<WorkerShared>,
    counters: Arc<Counters>,
    role: Role,
    /// Whether a task of each priority that it spawns goes to its own deque.
    keeps: PerPriority<bool>,
    /// Whether there is an observer or a simulation, either of which must hear of every wait.
    is_instrumented: bool,
    scheduler: LocalScheduler,
    queues: LocalQueues,
    ticks: Ticks,
    turns: Turns,
    finished_children: FinishedChildren,
    /// The count of retired tasks when [`Worker::report_retired_tasks`] was last called.
    retired_when_reported: Cell<u64>,
    /// How many of its fibers are waiting for a `Once`.
    awaiting_once: Cell<i64>,
    has_started_partner: Cell<bool>,
    timers: WorkerTimers,
    slice: TimeSlice,
    stacks: WorkerStacks,
    stack_trimmer: StackTrimmer,
    spin_budget: SpinBudget,
    registry: RegistryOwner,
    /// The thread's own stack.
    thread_fiber: Fiber,
    running: Cell<*const Fiber>,
    /// The waiter of the thread's own stack, while that waits for the last fiber to end.
    leaving: Cell<*const Waiter>,
    simulated: SimulatedQueues,
    /// The report of a simulation's deadlock, for the call that made this thread a guest to fail with.
    deadlock: RefCell<Option<String>>,
    #[cfg(feature = "backtrace")]
    backtrace_exchange: debugging::Exchange,
}

/// A worker's record of one stack. It lives on that stack, except that of the thread's own stack, which is in the
/// worker.
#[derive(Default)]
struct Fiber {
    entry: FiberEntry,
    context: Context,
    /// What placement knows of the job that it is running.
    tenure: Tenure,
    /// That job has not waited at all.
    has_job_never_parked: Cell<bool>,
    trim: TrimState,
}

impl Fiber {
    /// # Safety
    /// The waiter's fiber is in [`Worker::suspend`], and the result is not used once it has left that.
    #[inline(always)]
    unsafe fn waiting_in<'a>(waiter: &Waiter) -> &'a Fiber {
        // SAFETY: `suspend` has put its fiber in the token.
        unsafe { &*waiter.resume_token.get().cast() }
    }
}

/// The `wait::Suspend` of every worker.
///
/// # Safety
/// The calling thread is a worker, and the waiter was made for its ready queue.
unsafe fn suspend(waiter: &Waiter, wait: &Wait<'_>) {
    // SAFETY: the calling thread is a worker.
    unsafe { Worker::current() }.suspend(waiter, wait, None);
}

impl Worker {
    #[inline(always)]
    fn running(&self) -> &Fiber {
        // SAFETY: the record of the running stack is on that stack, or else in the worker.
        unsafe { &*self.running.get() }
    }

    /// Makes the running stack the thread's own.
    ///
    /// # Safety
    /// The worker stays where it is until [`Worker::release_thread_stack`].
    unsafe fn adopt_thread_stack(&self) {
        self.running.set(&self.thread_fiber);
        // SAFETY: the entry is new, and stays until it is removed.
        unsafe { self.registry.insert(&self.thread_fiber.entry) };
    }

    /// # Safety
    /// This follows [`Worker::adopt_thread_stack`], once.
    unsafe fn release_thread_stack(&self) {
        // SAFETY: the entry has been inserted.
        unsafe { self.registry.remove(&self.thread_fiber.entry) };
    }

    /// For the thread's own stack: waits until nothing has started or is pinned here.
    fn wait_for_last_fiber(&self) {
        while self.counters.fibers.get() != 0 || self.queues.has_pinned_jobs() {
            // SAFETY: the wait ends within this call.
            let waiter = unsafe { Waiter::for_fiber(self.ready(), Priority::Normal) };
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
        // The fiber may be waiting for one of its own forks.
        self.queues.flush_forks();
        let timer = wait.deadline.instant().map(|deadline| {
            // A computation that runs meanwhile has to learn of the timer.
            self.shared.mailbox.attention().request();
            // SAFETY: the timer is removed below, after the waiter has been woken.
            unsafe { self.timers.add(deadline, waiter) }
        });
        let may_have_partner = first.is_none() && me.has_job_never_parked.get();
        self.count_parked(me, wait.reason, 1);
        self.scheduler.note_switch();
        if waiter.priority() == Priority::High || std::thread::panicking() || self.is_piling_up(wait) {
            self.run_others_with_care(me, waiter, wait, first);
        } else {
            self.run_others(me, if may_have_partner { self.take_partner() } else { first });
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
                // SAFETY: the running fiber has entered `suspend`, and every other is in it.
                Next::Resume(waiter) => self.resume(me, unsafe { self.mark_running(waiter) }),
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
    fn requeue_and_suspend(&self, reason: Reason, site: Site, job: Option<JobRef>) {
        // SAFETY: the wait ends within this call.
        let waiter = unsafe { Waiter::for_fiber(self.ready(), running_priority()) };
        self.ready().collect_mail();
        // SAFETY: nobody else knows of the waiter, and it has been popped by the time that this returns.
        unsafe { self.ready().push(&waiter) };
        self.suspend(&waiter, &Wait::uncancellable(reason).at(site), job.map(Next::Start));
    }

    /// Ends the wait of a fiber that has come out of the ready queue. The caller switches to it next.
    ///
    /// # Safety
    /// The waiter has just been popped from this worker's ready queue, and its fiber is in `suspend`.
    #[inline(always)]
    unsafe fn mark_running(&self, waiter: NonNull<Waiter>) -> &Fiber {
        // SAFETY: the caller's contract.
        let fiber = unsafe { Fiber::waiting_in(waiter.as_ref()) };
        fiber.entry.set_running();
        fiber
    }

    #[inline(always)]
    fn resume(&self, from: &Fiber, to: &Fiber) {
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
                // SAFETY: this fiber is in no wait, and every other is in `suspend`.
                Some(Next::Resume(waiter)) => return unsafe { self.mark_running(waiter) },
                None => return &self.thread_fiber,
            }
        }
    }

    /// Wakes the thread's own stack, if that is waiting for the last fiber or pinned job.
    #[cold]
    fn wake_if_leaving(&self) {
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
    fn run_to_end(&self, job: JobRef) {
        self.run_job(job);
        self.finished_children.flush_unless(None);
    }

    /// Runs a job on the running stack.
    #[inline(always)]
    fn run_job(&self, job: JobRef) {
        let fiber = self.running();
        let outer = fiber.tenure.replace(Tenure::of(&job));
        fiber.has_job_never_parked.set(true);
        // SAFETY: a worker can be reached only from its own thread.
        unsafe { job.run() };
        self.queues.note_job_ended(fiber.tenure.replace(outer));
    }
}

enum Next {
    Resume(NonNull<Waiter>),
    Start(JobRef),
}

/// Whether a job could run on the stack that the worker is on, or needs another to be reserved for it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RunningStack {
    Free,
    InUse,
}

/// Counts dispatches.
struct Ticks {
    left: Cell<u8>,
    period: u8,
}

impl Ticks {
    /// Under a simulation every dispatch is a tick, which is where the seed makes its choice.
    fn new(is_simulated: bool) -> Ticks {
        let period = if is_simulated { 1 } else { DISPATCHES_PER_TICK };
        Ticks { left: Cell::new(period), period }
    }

    fn make_due(&self) {
        self.left.set(1);
    }

    /// Counts a dispatch, and says whether a tick is due.
    #[inline(always)]
    fn count(&self) -> bool {
        let left = self.left.get() - 1;
        self.left.set(if left == 0 { self.period } else { left });
        left == 0
    }
}

impl Worker {
    /// The next thing to do. A fiber that is waiting does not steal here, but only once it counts as idle.
    #[inline(always)]
    fn next_work(&self, stack: RunningStack) -> Option<Next> {
        if self.ticks.count()
            && let Some(job) = self.tick(stack, Priority::Low)
        {
            return Some(Next::Start(job));
        }
        self.next_in_order(stack, stack == RunningStack::Free)
    }

    #[inline(always)]
    fn next_in_order(&self, stack: RunningStack, may_steal: bool) -> Option<Next> {
        let ready = self.ready();
        ready.collect_mail();
        if self.queues.uses_priorities() || !ready.has_only_normal() {
            return self.next_by_priority(stack, may_steal);
        }
        match ready.pop_with(Priority::Normal) {
            Some(waiter) => Some(Next::Resume(waiter)),
            None if stack == RunningStack::Free => self.queues.next_normal_job(may_steal).map(Next::Start),
            None => self.next_normal_job_with_stack(may_steal).map(Next::Start),
        }
    }

    #[inline(never)]
    fn next_normal_job_with_stack(&self, may_steal: bool) -> Option<JobRef> {
        self.stacks.reserve_for(|| self.queues.next_normal_job(may_steal))
    }

    #[inline(never)]
    fn next_by_priority(&self, stack: RunningStack, may_steal: bool) -> Option<Next> {
        let ready = self.ready();
        if let Some(waiter) = self.turns.favoured().and_then(|priority| ready.pop_with(priority)) {
            return Some(Next::Resume(waiter));
        }
        let top = ready.top_priority();
        // A job goes before a ready fiber only if it is more important. Under a simulation, the seed has chosen.
        let job = match top {
            None => self.next_job(stack, Priority::Low, may_steal),
            Some(_) if self.scheduler.simulation().is_some() => None,
            Some(Priority::Low) => self.next_job(stack, Priority::Normal, true),
            Some(Priority::Normal) => self.next_job(stack, Priority::High, false),
            Some(Priority::High) => None,
        };
        job.map(Next::Start).or_else(|| {
            self.turns.note_served(top?);
            ready.pop_with(top?).map(Next::Resume)
        })
    }

    /// The next job that has at least the priority `lowest`.
    fn next_job(&self, stack: RunningStack, lowest: Priority, may_steal: bool) -> Option<JobRef> {
        let (job, priority) = self.with_stack(stack, || self.queues.next_job(lowest, may_steal))?;
        self.turns.note_served(priority);
        Some(job)
    }

    /// Calls `find` if there is a stack for the job that it finds.
    fn with_stack<T>(&self, stack: RunningStack, find: impl FnOnce() -> Option<T>) -> Option<T> {
        if stack == RunningStack::Free { find() } else { self.stacks.reserve_for(find) }
    }

    /// Attends to what depth-first order would neglect, and gives a job that should start out of that order. If the
    /// running fiber could go on, `running` is its priority.
    #[cold]
    #[inline(never)]
    fn tick(&self, stack: RunningStack, running: Priority) -> Option<JobRef> {
        self.runtime.abort_if_inherited();
        if let Some(simulation) = self.scheduler.simulation() {
            return self.pick(simulation, stack);
        }
        let now = wait::now();
        self.timers.fire(now);
        let running = self.ready().top_priority().filter(|ready| ready.outranks(running)).unwrap_or(running);
        let parked_parents = self.counters.parked_mid_computation.get();
        let has_room = now >= self.next_room();
        if self.turns.is_due(now) {
            self.turns.schedule_next(now, parked_parents);
            self.do_upkeep(now);
            let aged = self.turns.age((&self.queues, self.ready()), running, now);
            let may_take = has_room || aged.is_some();
            return self
                .note_turn(now, may_take, || self.with_stack(stack, || self.turns.take(&self.queues, aged, running)));
        }
        // Fibers that keep waking each other would otherwise starve this worker's own deque.
        let sources: &[Source] =
            if self.ready().is_empty() { &[Inboxes, Deferred, Injector] } else { &[Inboxes, Deferred, Injector, Own] };
        let may_start =
            |&priority: &Priority| parked_parents <= IN_FLIGHT_PER_WORKER as u64 && !running.outranks(priority);
        let priority = self.queues.top_priority().filter(may_start)?;
        self.note_turn(now, has_room || priority == Priority::High, || {
            self.with_stack(stack, || self.queues.take(priority, sources))
        })
    }

    /// How many of this worker's tasks are in the middle of a computation that it could go on with: those that have
    /// stepped aside, and, while it has queued jobs, those that may be waiting for them.
    fn computing(&self) -> u64 {
        match self.queues.has_own_jobs() {
            true => self.counters.parked_mid_computation.get(),
            false => self.counters.fibers.get().saturating_sub(self.counters.parked.get() + 1),
        }
    }

    fn next_room(&self) -> Instant {
        self.turns.room_at(self.computing())
    }

    /// Looks for a job to start out of order, if it `may`.
    fn note_turn(&self, now: Instant, may: bool, take: impl FnOnce() -> Option<JobRef>) -> Option<JobRef> {
        let job = may.then(take)??;
        self.turns.note_start(now, self.computing());
        Some(job)
    }

    /// What an idle worker does anyway, and a busy one must do now and then.
    fn do_upkeep(&self, now: Instant) {
        self.report_want_of_stacks(now, self.stacks.is_available());
        self.stacks.forget_refusal();
        self.trim_memory(now);
        self.queues.do_upkeep();
        self.answer_backtrace_requests();
        if self.runtime.tasks.is_awaited() {
            self.runtime.tasks.notify_if_drained();
        }
    }

    /// Takes the second side of a `join` back out of this worker's queues, if it is still the newest job there.
    pub(crate) fn take_back(&self, job: &Job, priority: Priority) -> Option<JobRef> {
        match self.queues.isolated() {
            Some(isolated) => isolated.pop_child_if(&|it| it.is(job)),
            None => self.queues.pop_if(priority, |it| it.is(job)),
        }
    }

    /// Runs those children of the caller's scope that are still in this worker's deque, on the caller's stack.
    pub(crate) fn run_children(&self, group: &TaskGroup<'_>) {
        let (env, is_child) = (group.children().env(), |job: &JobRef| job.group() == Some(group.as_ptr()));
        // Under a simulation the seed must choose the order. And each child is promised a whole stack's worth of room.
        let has_children = (self.shares_work() || group.isolated().is_some()) && !context::holds_thread();
        if !has_children || self.scheduler.simulation().is_some() || !env.has_room_for(self.stack_size().bytes()) {
            return;
        }
        let mut absence = None;
        while !group.is_done() {
            self.timers.poll();
            let out_of_order = if self.ticks.count() { self.tick(RunningStack::InUse, env.priority) } else { None };
            if out_of_order.is_some() || (!self.ready().is_empty() && self.has_ready_rival(env.priority)) {
                self.requeue_and_suspend(Reason::TimeSlice, group.site(), out_of_order);
            }
            let Some(child) = self.queues.take_child(env.priority, is_child) else { return };
            // SAFETY: the result is dropped at the end of this call, when the children have ended.
            absence.get_or_insert_with(|| (unsafe { switch_hooks::leave() }, unwind::hide_panics()));
            self.run_job(child);
        }
    }

    /// Lets a task that is about to end go on as a new one, which saves a trip through the deque. That is allowed if a
    /// job pushed now would run next anyway, and `renew` agrees. It then counts one task's end and another's spawn.
    #[inline(always)]
    pub(crate) fn reuse_task(&self, renew: impl FnOnce() -> bool) -> bool {
        let counters = &*self.counters;
        let others_are_due = (self.ticks.left.get() == 1 && self.has_work_for_tick())
            || !self.ready().is_empty()
            || counters.timers.get() != 0;
        let is_reused = !others_are_due && self.queues.newest_goes_next() && !self.is_instrumented && renew();
        if is_reused {
            self.ticks.count();
            counters.spawned.add(1);
            counters.ended.add(1);
            counters.retired.add(1);
        }
        is_reused
    }

    #[inline(never)]
    fn has_work_for_tick(&self) -> bool {
        self.queues.has_incoming_jobs() || self.turns.is_due(wait::now())
    }
}

impl Worker {
    /// Idles until there is something to do. A job comes with a reserved stack.
    #[cold]
    #[inline(never)]
    fn wait_for_work(&self) -> Next {
        if let Some(simulation) = self.scheduler.simulation() {
            return self.skip_to_work(simulation);
        }

        self.shared.mailbox.set_idle(true);
        self.queues.do_upkeep();
        self.queues.note_no_forks();
        self.runtime.tasks.notify_if_drained();
        let sleepers = self.queues.sleepers();
        let (mut is_searcher, mut has_slept, since) = (false, false, Instant::now());
        self.spin_budget.note_idle(since);
        let (mut now, mut lone_task_seen) = (since, None);
        let next = loop {
            let has_stack = self.stacks.is_available();

            if self.ready().is_empty() {
                self.queues.end_reservation_if_last();
            }
            let reserved_until = self.queues.reserved_until(Instant::now);
            if reserved_until.is_none() {
                PRIORITIES.into_iter().for_each(|priority| self.turns.note_served(priority));
            }
            // A worker that could not start every job must not count as a searcher, or it would take wakes meant for
            // them.
            let can_start_jobs = has_stack && self.shares_work() && reserved_until.is_none();
            match (is_searcher, can_start_jobs) {
                (false, true) => sleepers.start_search(),
                (true, false) => sleepers.stop_search(|| true),
                _ => {}
            }
            is_searcher = can_start_jobs;
            let busy = self.queues.shared().busy_workers();
            let began = now;
            let next = self.search(
                began,
                self.spin_budget.allowance(busy, sleepers.sleeping()),
                &mut now,
                &mut lone_task_seen,
            );
            self.spin_budget.spend(now - began);
            if let Some(next) = next {
                break next;
            }
            self.answer_backtrace_requests();
            self.sleep(now, has_stack, is_searcher, reserved_until);
            (has_slept, now) = (true, Instant::now());
        };
        self.spin_budget.note_busy(now);
        self.ready().leave_idle(if let Next::Resume(waiter) = next { Some(waiter) } else { None });
        self.runtime.watch_for_stalls();
        self.scheduler.expect_quick_wakes(matches!(next, Next::Resume(_)) && now - since < FREE_SEARCH);
        if is_searcher {
            self.queues.stop_search(has_slept && matches!(next, Next::Start(_)));
        }
        next
    }

    /// Polls for a while until no task is `ahead` of the running one, if the other workers may be about to finish those
    /// that are. It gives up when another fiber is ready here.
    pub(crate) fn poll_for_others(ahead: impl Fn() -> usize) {
        Worker::with_current(|worker| {
            let is_near = |it: &&Worker| ahead() < IN_FLIGHT_PER_WORKER * it.runtime.workers.len().saturating_sub(1);
            let Some(worker) = worker.filter(is_near).filter(|it| !it.runtime.is_oversubscribed) else { return };
            let end = Instant::now() + LONGEST_TICKET_POLL;
            while !spin_until(iter::repeat_n(1, 16), || ahead() == 0 || !worker.ready().is_empty())
                && Instant::now() < end
            {}
        });
    }

    /// Looks everywhere at least once, and again until `spin` has passed since `began`. Keeps `now` up to date.
    fn search(
        &self,
        began: Instant,
        spin: Duration,
        now: &mut Instant,
        lone_task_seen: &mut Option<Instant>,
    ) -> Option<Next> {
        for round in 0u32.. {
            self.timers.poll();
            if self.has_nothing_left() {
                self.wake_if_leaving();
            }
            let is_early = lone_task_seen.is_none_or(|at| *now < at + WAKE_TIME);
            let (next, has_left_task) =
                self.queues.taking_lone_tasks(!is_early, || self.next_in_order(RunningStack::InUse, true));
            let next = next.or_else(|| self.stacks.reserve_for(|| self.queues.take_posted(*now)).map(Next::Start));
            if next.is_some() {
                return next;
            }
            *lone_task_seen = lone_task_seen.filter(|_| is_early).or(has_left_task.then_some(*now));
            self.queues.request_forks();
            *now = Instant::now();
            if *now >= began + spin && !self.queues.is_pausing(*now) {
                break;
            }
            // The thread that would bring work may be waiting for this core.
            if self.runtime.is_oversubscribed {
                std::thread::yield_now();
            }
            // Other workers' queues are left in peace for a moment. This one's own mail is cheap to watch.
            spin_until(iter::repeat_n(1, 4 << round.min(2)), || !self.ready().is_empty());
        }
        None
    }

    /// Whether the thread's own stack is waiting to leave, and may. A sweep can take away its last pinned job.
    fn has_nothing_left(&self) -> bool {
        !self.leaving.get().is_null() && self.counters.fibers.get() == 0 && !self.queues.has_pinned_jobs()
    }

    /// Sleeps once.
    fn sleep(&self, now: Instant, has_stack: bool, is_searcher: bool, reserved_until: Option<Instant>) {
        self.stacks.share_before_sleep();
        let trim_at = self.trim_memory(now);
        let retry_at = (!has_stack).then(|| now + SYSTEM_SLICES);
        let deadline = [self.timers.next_deadline(), trim_at, retry_at, reserved_until].into_iter().flatten().min();
        let has_other_work = || self.is_asked_for_backtraces() || self.has_nothing_left();
        if is_searcher {
            self.queues.sleep(now, deadline, has_other_work);
        } else {
            let has_job = || self.queues.can_start_job() || (reserved_until.is_some() && self.queues.obtain_forks());
            self.shared.mailbox.sleep(deadline, || has_other_work() || (has_stack && has_job()));
        }
        self.report_want_of_stacks(now, has_stack);
        self.stacks.forget_refusal();
    }

    /// Gives back unused memory, or has that done. Says when to call again.
    fn trim_memory(&self, now: Instant) -> Option<Instant> {
        self.runtime.trim_later();
        // SAFETY: a fiber that is not running is in `suspend`, which has noted its stack.
        unsafe { self.stack_trimmer.trim(self.running(), now) }
    }

    /// Aborts if the scheduler can never go on for want of a stack, and warns if it has not for long.
    fn report_want_of_stacks(&self, now: Instant, has_stack: bool) {
        let workers = &self.runtime.workers;
        let is_wanting = !has_stack && self.queues.sees_jobs();
        let all_idle = || workers.progress().iter().all(|thread| thread.is_idle);
        let is_stuck = is_wanting && all_idle() && !self.runtime.has_pending_wake();
        let ended = is_wanting.then(|| workers.sum(|it| &it.ended));
        let events = ended.filter(|_| is_stuck).map(|ended| ended + workers.sum(|it| &it.switches));
        let report = |diagnosis: String| {
            let held = workers.sum(|it| &it.fibers);
            format!("out of stacks: {held} are held by waiting tasks, queued tasks cannot start, and {diagnosis}")
        };
        if let Some(diagnosis) = self.stacks.diagnose_standstill(now, events) {
            fatal(format_args!("{}", report(diagnosis)));
        }
        if let Some(diagnosis) = self.stacks.diagnose_shortage(now, ended.filter(|_| !is_stuck)) {
            warn(format_args!("{}", report(diagnosis)));
        }
    }
}
