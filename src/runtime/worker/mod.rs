//! A worker: a thread that runs tasks. This file has its whole loop.
//!
//! There is no scheduler stack to return to. Whichever fiber has nothing more to do looks for the next thing itself:
//! one whose job has ended in [`Worker::run_jobs`], and one that waits in [`Worker::suspend`].
//!
//! 1. **Choose** ([`Worker::next_work`]). The highest priority goes first, and within one the worker goes depth first:
//!    ready fibers, its inboxes, its own deque (in the order of `queues::deque`), the shared queues, and then stealing.
//!    Otherwise a tree of tasks would hold a stack for each inner node. A job that is likely to wait, and so to stay
//!    here for long, may be left for a worker with less load (`placement`).
//! 2. **Tick** ([`Worker::tick`]). That order alone could starve timers and jobs from outside, so every few dozen
//!    choices begin with a look at those. A job starts out of order only when there is room (`turns`), or it is
//!    `High` or has aged.
//! 3. **Run.** A ready fiber is switched to. A job runs on the stack that the worker is on if that is free, and
//!    otherwise on a new one. A fiber that has no job left ends, and switches to the thread's own stack.
//! 4. **Search** ([`Worker::wait_for_work`]). With nothing to do, the worker counts itself as a searcher, so that
//!    whoever queues a job wakes nobody. Round after round it tries a few other workers' deques, asks one for its
//!    forks, and looks for a loop on the board. It goes on for as long as it has earned (`idle::SpinBudget`).
//! 5. **Sleep** ([`Worker::sleep`]). It lists itself as a sleeper, looks everywhere once more (`idle`), and
//!    parks the thread until a job is queued, one of its fibers is woken (`wake::mailbox`) or a timer is due. If it
//!    then finds a job, it wakes a few more sleepers.
//!
//! It also trims the stacks of parked fibers, and reports a lack of stacks. `tasks` has what running code asks of its
//! worker, `service` how a thread becomes one, and `debugging` what only a simulation or a dump needs.

mod debugging;
mod service;
mod tasks;

use std::cell::{Cell, RefCell};
use std::iter;
use std::ptr::{self, NonNull};
use std::sync::{Arc, atomic::Ordering::Relaxed};
use std::time::Instant;

pub(super) use service::Service;

use self::{RunningStack::*, tasks::running_priority};
use super::inspect::{FiberEntry, RegistryOwner};
use super::local_queues::LocalQueues;
use super::local_queues::Source::{self, Deferred, Inboxes, Injector, Next as Own};
use super::queues::FinishedChildren;
use super::stacks::WorkerStacks;
use super::workers::{Counters, WorkerShared};
use super::{JobRef, Moment, Runtime, TaskGroup, idle::SpinBudget, placement::Tenure};
use super::{timers::Timers, turns::Turns};
use crate::base::{PRIORITIES, PerPriority, Priority, TimerKey, TimerMap, fatal, spin_until, tuning::*, warn};
use crate::context::{self, Env, Region, switch_hooks, unwind};
use crate::fiber::{Stack, raw};
use crate::sys::{self, Context, StackBounds};
use crate::wait::{self, LocalScheduler, Reason, Site, Wait};
use crate::wake::Waiter;

