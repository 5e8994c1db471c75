//! Getting the tasks that a team waits for to run, when the workers that they need cannot.
//!
//! A task from `spawn` is no child of an `isolate`, and goes to the ordinary queues. If the workers that could start it
//! stand still, the team *rescues* it, by queueing a second entry for it. Whichever entry is reached first claims it.
//!
//! The task may instead have started on another kind of thread, and be waiting in turn for a job that only the isolated
//! workers could start. Nobody knows which job that is. So while every worker of one kind is under `isolate`, spare
//! threads *stand in* for them. Each runs one job at a time to its end, since the next job might block the thread on a
//! lock that the isolated code holds.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{TeamState, serve, with_role};
use crate::base::Id;
use crate::context::Priority;
use crate::runtime::Runtime;
use crate::runtime::lifecycle::{Progress, Role};
use crate::runtime::queue::{JobRef, SharedQueues, Team};
use crate::runtime::time::Chore;

/// How long workers must stand still before a team acts.
const PERIOD: Duration = Duration::from_millis(10);

/// A task that a team has spawned or is about to wait for.
pub(crate) trait AwaitedTask: Send {
    fn id(&self) -> Id;

    fn is_finished(&self) -> bool;

    /// Its priority, if it is still in the ordinary queues of `runtime`.
    fn queued_priority(&self, runtime: &Runtime) -> Option<Priority>;

    /// A further queue entry for a task that has had a queued priority. `None` if it has been claimed.
    fn duplicate(&self) -> Option<JobRef>;
}

#[derive(Default)]
pub(super) struct Awaited {
    /// Those that were queued at the last look, and those that have been added since, oldest first.
    queued: Vec<Box<dyn AwaitedTask>>,
    /// Those that have started, and those that have been rescued, which their own workers may still be first to start.
    started: BTreeMap<Id, Box<dyn AwaitedTask>>,
    chore: Option<Arc<Chore>>,
    /// How the scheduler's threads were doing at the last look.
    progress: Vec<Progress>,
    /// For each [`Pool`], whether one of the team's stand-ins has started a job since the last look.
    has_stood_in: [Arc<AtomicBool>; 3],
}

/// The workers that serve one set of queues.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pool {
    Ordinary,
    /// What takes the place of the ordinary workers if there are none.
    Guests,
    Background,
}

impl Pool {
    fn of(priority: Priority, runtime: &Runtime) -> Pool {
        match runtime.workers.len() {
            _ if priority == Priority::Low && runtime.background.is_some() => Pool::Background,
            0 => Pool::Guests,
            _ => Pool::Ordinary,
        }
    }

    fn includes(self, thread: &Progress) -> bool {
        match self {
            Pool::Ordinary => matches!(thread.role, Role::Pool(_)),
            Pool::Guests => thread.role == Role::Guest,
            Pool::Background => thread.role == Role::Background,
        }
    }

    fn is_shut(self, threads: &[Progress]) -> bool {
        threads.iter().filter(|it| self.includes(it)).all(|it| it.isolation.is_some())
    }

    fn queues(self, runtime: &Runtime) -> Option<&SharedQueues> {
        if self == Pool::Background { runtime.background.as_deref() } else { Some(&runtime.queues) }
    }
}

/// Notes that the calling thread's team may come to wait for `task`.
pub(crate) fn rescue_if_stuck(runtime: &Runtime, task: impl AwaitedTask + 'static) {
    with_role(|role| {
        let Some((team, state)) = role.and_then(|role| role.team(runtime)).filter(|(team, _)| !team.is_closed()) else {
            return;
        };
        let new_chore = || {
            let (team, state) = (Arc::downgrade(team), Arc::downgrade(state));
            Chore::new(move |_| look(&*state.upgrade()?, &team.upgrade()?))
        };
        let task = Box::new(task);
        let mut awaited = state.awaited.lock();
        awaited.queued.push(task);
        let chore = Arc::clone(awaited.chore.get_or_insert_with(new_chore));
        drop(awaited);
        runtime.timer.schedule(&chore, PERIOD);
    });
}

/// Whether a thread has had no chance to start a job between two looks. One that has stayed inside a single `isolate`
/// has had none, however many children it has run there.
fn has_stood_still(before: &Progress, now: &Progress) -> bool {
    !now.is_idle && (now == before || (now.isolation.is_some() && now.isolation == before.isolation))
}

/// One look at the tasks that the team may be waiting for. Says when to look again.
fn look(state: &TeamState, team: &Arc<Team>) -> Option<Duration> {
    let runtime = state.runtime.upgrade().filter(|_| !team.is_closed())?;
    let now = runtime.workers.progress();
    let mut awaited = state.awaited.lock();
    let before = std::mem::take(&mut awaited.progress);
    let stands_still = |pool: Pool| {
        let [before, now] = [&before, &now].map(|all| Vec::from_iter(all.iter().filter(|it| pool.includes(it))));
        before.len() == now.len() && before.into_iter().zip(now).all(|(before, now)| has_stood_still(before, now))
    };
    let pools = [Pool::of(Priority::Normal, &runtime), Pool::Background];
    let stuck_pools = Vec::from_iter(pools.into_iter().filter(|&it| stands_still(it)));

    let mut stuck_tasks = Vec::new();
    for task in std::mem::take(&mut awaited.queued) {
        match task.queued_priority(&runtime) {
            Some(priority) if stuck_pools.contains(&Pool::of(priority, &runtime)) => stuck_tasks.push((task, priority)),
            Some(_) => awaited.queued.push(task),
            None => _ = awaited.started.insert(task.id(), task),
        }
    }
    awaited.started.retain(|_, task| !task.is_finished());
    let (is_any_started, has_stood_in) = (!awaited.started.is_empty(), awaited.has_stood_in.clone());
    let is_any_left = !(awaited.queued.is_empty() && awaited.started.is_empty() && stuck_tasks.is_empty());
    if is_any_left {
        awaited.progress.clone_from(&now);
    }
    drop(awaited);

    for (task, priority) in stuck_tasks {
        task.duplicate().into_iter().for_each(|job| team.queues.inject(job, priority));
        let _earlier = state.awaited.lock().started.insert(task.id(), task);
    }
    for pool in stuck_pools.into_iter().filter(|pool| is_any_started && pool.is_shut(&now)) {
        let has_started_job = Arc::clone(&has_stood_in[pool as usize]);
        // Stand-ins that are getting through the queue need no company.
        if !has_started_job.swap(false, Relaxed) && pool.queues(&runtime).is_some_and(SharedQueues::has_any_stealable) {
            let (shared, team) = (Arc::clone(&runtime), Arc::clone(team));
            // With no thread to be had, the next look tries again.
            runtime.spares.execute(move || stand_in(&shared, pool, &team, &has_started_job));
        }
    }
    is_any_left.then_some(PERIOD)
}

/// Runs the jobs of `pool` for as long as its workers are shut and `needed_by` is open.
fn stand_in(runtime: &Runtime, pool: Pool, needed_by: &Team, has_started_job: &AtomicBool) {
    let (team, state) = TeamState::open(runtime);
    let is_needed = || !needed_by.is_closed() && pool.is_shut(&runtime.workers.progress());
    let next = || pool.queues(runtime).filter(|_| is_needed())?.steal_any();
    serve(runtime, &Arc::clone(&team), &state, move |worker| {
        for job in std::iter::from_fn(next) {
            has_started_job.store(true, Relaxed);
            worker.run_to_end(job);
        }
        drop(team);
    });
}
