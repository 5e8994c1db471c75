//! What the rules of order must not starve.

use std::sync::Arc;

use marline::{join, scope, spawn, yield_now};

use crate::common::with_pool;
use crate::support::{Counter, Flag};

#[test]
fn a_chain_of_tasks_that_spawn_and_then_wait_lets_ready_ones_run() {
    fn step(steps: Arc<Counter>) {
        if steps.bump() < 500 {
            drop(spawn(move || step(steps)));
        }
        yield_now();
    }
    with_pool(1, |scheduler| {
        let steps = Arc::new(Counter::new());
        let seen = scheduler.run(|| (step(Arc::clone(&steps)), steps.get()).1);
        assert!(seen < 10, "{seen}");
    });
}

#[test]
fn a_task_that_is_queued_above_another_starts_beside_a_computation() {
    with_pool(1, |scheduler| {
        let has_run = Flag::default();
        scheduler.run(|| {
            drop(spawn(|| ()));
            scope(|s| {
                s.spawn(|| has_run.set());
                while !has_run.is_set() {
                    join(|| (), || ());
                }
            });
        });
    });
}