#[repr(C)]
pub(crate) struct Worker {
    /// It comes first, so that the thread's pointer to its ready queue leads here too.
    scheduler: LocalScheduler,
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) shared: Arc<WorkerShared>,
    /// For each priority, whether a task that it spawns is handed to its own `LocalQueues`. Those put the task in its
    /// deque or, if it is a guest that has none, in the injector. Any other task goes through `Runtime::inject`.
    pub(crate) keeps: PerPriority<bool>,
    /// Whether there is an observer or a simulation, either of which must hear of every wait.
    is_instrumented: bool,
    /// It is a dedicated thread of a scheduler that has no workers to run its children.
    may_need_standby: bool,
    pub(crate) queues: LocalQueues,
    turns: Turns,
    timers: Timers,
    spin_budget: SpinBudget,
    pub(crate) finished_children: FinishedChildren,
    /// A task has been retired since a side of a `join` last started here.
    pub(crate) has_retired_task: Cell<bool>,
    stacks: WorkerStacks,
    /// The fibers whose stacks are to be trimmed.
    untrimmed: RefCell<TimerMap<*const Fiber>>,
    registry: RegistryOwner,
    /// The thread's own stack.
    thread_fiber: Fiber,
    running: Cell<*const Fiber>,
    /// The waiter of the thread's own stack, while that waits for the last fiber to end.
    leaving: Cell<Option<NonNull<Waiter>>>,
    simulated: debugging::SimulatedQueues,
    /// While a dump asks a parked fiber for its backtrace: the fiber to go back to, and the place for the answer.
    backtrace: (Cell<Option<NonNull<Fiber>>>, Cell<Option<std::backtrace::Backtrace>>),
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
    /// Whether its switch hooks, at the end of its last wait, have made it give back what it may have been handed.
    has_given_back: Cell<bool>,
    /// Its place in [`Worker::untrimmed`].
    trim_key: Cell<Option<TimerKey>>,
    /// The stack that it last parked on, which is not its own if it was inside a generator, say. May be null.
    parked_on: Cell<*const StackBounds>,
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

/// The `wait::Suspend` of every worker.
///
/// # Safety
/// The calling thread is a worker, and the waiter was made for its ready queue.
unsafe fn suspend(waiter: &Waiter, wait: &Wait<'_>) {
    // SAFETY: the caller's contract.
    unsafe { Worker::current().suspend(waiter, wait, None) };
}

/// Running and switching.
impl Worker {
    #[inline(always)]
    fn running(&self) -> &Fiber {
        // SAFETY: the record of the running stack is on that stack, or else in the worker.
        unsafe { &*self.running.get() }
    }

    /// Goes to the back of the ready queue, after starting `job` if there is one. A stack must be reserved for it.
    fn requeue_and_suspend(&self, reason: Reason, site: Site, job: Option<JobRef>) {
        self.ready().collect_mail();
        // SAFETY: nobody else knows of the waiter, and it has been popped by the time that this returns.
        unsafe {
            let waiter = Waiter::for_fiber(self.ready(), running_priority());
            self.ready().push(&waiter);
            self.suspend(&waiter, &Wait::uncancellable(reason).at(site), job.map(Next::Start));
        }
    }

    /// Runs other things, beginning with `first`, until `waiter` has been woken and has had its turn. It never unwinds.
    ///
    /// # Safety
    /// The waiter has been made for this worker's ready queue, and has not been parked on. A fiber that comes `first`
    /// has just been popped from that queue.
    #[inline(always)]
    unsafe fn suspend(&self, waiter: &Waiter, wait: &Wait<'_>, first: Option<Next>) {
        // SAFETY: the result is dropped at the end of this call, when this fiber is running again.
        let absence = unsafe { switch_hooks::leave(None) };
        let me = self.running();
        // Fibers whose hooks each gave a lock back could pass it round for ever, so the next wait is handed nothing.
        if absence.is_some() && me.has_given_back.take() {
            waiter.is_unreliable.store(wait.reason.can_give_back(), Relaxed);
        }
        if self.is_instrumented {
            self.observe_running(0, Moment::Park(Some(wait.site)));
            self.note_simulated_wait(wait.reason);
        }
        // SAFETY: only this thread uses the token. Whoever resumes this fiber calls `set_running`. `wait_for_readers`
        // is called below, and the timer is removed there, after the waiter has been woken.
        let timer = unsafe {
            *waiter.resume_token.get() = ptr::from_ref(me).cast();
            me.entry.set_parked(waiter, wait);
            wait.deadline.map(|deadline| self.timers.add(deadline, waiter))
        };
        // The fiber may be waiting for one of its own forks.
        self.queues.flush_forks();
        let may_have_partner = first.is_none() && me.has_job_never_parked.get();
        self.count_parked(me, wait.reason, 1);
        self.scheduler.note_switch();
        let is_urgent = waiter.priority == Priority::High;
        if is_urgent || std::thread::panicking() || self.is_piling_up(wait) || self.may_need_standby {
            // SAFETY: the caller's contract.
            unsafe { self.run_others_with_care(me, waiter, wait, first) };
        } else {
            // SAFETY: the caller's contract.
            unsafe { self.run_others(me, if may_have_partner { self.take_partner() } else { first }) };
        }
        self.count_parked(me, wait.reason, -1);
        if let Some(timer) = timer {
            self.timers.remove(timer);
        }
        // This is always true if there is an observer, so that one load tests for both.
        if self.registry.wait_for_readers() {
            self.observe_running(0, Moment::Resume);
        }
        if absence.is_some() {
            let outer = self.ready().resuming.replace(waiter);
            drop(absence);
            me.has_given_back.set(self.ready().resuming.replace(outer).is_null());
        }
    }

