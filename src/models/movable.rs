//! A computation's root moves from step to step while a task below it walks up the tree, waits and is cancelled.

use crate::base::Id;
use crate::context::{self, Env, Region};
use crate::harness::{check, race, skip_stale_values, task, tell_sibling_during};
use crate::wait::{self, Reason, Wait};

/// Calls `f` with a shared root under `stepper`, and a scope of tasks in it.
fn with_open_scope(stepper: &Region, f: impl FnOnce(&Region, &Region)) {
    // SAFETY: the root stays here and is ended below, and the models leave it under a region that outlives it.
    let root = unsafe { Region::movable(stepper, &Env::EMPTY) };
    root.with_child(|scope| {
        scope.mark_spawning();
        // This makes the lock now, or its lazy start would order the first threads that use it.
        assert!(scope.is_within(Id::of(stepper)));
        f(&root, scope);
    });
    // SAFETY: the scope has ended, and this is the root's last use.
    unsafe { root.end() };
}

/// Calls `f` with a region that will take a step, and with the root and scope of a computation that is outside it.
fn with_next_step(f: impl FnOnce(&Region, &Region, &Region)) {
    let home = Region::cancel_root();
    home.with_child(|stepper| with_open_scope(&home, |root, scope| f(stepper, root, scope)));
}

fn sleep_for_ever() {
    wait::sleep(&Wait::begin(Reason::Sleep));
}

#[test]
fn no_walk_is_left_on_a_step_that_has_ended() {
    check(3, || {
        let home = Region::cancel_root();
        with_open_scope(&home, |root, scope| {
            // SAFETY: the region stays in its box, and is ended below.
            let stepper = Box::new(unsafe { Region::nested(&home, &Env::EMPTY) });
            // SAFETY: both parents are in the root's strand, and it leaves the first before that ends.
            unsafe { root.move_under(&stepper) };
            let park = || {
                // SAFETY: as above.
                unsafe { root.move_under(&home) };
                // SAFETY: the root has left, so nothing is below the region.
                unsafe { stepper.end() };
                drop(stepper);
            };
            race(park, &[&|| assert_eq!(task(scope, || context::with_current(Region::is_cancelled)), Some(false))]);
        });
    });
}

#[test]
fn a_wait_that_links_itself_during_a_move_is_reached_from_the_new_parent() {
    check(2, || {
        skip_stale_values();
        with_next_step(|stepper, root, scope| {
            let step = || {
                // SAFETY: the stepper is in the root's strand, and outlives it.
                unsafe { root.move_under(stepper) };
                stepper.cancel();
            };
            race(step, &[&|| assert_eq!(task(scope, sleep_for_ever), None)]);
        });
    });
}

#[test]
fn a_wait_is_ended_by_a_move_under_a_cancelled_step() {
    check(2, || {
        skip_stale_values();
        with_next_step(|stepper, root, scope| {
            stepper.cancel();
            // SAFETY: the stepper is in the root's strand, and outlives it.
            let step = || unsafe { root.move_under(stepper) };
            race(|| assert_eq!(task(scope, sleep_for_ever), None), &[&step]);
        });
    });
}

#[test]
fn a_walk_during_a_move_never_caches_a_cancelled_step_as_clean() {
    check(3, || {
        skip_stale_values();
        with_next_step(|stepper, root, scope| {
            stepper.cancel();
            // SAFETY: the stepper is in the root's strand, and outlives it.
            let step = || unsafe { root.move_under(stepper) };
            race(step, &[&|| _ = scope.is_cancelled()]);
            assert!(scope.is_cancelled());
        });
    });
}

/// Here the cancellation is long complete, and it is the move that brings the tasks under it.
#[test]
fn a_sibling_sees_the_cancellation_that_a_move_has_brought() {
    check(3, || {
        skip_stale_values();
        with_next_step(|stepper, root, scope| {
            stepper.cancel();
            // SAFETY: the stepper is in the root's strand, and outlives it.
            tell_sibling_during(scope, || unsafe { root.move_under(stepper) });
        });
    });
}

/// A computation uses another epoch than the tree around it. A cancellation has to advance both, and a walk from inside
/// the computation must not leave its own epoch in the regions above.
#[test]
fn a_cancellation_is_seen_both_in_a_computation_and_beside_it() {
    check(4, || {
        let home = Region::cancel_root();
        home.with_child(|sibling| {
            assert!(!sibling.is_cancelled());
            // SAFETY: the root stays here, below a region that outlives it, and is ended below.
            let root = unsafe { Region::movable(&home, &Env::EMPTY) };
            race(|| _ = root.is_cancelled(), &[&|| home.cancel()]);
            assert!(root.is_cancelled() && sibling.is_cancelled());
            // SAFETY: nothing is below the root, and this is its last use.
            unsafe { root.end() };
        });
    });
}
