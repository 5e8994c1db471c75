//! What a few programs share, and the accounts that they keep.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
// Anything stronger would order the tasks, and so hide from a sanitizer what the library fails to order.
use std::sync::atomic::Ordering::Relaxed;

use marline::scheduler::Handle;

use crate::locks::{BriefLocks, Locks};

/// What all the programs of a round run on.
#[derive(Clone)]
pub struct Stage {
    /// The round's own thread enters this one.
    pub first: Handle,
    /// A simulated round has none.
    pub second: Option<Handle>,
    /// Programs may call `isolate`. Rounds without it keep every worker in play.
    pub isolates: bool,
}

impl Stage {
    pub fn is_simulated(&self) -> bool {
        self.second.is_none()
    }

    pub fn schedulers(&self) -> impl Iterator<Item = &Handle> {
        [&self.first].into_iter().chain(&self.second)
    }
}

pub struct World {
    pub stage: Stage,
    /// The ranked locks of the programs that are not isolated.
    pub locks: Arc<Locks>,
    pub brief_locks: BriefLocks,
    /// It is taken only inside `isolate`.
    pub std_lock: std::sync::Mutex<()>,
    /// Nothing here panics or is cancelled, so every task has to run to its end.
    pub is_calm: bool,
    /// The sum of the live tokens' random ids. In a count, a leak and a second drop could make up for each other.
    balance: AtomicU64,
    pub spawned: Tally,
    pub started: Tally,
    /// Tasks that have returned or unwound.
    pub ended: Tally,
    /// Tasks that have returned.
    pub finished: Tally,
}

impl World {
    pub fn new(stage: Stage, is_calm: bool) -> Arc<World> {
        let (brief_locks, std_lock, balance, spawned, started, ended, finished) = Default::default();
        let locks = Locks::new();
        Arc::new(World { stage, locks, brief_locks, std_lock, is_calm, balance, spawned, started, ended, finished })
    }

    pub fn audit(self) {
        assert_eq!(self.balance.into_inner(), 0, "a destructor did not run exactly once");
        let (spawned, started, finished) = (self.spawned.get(), self.started.get(), self.finished.get());
        assert!(finished <= started && started <= spawned, "a task ran twice");
        assert!(!self.is_calm || finished == spawned, "{finished} of {spawned} tasks finished, with none cancelled");
        assert_eq!(self.ended.get(), started, "a task that had started did not end");
        self.brief_locks.audit();
    }
}

/// A value that has to be dropped exactly once.
pub struct Token {
    pub world: Arc<World>,
    pub id: u64,
}

impl Token {
    pub fn new(world: &Arc<World>, id: u64) -> Token {
        world.balance.fetch_add(id, Relaxed);
        Token { world: Arc::clone(world), id }
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        self.world.balance.fetch_sub(self.id, Relaxed);
    }
}

/// A count that orders nothing.
#[derive(Default)]
pub struct Tally(AtomicU64);

impl Tally {
    /// Returns the count from before.
    pub fn add(&self, n: usize) -> usize {
        self.0.fetch_add(n as u64, Relaxed) as usize
    }

    pub fn subtract(&self, n: usize) {
        self.0.fetch_sub(n as u64, Relaxed);
    }

    pub fn get(&self) -> usize {
        self.0.load(Relaxed) as usize
    }
}