    /// What a task has spawned just before its first wait may be its partner, which would be stolen if the ready fibers
    /// went first. They do so every other time, or a chain of such tasks would starve them.
    #[inline(always)]
    fn take_partner(&self) -> Option<Next> {
        let may_have_one =
            !self.queues.placement.has_started_partner.take() && self.queues.may_have_partner(&self.running().tenure);
        if !may_have_one || self.is_instrumented || self.uses_priorities() {
            return None;
        }
        self.queues.placement.has_started_partner.set(true);
        self.stacks.reserve_for(|| self.queues.take(Priority::Normal, &[Own])).map(Next::Start)
    }

    /// Whether too many tasks here are waiting for a `Once`, as in memoised work. A job that started now would most
    /// likely park behind the same initialisers.
    fn is_piling_up(&self, wait: &Wait<'_>) -> bool {
        wait.reason == Reason::Once && self.counters().awaiting_once.get() > MOST_AWAITING_ONCE
    }

    /// As [`Worker::run_others`], for a fiber that has a high priority or is unwinding, for one that is piling up, or
    /// on a thread that may need another to run its children.
    ///
    /// # Safety
    /// As for that function.
    #[cold]
    #[inline(never)]
    unsafe fn run_others_with_care(&self, me: &Fiber, waiter: &Waiter, wait: &Wait<'_>, first: Option<Next>) {
        let is_due_back = waiter.priority == Priority::High && wait.reason.is_wait_for_own_work();
        let _reservation = (is_due_back || self.is_piling_up(wait)).then(|| self.queues.reserve(Instant::now()));
        let is_for_jobs = matches!(wait.reason, Reason::JoinHandle | Reason::Scope | Reason::Join);
        // With no thread to be had, the jobs wait for one that enters.
        let _standby = (self.may_need_standby && is_for_jobs).then(|| Worker::call_standby(&self.runtime));
        let _hidden = unwind::hide_panics();
        // SAFETY: the caller's contract.
        unsafe { self.run_others(me, first) };
    }

    /// Runs other things, beginning with `first`, until `me` is no longer parked.
    ///
    /// # Safety
    /// Only [`Worker::suspend`] calls this, with the running fiber and under its own contract.
    #[inline(always)]
    unsafe fn run_others(&self, me: &Fiber, mut first: Option<Next>) {
        // A fiber that ends with nothing ready switches to the thread's own stack, whose wait goes on. Hence the loop.
        while me.entry.is_parked() {
            match first.take().or_else(|| self.next_work(InUse)).unwrap_or_else(|| self.wait_for_work()) {
                // SAFETY: the caller's contract.
                Next::Start(job) => unsafe { self.start_fiber(job) },
                // SAFETY: the running fiber has entered `suspend`, and every other is suspended in it.
                Next::Resume(waiter) => unsafe {
                    match self.mark_running(waiter) {
                        to if ptr::eq(me, to) => self.counters().resumed_in_place.add(1),
                        to => raw::switch(&me.context, self.prepare_switch(to)),
                    }
                },
            }
            if cfg!(feature = "backtrace") && me.entry.is_parked() {
                self.give_backtrace_if_asked(me);
            }
        }
    }

