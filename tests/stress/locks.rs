//! What programs compete for, in the order of their ranks.

use std::sync::Arc;
use std::thread;

use marline::sync::{Monitor, Mutex, Pool, RwLock, Semaphore};

use crate::program::Program;
use crate::support::OnDrop;
use crate::world::Tally;

/// One past the highest rank under which a part may run.
pub const RANKS: usize = 5;
const PERMITS: usize = 4;
const ITEMS: usize = 2;
/// A writer takes all the room there is, and a reader one place.
const READERS: usize = 1 << 20;

pub struct Locks {
    semaphore: Semaphore,
    pool: Pool<Item>,
    rw_lock: RwLock<()>,
    monitor: Monitor<()>,
    mutex: Mutex<()>,
    innermost: Mutex<usize>,
    /// How much of each is in use, by rank.
    used: [Tally; RANKS],
    items: Arc<Tally>,
    innermost_turns: Tally,
}

struct Item(Arc<Tally>);

impl Drop for Item {
    fn drop(&mut self) {
        self.0.subtract(1);
    }
}

impl Locks {
    pub fn new() -> Arc<Locks> {
        let items = Arc::new(Tally::default());
        let counted = Arc::clone(&items);
        let make = move || {
            assert!(counted.add(1) < ITEMS, "a pool went past its bound");
            Item(Arc::clone(&counted))
        };
        Arc::new(Locks {
            semaphore: Semaphore::new(PERMITS),
            pool: Pool::bounded(ITEMS, make),
            rw_lock: RwLock::new(()),
            monitor: Monitor::new(),
            mutex: Mutex::new(()),
            innermost: Mutex::new(0),
            used: Default::default(),
            items,
            innermost_turns: Tally::default(),
        })
    }
}

/// The last program to let go of the locks audits them.
impl Drop for Locks {
    fn drop(&mut self) {
        assert_eq!(self.semaphore.available_permits(), PERMITS, "the permits do not add up");
        assert!(self.rw_lock.try_write().is_some() && self.mutex.try_lock().is_some(), "a lock was left locked");
        assert!(self.monitor.try_lock().is_some(), "a monitor was left locked");
        let loans: Vec<_> = (0..=ITEMS).filter_map(|_| self.pool.try_borrow()).collect();
        assert_eq!(loans.len(), ITEMS, "a pool's places do not add up");
        drop(loans);
        self.pool = Pool::unbounded(|| unreachable!("this pool only takes the place of the one that is dropped"));
        assert_eq!(self.items.get(), 0, "a pool's item was not dropped exactly once");
        assert_eq!(*self.innermost.get_mut(), self.innermost_turns.get(), "an update under a mutex was lost");
    }
}

/// Locks that nobody holds over a wait, so that isolated programs can share them with the tasks that they shut out.
#[derive(Default)]
pub struct BriefLocks {
    mutex: Mutex<usize>,
    rw_lock: RwLock<usize>,
    updates: Tally,
}

impl BriefLocks {
    pub fn audit(self) {
        assert_eq!(self.mutex.into_inner() + self.rw_lock.into_inner(), self.updates.get(), "an update was lost");
    }

    /// Yields the thread in the middle, so that a queue can form.
    fn update(&self, count: &mut usize) {
        let seen = *count;
        thread::yield_now();
        *count = seen + 1;
        self.updates.add(1);
    }
}

impl Program {
    /// Takes a lock, mostly with no time limit, and runs a part under it.
    pub fn hold(&mut self) {
        let (locks, rank) = (Arc::clone(&self.locks), self.at.rank + self.rng.below(RANKS + 1 - self.at.rank));
        let limit = self.one_in(4).then(|| self.moment());
        match rank {
            0 => {
                let (semaphore, n) = (&locks.semaphore, 1 + self.rng.below(PERMITS));
                let permit =
                    limit.map_or_else(|| Some(semaphore.acquire_many(n)), |t| semaphore.acquire_many_timeout(n, t));
                self.run_holding(&permit, rank, n, PERMITS);
            }
            1 => {
                let loan = limit.map_or_else(|| Some(locks.pool.borrow()), |t| locks.pool.borrow_timeout(t));
                self.run_holding(&loan, rank, 1, ITEMS);
                loan.into_iter().filter(|_| self.one_in(4)).for_each(|loan| loan.discard());
            }
            2 if self.one_in(3) => {
                let guard = limit.map_or_else(|| Some(locks.rw_lock.write()), |t| locks.rw_lock.try_write_for(t));
                self.run_holding(&guard, rank, READERS, READERS);
            }
            2 => {
                let guard = limit.map_or_else(|| Some(locks.rw_lock.read()), |t| locks.rw_lock.try_read_for(t));
                self.run_holding(&guard, rank, 1, READERS);
            }
            3 => {
                let guard = limit.map_or_else(|| Some(locks.monitor.lock()), |t| locks.monitor.lock_timeout(t));
                let _again = guard.as_ref().map(|_| locks.monitor.try_lock().expect("the owner may lock again"));
                self.run_holding(&guard, rank, 1, 1);
            }
            4 => {
                let guard = limit.map_or_else(|| Some(locks.mutex.lock()), |t| locks.mutex.try_lock_for(t));
                self.run_holding(&guard, rank, 1, 1);
            }
            _ => self.hold_innermost(),
        }
    }

    fn run_holding<G>(&mut self, guard: &Option<G>, rank: usize, share: usize, room: usize) {
        if guard.is_some() {
            let locks = Arc::clone(&self.locks);
            let used = &locks.used[rank];
            assert!(used.add(share) + share <= room, "the lock of rank {rank} let too many in");
            let _leave = OnDrop::new(|| used.subtract(share));
            self.part_with(|at| at.rank = rank + 1).run();
        }
    }

    pub fn hold_briefly(&mut self) {
        let (kind, locks) = (self.rng.below(4), &self.token.world.brief_locks);
        match kind {
            0 => drop(locks.rw_lock.read()),
            1 => locks.update(&mut locks.rw_lock.write()),
            _ => locks.update(&mut locks.mutex.lock()),
        }
    }

    pub fn hold_innermost(&mut self) {
        let locks = Arc::clone(&self.locks);
        let mut turns = locks.innermost.lock();
        let seen = *turns;
        self.pause();
        *turns = seen + 1;
        locks.innermost_turns.add(1);
    }
}
