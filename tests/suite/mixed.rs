//! Tasks, plain threads and pooled threads use every primitive at once while timeouts cancel them at random.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use marline::channel::{Receiver, Select, Sender, bounded};
use marline::sync::*;
use marline::task::{self, timeout};
use marline::{Dag, parallel, yield_now};

use crate::common::{Rng, each_pool};
use crate::support::{Counter, OnDrop};

const PERMITS: usize = 3;
const STEPS: usize = 120;

struct World {
    channels: [(Sender<()>, Receiver<()>); 3],
    mailbox: Monitor<()>,
    sent: Counter,
    received: Counter,
    /// Equal whenever no writer holds the lock.
    pair: RwLock<(usize, usize)>,
    permits: Semaphore,
    permits_out: AtomicUsize,
    pool: Pool<()>,
    barrier: Barrier,
    leaders: Counter,
    followers: Counter,
}

impl World {
    fn new() -> World {
        World {
            channels: [0, 1, 4].map(bounded),
            mailbox: Monitor::new(),
            sent: Counter::new(),
            received: Counter::new(),
            pair: RwLock::new((0, 0)),
            permits: Semaphore::new(PERMITS),
            permits_out: AtomicUsize::new(0),
            pool: Pool::bounded(1, yield_now),
            barrier: Barrier::new(2),
            leaders: Counter::new(),
            followers: Counter::new(),
        }
    }

    fn live(&self, seed: u64) {
        let mut rng = Rng::new(seed);
        for _ in 0..STEPS {
            let _ = timeout(Duration::from_micros(rng.below(400) as u64), || self.step(rng.next_u64(), 2));
        }
    }

    fn step(&self, seed: u64, depth: usize) {
        let mut rng = Rng::new(seed);
        let ((sender, _), (_, receiver)) = (&self.channels[rng.below(3)], &self.channels[rng.below(3)]);
        let deeper = |branch: usize| self.step(seed.wrapping_add(1 + branch as u64), depth - 1);
        match rng.below(if depth == 0 { 10 } else { 15 }) {
            0 => {
                sender.send(()).unwrap();
                self.sent.bump();
            }
            1 => {
                receiver.recv().unwrap();
                self.received.bump();
            }
            2 => {
                let mut message = Some(());
                let select = Select::new().send(sender, &mut message, |_| &self.sent);
                select.recv(receiver, |_| &self.received).wait().bump();
            }
            3 => self.mailbox.with(|| {
                self.mailbox.notify(());
                self.sent.bump();
            }),
            4 => self.mailbox.with(|| {
                self.mailbox.subscribe();
                self.received.bump();
            }),
            5 => {
                if let Some(mut pair) = self.pair.try_write_for(Duration::from_micros(rng.below(2000) as u64)) {
                    pair.0 += 1;
                    task::shield(yield_now);
                    pair.1 += 1;
                }
            }
            6 => {
                let pair = self.pair.read();
                yield_now();
                assert_eq!(pair.0, pair.1);
            }
            7 => {
                let count = 1 + rng.below(PERMITS);
                let _permit = self.permits.acquire_many(count);
                assert!(self.permits_out.fetch_add(count, SeqCst) + count <= PERMITS);
                let _back = OnDrop::new(|| _ = self.permits_out.fetch_sub(count, SeqCst));
                yield_now();
            }
            8 => {
                let loan = self.pool.borrow();
                yield_now();
                loan.discard();
            }
            9 => _ = if self.barrier.wait().is_leader() { &self.leaders } else { &self.followers }.bump(),
            10 => marline::blocking(|| deeper(0)),
            11 => parallel::for_each(0..3, deeper),
            12 => {
                marline::scope(|s| marline::block_on(s.spawn(|| deeper(0))).map_or_else(|_| task::checkpoint(), drop))
            }
            13 => _ = Once::new().call_once(|| deeper(0)),
            _ => {
                let mut graph = Dag::builder();
                let first = graph.node("first", |_| deeper(0));
                graph.then(first, "second", |()| deeper(1));
                graph.build().unwrap().run(&()).unwrap();
            }
        }
    }
}

#[test]
fn nothing_is_lost_or_left_held_when_every_kind_of_wait_is_cancelled_at_random() {
    each_pool(|scheduler| {
        let (world, first_seed) = (&World::new(), 100 * scheduler.workers() as u64);
        marline::scope(|s| {
            for seed in first_seed..first_seed + 8 {
                s.spawn(move || world.live(seed));
            }
            marline::blocking(|| thread::scope(|threads| _ = threads.spawn(|| world.live(first_seed + 8))));
        });
        let in_channels: usize = world.channels.iter().map(|(sender, _)| sender.len()).sum();
        assert_eq!(world.sent.get(), world.received.get() + in_channels + world.mailbox.queue_info().queued);
        assert!(world.received.get() > 0);
        assert_eq!(world.leaders.get(), world.followers.get());
        assert_eq!(world.permits.available_permits(), PERMITS);
        assert!(world.pair.try_read().is_some() && world.pair.try_write().is_some());
        assert!(world.pool.try_borrow().is_some() && world.mailbox.try_lock().is_some());
    });
}
