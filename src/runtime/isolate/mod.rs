//! Where the children of an `isolate` run.
//!
//! Isolated code often holds a lock of the operating system. A child that had started on an ordinary worker and then
//! waited would never resume, if that worker next ran a task that blocked on the same lock. Nor can the children all
//! stay on the isolated thread, where they could not wait for one another. So each call to `isolate` that forks gets a
//! [`Team`]: private queues, which are served by the isolated thread and by spare threads that run nothing else.
//!
//! A task from `spawn` is no child, and goes to the ordinary workers. But the team may be waiting for it while every
//! worker is blocked, which `rescue` deals with.
//!
//! A thread that has entered a scheduler with no workers of either kind has no team, since such a scheduler's tasks are
//! meant to stay on that thread.

mod rescue;

use std::cell::{Cell, OnceCell};
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};
use std::time::Duration;

use rescue::Awaited;
pub(crate) use rescue::{AwaitedTask, rescue_if_stuck};

use super::queue::{ForkList, GuestKind, Job, JobRef, LocalQueues, PRIORITIES, QueueOwner, TaskGroup, Team, TeamLease};
use super::{Runtime, Worker};
use crate::base::{Defer, SpinLock};
use crate::context::{self, Priority};
use crate::wake::ReadyQueue;

/// How long a new spare thread leaves a lone child to the isolated thread, which has usually run it and left by then.
const HEAD_START: Duration = Duration::from_micros(200);

/// What the threads of one team share, besides its queues.
struct TeamState {
    runtime: Weak<Runtime>,
    has_thread: AtomicBool,
    /// How many of its spare threads are under an `isolate` of their own, and so start nothing for it.
    shut_threads: AtomicUsize,
    /// A thread is on its way, and will call for the next if there is work for that.
    is_growing: AtomicBool,
    awaited: SpinLock<Awaited>,
}

/// A thread's part in a team.
enum Role {
    /// The isolated thread. It makes its team when it first needs one.
    Owner(OnceCell<Box<Owner>>),
    Spare(Arc<Team>, Arc<TeamState>),
}

struct Owner {
    team: TeamLease,
    state: Arc<TeamState>,
    queues: LocalQueues,
}

thread_local! {
    static ROLE: Cell<*const Role> = const { Cell::new(ptr::null()) };
}

fn with_role<R>(f: impl FnOnce(Option<&Role>) -> R) -> R {
    // SAFETY: a role is current only while `playing` borrows it. An isolated thread does not switch to another fiber,
    // and a spare thread's fibers all end inside its call of `playing`.
    f(unsafe { ROLE.get().as_ref() })
}

fn playing<R>(role: &Role, f: impl FnOnce() -> R) -> R {
    let outer = ROLE.replace(role);
    let _restore = Defer(|| ROLE.set(outer));
    f()
}

/// Whether the calling thread is isolated or a spare one, so that the rest of this module has anything to do.
#[inline(always)]
pub(crate) fn is_member() -> bool {
    !ROLE.get().is_null()
}

/// Runs `f` with the thread to itself, and with a team for its children.
pub(crate) fn run<R>(f: impl FnOnce() -> R) -> R {
    context::isolate(|| {
        // `f` may block the thread without any wait of ours.
        ReadyQueue::shut_current();
        with_team(f)
    })
}

/// Runs `f`, on a thread that is isolated already, with a team for its children.
pub(crate) fn with_team<R>(f: impl FnOnce() -> R) -> R {
    let is_nested = with_role(|role| matches!(role, Some(Role::Owner(_))));
    if is_nested || Worker::with_current(|worker| worker.is_some_and(Worker::is_guest_without_workers)) {
        return f();
    }
    let _shut = with_role(|role| match role? {
        Role::Spare(team, state) => Some(state.shut_thread(team)),
        Role::Owner(_) => None,
    });
    // The worker's list of forks leads to the ordinary queues.
    playing(&Role::Owner(OnceCell::new()), || ForkList::hide(f))
}

impl Owner {
    fn new(runtime: &Runtime) -> Owner {
        let (team, state) = TeamState::open(runtime);
        let own = QueueOwner::new();
        team.queues.add_guest(Arc::clone(own.handle()), GuestKind::Standby);
        Owner { queues: LocalQueues::new(own, Arc::clone(&team.queues), true, false), team, state }
    }
}

/// A scope inside a suspended generator can outlast the `isolate`. Its children stay in the deque, for spares to steal.
impl Drop for Owner {
    fn drop(&mut self) {
        self.queues.drop_claimed_jobs();
    }
}

impl Role {
    /// The team, unless it belongs to another scheduler than `runtime`, which is the current one if it has to be made.
    fn team(&self, runtime: &Runtime) -> Option<(&Arc<Team>, &Arc<TeamState>)> {
        let (team, state) = match self {
            Role::Owner(owner) if owner.get().is_none() && !runtime.is_current() => return None,
            Role::Owner(owner) => {
                let owner = owner.get_or_init(|| Box::new(Owner::new(runtime)));
                (&*owner.team, &owner.state)
            }
            Role::Spare(team, state) => (team, state),
        };
        ptr::eq(state.runtime.as_ptr(), runtime).then_some((team, state))
    }

    fn as_owner(&self) -> Option<&Owner> {
        if let Role::Owner(owner) = self { owner.get().map(Box::as_ref) } else { None }
    }
}

impl TeamState {
    fn new(runtime: &Runtime) -> Arc<TeamState> {
        let (has_thread, shut_threads, is_growing, awaited) = Default::default();
        Arc::new(TeamState {
            runtime: Arc::downgrade(&runtime.handle().0),
            has_thread,
            shut_threads,
            is_growing,
            awaited,
        })
    }