    #[inline(always)]
    fn count_parked(&self, fiber: &Fiber, reason: Reason, change: i32) {
        let counters = self.counters();
        if reason.is_lock() || reason == Reason::JoinHandle {
            counters.parked_for_others.add(change.into());
            counters.awaiting_once.add(i64::from(change) * i64::from(reason == Reason::Once));
        }
        if ptr::eq(fiber, &self.thread_fiber) {
            return;
        }
        // A task that has only stepped aside is in no wait, and code that watches the count must not take it for one.
        if reason != Reason::TimeSlice {
            counters.parked.add(change.into());
        }
        if reason.is_wait_for_other_tasks() {
            counters.parked_mid_computation.add(change.into());
        } else {
            self.queues.placement.note_wait(&fiber.tenure, reason.is_served_in_order(), change);
        }
        if change > 0 {
            fiber.parked_on.set(context::with_current(|region| region.env().stack.map_or(ptr::null(), ptr::from_ref)));
            if fiber.has_job_never_parked.replace(false) {
                self.trim_later();
            }
        }
    }

    /// Ends the wait of a fiber that has come out of the ready queue. The caller switches to it next.
    ///
    /// # Safety
    /// The waiter has just been popped from this worker's ready queue, and its fiber is in `suspend`.
    unsafe fn mark_running(&self, waiter: NonNull<Waiter>) -> &Fiber {
        // SAFETY: `suspend` has put its fiber in the token.
        let fiber: &Fiber = unsafe { &*(*waiter.as_ref().resume_token.get()).cast() };
        fiber.entry.set_running();
        fiber
    }

    /// # Safety
    /// The caller switches to that fiber next, or is on it already.
    unsafe fn prepare_switch(&self, to: &Fiber) -> *const Context {
        self.running.set(to);
        self.counters().switches.add(1);
        &to.context
    }

    /// # Safety
    /// The running fiber is in `suspend`, from where it will be resumed.
    #[inline(never)]
    unsafe fn start_fiber(&self, job: JobRef) {
        // A new worker may find its first job without having been idle.
        if self.counters().switches.get() == 0 {
            self.runtime.watch_for_stalls();
        }
        let (from, stack) = (self.running(), self.stacks.take());
        // SAFETY: the stack is free, the worker outlives its fibers, and jobs do not unwind.
        unsafe { raw::switch(&from.context, &raw::prepare(*stack.bounds(), move || self.run_fiber(stack, job))) };
    }

    /// The whole life of a fiber. Gives the context to leave for.
    ///
    /// # Safety
    /// The caller is the first frame on `stack`, and leaves for that context at once.
    #[inline(always)]
    unsafe fn run_fiber(&self, stack: Stack, job: JobRef) -> *const Context {
        let me = Fiber::default();
        self.counters().fibers.add(1);
        let env = Env { stack: Some(stack.bounds()), scheduler: Some(&*self.runtime), ..Env::EMPTY };
        // SAFETY: the entry stays where it is until it is removed. The region that is current afterwards may have
        // ended, but nothing uses it: the stack that runs next makes its own current.
        unsafe {
            self.prepare_switch(&me);
            self.registry.insert(&me.entry);
            let next = Region::enter_new_base(&env, || self.run_jobs(job));
            self.registry.remove(&me.entry);
            self.stacks.put(stack);
            if let Some(key) = me.trim_key.get() {
                self.untrimmed.borrow_mut().remove(key);
            }
            self.counters().fibers.add(-1);
            self.prepare_switch(next)
        }
    }

    /// Runs jobs until another fiber is ready, and gives that one; or until there are none, and gives the thread's own.
    #[inline(always)]
    fn run_jobs(&self, mut job: JobRef) -> &Fiber {
        loop {
            self.run_job(job);
            // The search for a job from elsewhere may pause, and the scope must not wait for that.
            if !self.queues.has_own_jobs() {
                self.finished_children.report_unless(None);
            }
            if self.leaving.get().is_some() && self.counters().fibers.get() == 1 {
                self.wake_leaver();
            }
            self.timers.poll();
            let next = self.next_work(Free);
            self.finished_children.report_unless(if let Some(Next::Start(job)) = &next { job.group() } else { None });
            match next {
                Some(Next::Start(another)) => job = another,
                // SAFETY: this fiber is in no wait, and every other is in `suspend`.
                Some(Next::Resume(waiter)) => return unsafe { self.mark_running(waiter) },
                None => return &self.thread_fiber,
            }
        }
    }

