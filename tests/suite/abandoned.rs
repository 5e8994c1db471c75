//! A suspended stack that is torn down wakes the tasks of the scopes on it. Marking them would not do, since the stack
//! may wait for them before it has unwound as far as their scope.

use std::mem;
use std::panic::{self, AssertUnwindSafe};

use marline::effect::{self, Effect, perform};
use marline::sync::{Event, WaitGroup};
use marline::{fiber, scope};

use crate::common::with_pool;
use crate::support::*;

struct Pause;

impl Effect for Pause {
    type Reply = ();
}

/// Code that is given a way to suspend its stack, and is never resumed.
type Body<'a> = &'a dyn Fn(&dyn Fn());

type Teardown = fn(Body);

const TEARDOWNS: [(&str, Teardown); 4] = [
    ("a dropped generator", |body| _ = effect::scope(|s| s.generate(|out| body(&|| out.emit(()))).next())),
    ("a dropped continuation", |body| effect::scope(|s| drop(s.start(|| body(&|| perform(Pause))).step::<Pause>()))),
    ("a forgotten continuation", |body| {
        effect::scope(|s| mem::forget(s.start(|| body(&|| perform(Pause))).step::<Pause>()))
    }),
    ("a closed fiber scope", |body| fiber::scope(|s| s.spawn(move || body(&|| s.root().switch_to())).switch_to())),
];

/// Tears a stack down while it has a parked child and a parked grandchild. `inside` is given the way to suspend, and a
/// group that counts those two.
fn assert_children_are_woken(inside: fn(&dyn Fn(), &WaitGroup)) {
    for workers in [0, 1, 2] {
        for (name, tear_down) in TEARDOWNS {
            with_pool(workers, |scheduler| {
                let _report = say_on_failure(name);
                let (running, started, was_left) = (WaitGroup::new(2), WaitGroup::new(2), Flag::default());
                let child = || {
                    let _end = OnDrop::new(|| running.done());
                    started.done();
                    _ = Event::manual().wait_timeout(AMPLE);
                    was_left.set();
                };
                tear_down(&|suspend| {
                    scope(|s| {
                        s.spawn(child);
                        s.spawn(|| scope(|s| _ = s.spawn(child)));
                        started.wait();
                        until_parked(scheduler, 2);
                        inside(suspend, &running);
                    })
                });
                assert!(!was_left.is_set(), "a child waited out its time");
            });
        }
    }
}

#[test]
fn a_destructor_may_wait_for_the_children() {
    assert_children_are_woken(|suspend, running| {
        let _wait = OnDrop::new(|| running.wait());
        suspend();
    });
}

#[test]
fn a_teardown_that_is_caught_inside_the_scope_still_ends_the_children() {
    assert_children_are_woken(|suspend, _| _ = panic::catch_unwind(AssertUnwindSafe(suspend)));
}