    /// A new team, which calls for spare threads as it needs them.
    fn open(runtime: &Runtime) -> (TeamLease, Arc<TeamState>) {
        let state = TeamState::new(runtime);
        let grown = Arc::clone(&state);
        (Team::open(move |team| grown.grow(&team)), state)
    }

    /// Counts the calling spare thread as shut until the result is dropped, and replaces it if jobs are waiting.
    fn shut_thread(self: &Arc<Self>, team: &Arc<Team>) -> impl Sized + use<> {
        self.shut_threads.fetch_add(1, SeqCst);
        std::sync::atomic::fence(SeqCst);
        if team.queues.len() > 0 {
            self.grow(team);
        }
        let state = Arc::clone(self);
        Defer(move || _ = state.shut_threads.fetch_sub(1, SeqCst))
    }

    /// Adds a thread, if that is of use. Every team may have one that is not shut. Beyond that, all teams together have
    /// no more threads than the scheduler has workers.
    fn grow(self: &Arc<Self>, team: &Arc<Team>) {
        let Some(runtime) = self.runtime.upgrade() else { return };
        let is_enough = self.has_thread.load(SeqCst)
            && runtime.spares.in_teams() >= runtime.workers.len()
            && runtime.spares.threads_of(team) > self.shut_threads.load(SeqCst);
        if is_enough || team.is_closed() || self.is_growing.swap(true, SeqCst) {
            return;
        }
        let (state, joined, shared) = (Arc::clone(self), Arc::clone(team), Arc::clone(&runtime));
        let serve = move || {
            let is_needed = joined.queues.len() > 1 || !joined.wait_until_closed(HEAD_START);
            if is_needed {
                serve(&shared, &joined, &state, |_| {
                    state.is_growing.swap(false, SeqCst);
                    std::sync::atomic::fence(SeqCst);
                    if joined.queues.len() > 1 {
                        state.grow(&joined);
                    }
                    joined.wait_until_closed(Duration::MAX);
                });
            }
            shared.spares.leave(&joined);
        };
        if runtime.spares.join(team, serve) {
            self.has_thread.store(true, SeqCst);
        } else {
            self.is_growing.store(false, SeqCst);
        }
    }
}

fn serve(runtime: &Runtime, team: &Arc<Team>, state: &Arc<TeamState>, body: impl FnOnce(&Worker)) {
    let role = Role::Spare(Arc::clone(team), Arc::clone(state));
    runtime.run_own_thread(|| playing(&role, || Worker::serve_as_spare(runtime, &team.queues, body)));
}

/// Makes a spare thread a worker that has no share in any other's jobs.
pub(super) fn serve_alone(runtime: &Runtime, body: impl FnOnce(&Worker)) {
    let closed = Arc::clone(&Team::open(|_| ()));
    serve(runtime, &closed, &TeamState::new(runtime), body);
}

/// The team that a scope or `join` of the calling thread must keep its children in. If no spare thread can be had there
/// is none, and they go to the ordinary queues.
#[inline(always)]
pub(crate) fn lease_team(runtime: &Runtime) -> Option<TeamLease> {
    #[cold]
    fn lease(runtime: &Runtime) -> Option<TeamLease> {
        with_role(|role| {
            let (team, state) = role?.team(runtime)?;
            let has_thread = || matches!(role, Some(Role::Spare(..))) || state.has_thread.load(SeqCst);
            if !has_thread() {
                state.grow(team);
            }
            team.lease().filter(|_| has_thread())
        })
    }
    if is_member() { lease(runtime) } else { None }
}

/// Queues a job in `team`, which the caller or the job's scope has leased.
pub(crate) fn push(team: &Team, job: JobRef, priority: Priority) {
    with_role(|role| match (role, role.and_then(Role::as_owner)) {
        (_, Some(owner)) if ptr::eq(&**owner.team, team) => owner.queues.push(job, priority),
        (Some(Role::Spare(own, _)), _) if ptr::eq(&**own, team) => {
            Worker::with_current(|worker| worker.expect("a spare thread is a worker").push(job, priority));
        }
        _ => team.queues.inject(job, priority),
    });
}

/// Takes the newest job of the isolated thread's deque in its team, if it is `wanted`.
fn pop_if(priority: Priority, wanted: impl Fn(&JobRef) -> bool) -> Option<JobRef> {
    with_role(|role| role?.as_owner()?.queues.pop_if(priority, wanted))
}

/// Takes the second side of a `join` back out of the calling thread's deque, and says whether it was still there.
pub(crate) fn take_back(job: &Job, priority: Priority) -> bool {
    pop_if(priority, |it| it.is(job)).is_some()
        || Worker::with_current(|worker| worker.is_some_and(|worker| worker.take_back(job, priority)))
}

/// Runs the children of `group` that are queued or pinned on this isolated thread, which is about to wait for them.
#[cold]
pub(crate) fn run_children(worker: &Worker, group: &TaskGroup<'_>) {
    let is_child = |job: &JobRef| job.group() == Some(group.as_ptr());
    // A spare thread that is isolated for a callback, such as an observer's, has no team of its own.
    let are_in_own_team = group.team().is_some() && with_role(|role| matches!(role, Some(Role::Owner(_))));
    let next = || match are_in_own_team {
        true => PRIORITIES.iter().find_map(|&priority| pop_if(priority, is_child)),
        false => worker.dig_for(&is_child),
    };
    worker.run_isolated_children(&is_child, &next, &|| group.is_done());
}