    /// Runs a job on the running stack. If it is a child of another's scope, the caller has to tell that of its end.
    #[inline(always)]
    fn run_job(&self, job: JobRef) {
        let Fiber { tenure: Tenure { kind, slot }, has_job_never_parked, .. } = self.running();
        let outer = (kind.replace(Some(job.kind())), slot.take());
        has_job_never_parked.set(true);
        // SAFETY: a worker can be reached only from its own thread.
        unsafe { job.run() };
        self.queues.placement.note_end(kind.replace(outer.0), slot.replace(outer.1));
    }

    /// For the thread's own stack: waits until nothing has started or is pinned here.
    fn wait_for_last_fiber(&self) {
        while self.has_work_left() {
            // SAFETY: the wait ends within this call.
            let waiter = unsafe { Waiter::for_fiber(self.ready(), Priority::Normal) };
            self.leaving.set(Some(NonNull::from(&waiter)));
            // SAFETY: the waiter is new.
            unsafe { self.suspend(&waiter, &Wait::uncancellable(Reason::Shutdown), None) };
        }
    }

    fn has_work_left(&self) -> bool {
        self.counters().fibers.get() != 0 || !self.shared.pinned.is_empty()
    }

    /// Whether the thread's own stack is waiting to leave, and may. A sweep can take away its last pinned job.
    fn may_leave(&self) -> bool {
        self.leaving.get().is_some() && !self.has_work_left()
    }

    #[cold]
    fn wake_leaver(&self) {
        let Some(waiter) = self.leaving.take() else { return };
        // SAFETY: the thread's own stack is waiting for this alone.
        unsafe { self.ready().push(waiter.as_ptr()) };
    }
}

/// Choosing.
impl Worker {
    /// The next thing to do. Ticks and priorities aside, a fiber that is waiting steals only in `search`.
    #[inline(always)]
    fn next_work(&self, stack: RunningStack) -> Option<Next> {
        match self.count_choice().then(|| self.tick(stack, Priority::Low)) {
            Some(Some(job)) => Some(Next::Start(job)),
            _ => self.next_in_order(stack, stack == Free),
        }
    }

    /// Says whether a tick is due.
    fn count_choice(&self) -> bool {
        let left = self.turns.until_tick.get() - 1;
        self.turns.until_tick.set(if left == 0 { DISPATCHES_PER_TICK } else { left });
        left == 0
    }

    fn uses_priorities(&self) -> bool {
        self.queues.shared.uses_priorities() || !self.ready().has_only_normal()
    }

    #[inline(always)]
    fn next_in_order(&self, stack: RunningStack, may_steal: bool) -> Option<Next> {
        self.ready().collect_mail();
        if self.uses_priorities() {
            return self.next_by_priority(stack, may_steal);
        }
        match self.ready().pop_with(Priority::Normal) {
            Some(waiter) => Some(Next::Resume(waiter)),
            None if stack == Free => self.queues.next_normal_job(may_steal).map(Next::Start),
            None => self.next_job(InUse, Priority::Normal, may_steal).map(Next::Start),
        }
    }

    #[inline(never)]
    fn next_by_priority(&self, stack: RunningStack, may_steal: bool) -> Option<Next> {
        if let Some(waiter) = self.turns.favoured().and_then(|priority| self.ready().pop_with(priority)) {
            return Some(Next::Resume(waiter));
        }
        let Some(top) = self.ready().top_priority() else {
            return self.next_job(stack, Priority::Low, may_steal).map(Next::Start);
        };
        // A job goes before a ready fiber only if it is more important. Under a simulation, the seed has chosen.
        let higher = top.higher().filter(|_| !self.runtime.is_simulated());
        higher.and_then(|lowest| self.next_job(stack, lowest, top == Priority::Low)).map(Next::Start).or_else(|| {
            self.turns.note_served(top);
            self.ready().pop_with(top).map(Next::Resume)
        })
    }

    /// The next job that has at least the priority `lowest`.
    #[inline(never)]
    fn next_job(&self, stack: RunningStack, lowest: Priority, may_steal: bool) -> Option<JobRef> {
        let (job, priority) = self.with_stack(stack, || self.queues.next_job(lowest, may_steal))?;
        self.turns.note_served(priority);
        Some(job)
    }

