//! The threads that stand in for workers: for the children of an `isolate`, and to discard cancelled jobs.

use std::collections::HashMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};

use super::queue::Team;
use super::thread_pool::{PoolSettings, ThreadPool, WhenFull};
use crate::base::{Id, IgnorePoison};

pub(super) const MAX_SPARE_THREADS: usize = 512;

pub(super) struct SpareThreads {
    pool: Arc<ThreadPool>,
    /// How many threads are in teams.
    in_teams: AtomicUsize,
    /// The teams that have threads, and how many each has.
    teams: Mutex<HashMap<Id, (Arc<Team>, usize)>>,
}

impl SpareThreads {
    pub(super) fn new(settings: PoolSettings) -> SpareThreads {
        SpareThreads { pool: ThreadPool::new(settings), in_teams: AtomicUsize::new(0), teams: Mutex::default() }
    }

    fn teams(&self) -> MutexGuard<'_, HashMap<Id, (Arc<Team>, usize)>> {
        self.teams.lock().ignore_poison()
    }

    /// Runs `work` on a spare thread. False if there is none to be had.
    pub(super) fn execute(&self, work: impl Fn() + Send + Sync + 'static) -> bool {
        self.pool.execute(Arc::new(work), WhenFull::Refuse).is_ok()
    }

    /// Runs `serve` on a further thread for `team`, which must call [`SpareThreads::leave`] at the end. False if that
    /// is refused.
    pub(super) fn join(&self, team: &Arc<Team>, serve: impl Fn() + Send + Sync + 'static) -> bool {
        self.teams().entry(Id::of(&**team)).or_insert_with(|| (Arc::clone(team), 0)).1 += 1;
        self.in_teams.fetch_add(1, Relaxed);
        let has_started = self.execute(serve);
        if !has_started {
            self.leave(team);
        }
        has_started
    }

    pub(super) fn leave(&self, team: &Team) {
        self.in_teams.fetch_sub(1, Relaxed);
        let mut teams = self.teams();
        let (_, threads) = teams.get_mut(&Id::of(team)).expect("a team with a thread is listed");
        *threads -= 1;
        if *threads == 0 {
            teams.remove(&Id::of(team));
        }
    }

    pub(super) fn may_have_threads(&self) -> bool {
        self.pool.may_have_threads()
    }

    pub(super) fn in_teams(&self) -> usize {
        self.in_teams.load(Relaxed)
    }

    pub(super) fn threads_of(&self, team: &Team) -> usize {
        self.teams().get(&Id::of(team)).map_or(0, |&(_, threads)| threads)
    }

    pub(super) fn staffed_teams(&self) -> Vec<Arc<Team>> {
        self.teams().values().map(|(team, _)| Arc::clone(team)).collect()
    }

    /// Ends and joins every thread. No task may be left, though an `isolate` may.
    pub(super) fn stop(&self) {
        self.pool.close();
        self.staffed_teams().iter().for_each(|team| team.close());
        self.pool.stop();
    }
}