    /// Calls `find` if there is a stack for the job that it finds.
    fn with_stack<T>(&self, stack: RunningStack, find: impl FnOnce() -> Option<T>) -> Option<T> {
        if stack == Free { find() } else { self.stacks.reserve_for(find) }
    }

    /// The higher of `running` and the priorities of the ready fibers.
    fn top_runnable(&self, running: Priority) -> Priority {
        self.ready().top_priority().filter(|ready| ready.outranks(running)).unwrap_or(running)
    }

    /// Attends to what depth-first order would neglect, and gives a job that should start out of that order. If the
    /// running fiber could go on, `running` is its priority.
    #[cold]
    fn tick(&self, stack: RunningStack, running: Priority) -> Option<JobRef> {
        self.runtime.abort_if_inherited();
        if let Some(simulation) = &self.scheduler.simulation {
            return self.pick(simulation, stack);
        }
        let now = wait::now();
        self.timers.fire(now);
        let (running, parked_parents) = (self.top_runnable(running), self.counters().parked_mid_computation.get());
        let has_room = now >= self.turns.room_at(self.computing());
        if now >= self.turns.next.get() {
            self.turns.schedule_next(now, parked_parents);
            self.do_upkeep();
            self.trim_memory(now);
            self.report_want_of_stacks(now, self.stacks.is_available());
            let aged = self.turns.age((&self.queues, self.ready()), running, now);
            let take = || self.with_stack(stack, || self.turns.take(&self.queues, aged, running));
            return self.out_of_order(now, has_room || aged.is_some(), take);
        }
        // Fibers that keep waking each other would otherwise starve this worker's own deque.
        let sources: &[Source] = &[Inboxes, Deferred, Injector, Own][..if self.ready().is_empty() { 3 } else { 4 }];
        let top = self.queues.top_priority().filter(|&it| !running.outranks(it))?;
        let may_start = parked_parents <= IN_FLIGHT_PER_WORKER as u64 && (has_room || top == Priority::High);
        self.out_of_order(now, may_start, || self.with_stack(stack, || self.queues.take(top, sources)))
    }

    /// How many of this worker's tasks are in the middle of a computation that it could go on with: those that have
    /// stepped aside, and, while it has queued jobs, those that may be waiting for them.
    fn computing(&self) -> u64 {
        let Counters { fibers, parked, parked_mid_computation: parents, .. } = self.counters();
        if self.queues.has_own_jobs() { parents.get() } else { fibers.get().saturating_sub(parked.get() + 1) }
    }

    /// Looks for a job to start out of order, if it `may`.
    fn out_of_order(&self, now: Instant, may: bool, take: impl FnOnce() -> Option<JobRef>) -> Option<JobRef> {
        may.then(take)?.inspect(|_| self.turns.note_start(now, self.computing()))
    }

    /// What a worker does when it goes idle, and a busy one now and then.
    fn do_upkeep(&self) {
        self.queues.do_upkeep();
        self.answer_backtrace_requests();
        self.runtime.tasks.notify_if_drained();
    }

    /// Runs those children of the caller's scope that are still in this worker's deque, on the caller's stack.
    pub(crate) fn run_children(&self, group: &TaskGroup<'_>) {
        let (env, is_child) = (group.children.env(), |job: &JobRef| job.group() == Some(group.as_ptr()));
        // Under a simulation the seed must choose the order. And each child is promised a whole stack's worth of room.
        let has_children = (self.queues.shares_work() || group.isolated.is_some()) && self.may_step_aside();
        let mut absence = None;
        while has_children && env.remaining_stack() >= Some(self.stack_size().bytes()) && !group.is_done() {
            self.timers.poll();
            let out_of_order = if self.count_choice() { self.tick(InUse, env.priority) } else { None };
            if out_of_order.is_some() || (!self.ready().is_empty() && self.has_ready_rival(env.priority)) {
                self.requeue_and_suspend(Reason::TimeSlice, group.site, out_of_order);
            }
            let Some(child) = self.queues.take_child(env.priority, is_child) else { return };
            // SAFETY: the result is dropped at the end of this call, when the children have ended.
            absence.get_or_insert_with(|| (unsafe { switch_hooks::leave(None) }, unwind::hide_panics()));
            self.run_job(child);
        }
    }

    /// Lets a task that is about to end go on as a new one, which saves a trip through the deque. That is allowed if a
    /// job pushed now would run next anyway, and `renew` agrees. It then counts one task's end and another's spawn.
    #[inline(always)]
    pub(crate) fn reuse_task(&self, renew: impl FnOnce() -> bool) -> bool {
        let has_incoming_job = || self.queues.has_inbox_jobs() || self.queues.shared.has_unowned(Priority::Normal);
        let has_work_for_tick = || has_incoming_job() || wait::now() >= self.turns.next.get();
        let others_are_due = (self.turns.until_tick.get() == 1 && has_work_for_tick()) || !self.ready().is_empty();
        let is_next = !others_are_due && self.timers.is_empty() && self.queues.newest_goes_next();
        let is_reused = is_next && !self.is_instrumented && renew();
        if is_reused {
            self.count_choice();
            let Counters { spawned, ended, retired, .. } = self.counters();
            [spawned, ended, retired].into_iter().for_each(|counter| counter.add(1));
        }
        is_reused
    }
}

/// Searching and sleeping.
impl Worker {
    /// Idles until there is something to do. A job comes with a reserved stack.
    #[cold]
    #[inline(never)]
    fn wait_for_work(&self) -> Next {
        if let Some(simulation) = &self.scheduler.simulation {
            return self.skip_to_work(simulation);
        }
        self.shared.mailbox.set_idle(true);
        self.queues.note_no_forks();
        self.do_upkeep();
        let (shared, since) = (&self.queues.shared, Instant::now());
        let (mut is_searcher, mut has_slept, mut now) = (false, false, since);
        self.spin_budget.note_idle(since);
        let next = loop {
            let reserved_until = self.queues.reserved_until(now, self.ready().is_empty());
            if reserved_until.is_none() {
                PRIORITIES.into_iter().for_each(|priority| self.turns.note_served(priority));
            }
            // A worker that could not start every job must not count as a searcher, or it would take wakes meant for
            // one that could.
            let (has_stack, was_searcher) = (self.stacks.is_available(), is_searcher);
            is_searcher = has_stack && self.queues.shares_work() && reserved_until.is_none();
            match (was_searcher, is_searcher) {
                (false, true) => shared.sleepers.start_search(),
                (true, false) => shared.sleepers.stop_search(|| true),
                _ => {}
            }
            let (began, busy) = (now, shared.workers.len().saturating_sub(shared.sleepers.idle()));
            let end = began + self.spin_budget.allowance(busy, shared.sleepers.sleeping());
            let next = self.search(end, &mut now);
            self.spin_budget.spend(now - began);
            if let Some(next) = next {
                break next;
            }
            self.sleep(now, has_stack, is_searcher, reserved_until);
            (has_slept, now) = (true, Instant::now());
        };
        self.spin_budget.busy_since.set(now);
        let resumed = if let Next::Resume(waiter) = next { Some(waiter) } else { None };
        self.ready().leave_idle(resumed);
        self.runtime.watch_for_stalls();
        self.scheduler.expect_quick_wakes(resumed.is_some() && now - since < FREE_SEARCH);
        if is_searcher {
            self.queues.stop_search(has_slept && resumed.is_none());
        }
        next
    }

    /// Looks for work in rounds until `end`, and makes at least one round. Keeps `now` up to date. A round tries only a
    /// few other workers, and so may miss a job. The complete look is the one that `LocalQueues::sleep` makes.
    fn search(&self, end: Instant, now: &mut Instant) -> Option<Next> {
        for round in 0u32.. {
            self.timers.poll();
            if self.may_leave() {
                self.wake_leaver();
            }
            let posted = || self.stacks.reserve_for(|| self.queues.take_posted(*now)).map(Next::Start);
            if let Some(next) = self.next_in_order(InUse, true).or_else(posted) {
                return Some(next);
            }
            self.queues.request_forks();
            *now = Instant::now();
            if *now >= end {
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

    /// Sleeps once.
    fn sleep(&self, now: Instant, has_stack: bool, is_searcher: bool, reserved_until: Option<Instant>) {
        self.answer_backtrace_requests();
        self.stacks.cache.shrink_to(STACKS_KEPT_ASLEEP);
        let (trim_at, retry_at) = (self.trim_memory(now), (!has_stack).then(|| now + SYSTEM_SLICES));
        let deadline = [self.timers.next_deadline(), trim_at, retry_at, reserved_until].into_iter().flatten().min();
        let has_other_work = || self.is_asked_for_backtraces() || self.may_leave();
        if is_searcher {
            self.queues.sleep(now, deadline, has_other_work);
        } else {
            let has_job = || self.queues.can_start_job() || (reserved_until.is_some() && self.queues.obtain_forks());
            self.shared.mailbox.sleep(deadline, || has_other_work() || (has_stack && has_job()));
        }
        self.report_want_of_stacks(now, has_stack);
    }
}

/// Looking after stacks.
///
/// They are reused, so a small task can hold all the memory that an earlier, deeper one touched. A fiber is therefore
/// listed when its job first parks. If it is still there a period later, its worker discards the pages below the stack
/// pointer. Only that worker can do it, since it alone knows that the fiber will not resume meanwhile.
impl Worker {
    /// Lists the running fiber, which takes itself off the list when it ends.
    #[inline(never)]
    fn trim_later(&self) {
        // A recent time spares a park the clock.
        let (fiber, due) = (self.running(), self.turns.next.get().max(self.spin_budget.busy_since.get()) + IDLE_PERIOD);
        fiber.trim_key.update(|key| key.or_else(|| Some(self.untrimmed.borrow_mut().insert(due, fiber))));
    }

    /// Gives back some unused memory, or has that done. Says when to call again.
    fn trim_memory(&self, now: Instant) -> Option<Instant> {
        self.runtime.trim_stacks_later();
        let (mut list, me) = (self.untrimmed.borrow_mut(), self.running());
        // The stack that the worker is on cannot be trimmed, and is no reason to wake.
        let was_listed = me.trim_key.take().and_then(|key| list.remove(key)).is_some();
        // SAFETY: a listed fiber has not ended.
        for fiber in iter::from_fn(|| list.pop_due(now)).take(PARKED_TRIM_BATCH).map(|fiber| unsafe { &*fiber }) {
            fiber.trim_key.set(None);
            // SAFETY: the fiber is suspended, and the bounds belong to a region that encloses its wait.
            let stack = unsafe { fiber.parked_on.get().as_ref() }.map_or(0..0, |stack| stack.limit..stack.top);
            // Another library may have moved the code to a stack of its own, and then nothing is known of this one's
            // use.
            if let Some(in_use) = fiber.context.lowest_used_address().filter(|it| stack.contains(it)) {
                // SAFETY: the pages are part of the stack, and lie below all that its suspended code still needs.
                unsafe { sys::discard_pages(stack.start..in_use - in_use % sys::page_size()) };
            }
        }
        // A worker that sleeps wakes for this at most once in a period.
        let next = list.next_deadline().map(|due| if due <= now { due } else { now + IDLE_PERIOD });
        me.trim_key.set(was_listed.then(|| list.insert(now + IDLE_PERIOD, me)));
        next
    }

    /// Aborts if the scheduler can never go on for want of a stack, and warns if it has not for long.
    fn report_want_of_stacks(&self, now: Instant, has_stack: bool) {
        let Runtime { workers, stacks, .. } = &*self.runtime;
        let sees_jobs = || self.queues.can_start_job() || self.queues.shared.has_deferred_jobs();
        let is_still = (!has_stack && sees_jobs()).then(|| self.runtime.is_at_standstill());
        let events = |is_still| workers.sum(|it| &it.ended) + u64::from(is_still) * workers.sum(|it| &it.switches);
        let shortage = is_still.map(|is_still| (is_still, events(is_still)));
        let Some(diagnosis) = self.stacks.diagnose(now, shortage) else { return };
        let held = workers.sum(|it| &it.fibers);
        let report =
            format!("out of stacks: {held} are held by waiting tasks, queued tasks cannot start, and {diagnosis}");
        if is_still == Some(true) {
            fatal(format_args!("{report}"));
        } else if !stacks.has_warned.swap(true, Relaxed) {
            warn(format_args!("{report}"));
        }
    }
}
