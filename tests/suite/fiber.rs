//! Symmetric fibers, with no scheduler unless a test says so.

use std::cell::{Cell, RefCell};
use std::hint::black_box;
use std::panic::{self, AssertUnwindSafe};
use std::thread;

use marline::fiber::{self, Fiber};

use crate::common::{Rng, each_pool, panic_message, watchdog};
use crate::support::*;

#[test]
fn three_fibers_switch_among_themselves_in_any_order() {
    for seed in 0..20 {
        let mut rng = Rng::new(seed);
        let plan: Vec<_> = (0..200).map(|_| rng.below(3)).collect();
        let visited = RefCell::new(Vec::new());
        fiber::scope(|s| {
            let (plan, visited, fibers) = (&plan, &visited, [(); 3].map(|()| s.declare()));
            for (me, fiber) in fibers.into_iter().enumerate() {
                fiber.define(move || {
                    loop {
                        visited.borrow_mut().push(me);
                        let next = plan.get(visited.borrow().len());
                        next.map_or(s.root(), |&next| fibers[next]).switch_to();
                    }
                });
            }
            fibers[plan[0]].switch_to();
        });
        assert_eq!(visited.into_inner(), plan);
    }
}

#[test]
fn the_stack_is_aligned_at_entry() {
    /// The compiler trusts the ABI for 16 bytes, so it does not realign this frame.
    #[inline(never)]
    fn misalignment() -> usize {
        #[repr(align(16))]
        struct Aligned(#[expect(dead_code)] u8);
        let local = Aligned(0);
        black_box(&raw const local).addr() % 16
    }
    let seen = RefCell::new(Vec::new());
    fiber::scope(|s| {
        // Many at once, since neighbouring stacks start at different offsets.
        let fibers: Vec<_> = (0..40).map(|_| s.spawn(|| seen.borrow_mut().push(misalignment()))).collect();
        fibers.into_iter().for_each(Fiber::switch_to);
    });
    assert_eq!(seen.into_inner(), [0; 40]);
    each_pool(|_| assert_eq!(marline::spawn(misalignment).join().unwrap(), 0));
}

/// Keeps more integers and floats live over each `pause` than there are registers. It tells most in a release build.
#[inline(always)]
fn churn(seed: u64, mut pause: impl FnMut()) -> (u64, f64) {
    macro_rules! live {
        ($($int:ident $float:ident)*) => {{
            let mut rng = Rng::new(black_box(seed));
            $(let (mut $int, mut $float) = (rng.next_u64(), rng.below(1000) as f64);)*
            let (mut int_sum, mut float_sum) = (0u64, 0.0);
            for _ in 0..black_box(50) {
                pause();
                $(
                    $int = $int.rotate_left(7) ^ int_sum;
                    int_sum = int_sum.wrapping_add($int);
                    $float = $float * 0.5 + float_sum * 0.01;
                    float_sum = float_sum * 0.9 + $float;
                )*
            }
            (int_sum, float_sum)
        }};
    }
    live!(
        i0 f0 i1 f1 i2 f2 i3 f3 i4 f4 i5 f5 i6 f6 i7 f7 i8 f8 i9 f9 j0 g0 j1 g1 j2 g2 j3 g3 j4 g4 j5 g5 j6 g6 j7 g7
        j8 g8 j9 g9 k0 h0 k1 h1 k2 h2 k3 h3 k4 h4 k5 h5 k6 h6 k7 h7 k8 h8 k9 h9 l0 e0 l1 e1 l2 e2
    )
}

#[test]
fn live_integers_and_floats_survive_a_switch() {
    let (ours, theirs) = (Cell::new(None), Cell::new(None));
    fiber::scope(|s| {
        let other = s.spawn(|| theirs.set(Some(churn(2, || s.root().switch_to()))));
        ours.set(Some(churn(1, || other.switch_to())));
        other.switch_to();
    });
    assert_eq!((ours.get(), theirs.get()), (Some(churn(1, || ())), Some(churn(2, || ()))));
}

#[test]
fn live_integers_and_floats_survive_a_wait() {
    each_pool(|_| {
        let check = |seed| assert_eq!(churn(seed, marline::yield_now), churn(seed, || ()));
        marline::scope(|s| (0..8).for_each(|seed| _ = s.spawn(move || check(seed))));
    });
}

#[test]
fn a_fiber_that_returns_goes_back_to_the_scope_whoever_started_it() {
    fiber::scope(|s| {
        let second = s.spawn(|| ());
        let first = s.spawn(move || second.switch_to());
        first.switch_to();
        assert!(second.is_finished() && !first.is_finished());
        first.switch_to();
        assert!(first.is_finished());
    });
}

#[test]
fn the_scope_unwinds_suspended_fibers_and_drops_unstarted_ones() {
    let (dropped, trailing) = (Counter::new(), Flag::default());
    fiber::scope(|s| {
        let suspended = s.spawn(|| {
            let _witness = dropped.bump_on_drop();
            s.root().switch_to();
            trailing.set();
        });
        suspended.switch_to();
        let (witness, trailing) = (dropped.bump_on_drop(), &trailing);
        s.spawn(move || {
            trailing.set();
            drop(witness);
        });
        s.declare();
        assert_eq!(dropped.get(), 0);
    });
    assert_eq!((dropped.get(), trailing.is_set()), (2, false));
}

#[test]
fn a_forgotten_fiber_suspended_inside_a_thread_scope_is_unwound_and_its_thread_joined() {
    let (release, finished) = (Flag::default(), Flag::default());
    watchdog(|| {
        fiber::scope(|s| {
            let lender = s.spawn(|| {
                let lent = [7u8; 64];
                thread::scope(|threads| {
                    threads.spawn(|| {
                        hold_thread_until(|| release.is_set());
                        // This only gives a fault the time to show.
                        thread::sleep(BRIEF);
                        assert_eq!(*black_box(&lent), [7; 64]);
                        finished.set();
                    });
                    s.root().switch_to();
                });
            });
            Box::leak(Box::new(lender)).switch_to();
            release.set();
        })
    });
    assert!(finished.is_set());
}

#[test]
fn a_teardown_that_is_caught_is_thrown_again_at_the_next_switch() {
    let (caught, dropped, trailing) = (Counter::new(), Counter::new(), Flag::default());
    fiber::scope(|s| {
        let stubborn = s.spawn(|| {
            let _witness = dropped.bump_on_drop();
            for _ in 0..3 {
                if panic::catch_unwind(AssertUnwindSafe(|| s.root().switch_to())).is_err() {
                    caught.bump();
                }
            }
            s.root().switch_to();
            trailing.set();
        });
        stubborn.switch_to();
    });
    assert_eq!((caught.get(), dropped.get(), trailing.is_set()), (3, 1, false));
}

#[test]
fn a_destructor_may_switch_and_make_fibers_during_the_teardown() {
    let dropped = Counter::new();
    fiber::scope(|s| {
        let fiber = s.spawn(|| {
            let _late = OnDrop::new(|| {
                s.root().switch_to();
                let witness = dropped.bump_on_drop();
                s.spawn(move || drop(witness));
            });
            s.root().switch_to();
        });
        fiber.switch_to();
    });
    assert_eq!(dropped.get(), 1);
}

#[test]
fn a_fibers_panic_comes_out_of_the_scopes_own_switch() {
    fiber::scope(|s| {
        let failing = s.spawn(|| panic!("in a fiber"));
        let starter = s.spawn(move || failing.switch_to());
        assert_eq!(panic_message(|| starter.switch_to()), "in a fiber");
        assert!(failing.is_finished() && !starter.is_finished());
        starter.switch_to();
        assert!(starter.is_finished());
    });
}

#[test]
fn a_panic_in_the_scopes_own_code_unwinds_its_fibers_and_leaves() {
    let dropped = Counter::new();
    let message = panic_message(|| {
        fiber::scope(|s| {
            let suspended = s.spawn(|| {
                let _witness = dropped.bump_on_drop();
                s.root().switch_to();
            });
            suspended.switch_to();
            throw("root")
        })
    });
    assert_eq!((&*message, dropped.get()), ("root", 1));
}

#[test]
fn a_panic_during_the_teardown_leaves_through_the_scope_after_the_other_fibers_have_ended() {
    let dropped = Counter::new();
    let message = panic_message(|| {
        fiber::scope(|s| {
            let bomb = OnDrop::new(|| throw("unstarted"));
            s.spawn(move || drop(bomb));
            let suspended = s.spawn(|| {
                let _witness = dropped.bump_on_drop();
                s.root().switch_to();
            });
            suspended.switch_to();
        })
    });
    assert_eq!((&*message, dropped.get()), ("unstarted", 1));
}

#[test]
fn a_fiber_suspended_in_a_destructor_during_its_panic_finishes_that_panic_at_the_teardown() {
    let dropped = Counter::new();
    let message = panic_message(|| {
        fiber::scope(|s| {
            let suspended = s.spawn(|| {
                let _witness = dropped.bump_on_drop();
                s.root().switch_to();
            });
            suspended.switch_to();
            let failing = s.spawn(|| {
                let _pauses = OnDrop::new(|| s.root().switch_to());
                panic!("paused")
            });
            failing.switch_to();
        })
    });
    assert_eq!((&*message, dropped.get()), ("paused", 1));
}

#[test]
fn an_inner_scope_suspended_with_its_fiber_is_unwound_too() {
    let dropped = Counter::new();
    fiber::scope(|outer| {
        let host = outer.spawn(|| {
            let _witness = dropped.bump_on_drop();
            fiber::scope(|inner| {
                let guest = inner.spawn(|| {
                    let _witness = dropped.bump_on_drop();
                    outer.root().switch_to();
                });
                guest.switch_to();
            });
            unreachable!("the teardown passes through the inner scope");
        });
        host.switch_to();
    });
    assert_eq!(dropped.get(), 2);
}

#[test]
fn misuse_panics_with_its_cause() {
    fiber::scope(|s| {
        let (finished, declared) = (s.spawn(|| ()), s.declare());
        finished.switch_to();
        assert!(panic_message(|| finished.switch_to()).contains("has finished"));
        assert!(panic_message(|| declared.switch_to()).contains("has no body"));
        assert!(panic_message(|| finished.define(|| ())).contains("already has a body"));
        assert!(panic_message(|| s.root().define(|| ())).contains("already has a body"));
        assert!(panic_message(|| s.set_stack_size(usize::MAX)).contains("1 GiB"));
    });
}

#[test]
fn a_fiber_may_use_all_the_stack_that_was_asked_for() {
    let reached = Counter::new();
    fiber::scope(|s| {
        for (asked, given) in [(0, 64 * KIB), (100_001, 100_001), (16 * MIB, 16 * MIB)] {
            s.set_stack_size(asked);
            let reached = &reached;
            s.spawn(move || _ = below(given, || reached.bump())).switch_to();
        }
    });
    assert_eq!(reached.get(), 3);
}

#[test]
fn a_fiber_inside_a_task_may_wait_and_fork() {
    each_pool(|_| {
        let total = Counter::new();
        let task = || {
            fiber::scope(|s| {
                let fiber = s.spawn(|| {
                    // The sleep is a wait under test.
                    marline::sleep(BRIEF / 10);
                    s.root().switch_to();
                    let bump_later = || {
                        marline::yield_now();
                        total.bump();
                    };
                    marline::join(|| total.bump(), bump_later);
                });
                fiber.switch_to();
                marline::yield_now();
                fiber.switch_to();
            })
        };
        marline::scope(|s| (0..20).for_each(|_| _ = s.spawn(task)));
        task();
        assert_eq!(total.get(), 42);
    });
}

#[test]
fn a_switch_from_a_construct_in_a_destructor_of_a_closing_fiber_returns_at_once() {
    use marline::task::{timeout, while_running, with_stack};
    let constructs: [fn(&dyn Fn()); 4] = [
        |body| timeout(AMPLE, body).unwrap(),
        |body| marline::scope(|_| body()),
        |body| with_stack(MIB, body),
        |body| while_running(|| (), body),
    ];
    let exit = crate::common::in_child(|| {
        let returned = &Counter::new();
        for construct in constructs {
            fiber::scope(|s| {
                let fiber = s.spawn(move || {
                    let _guard = OnDrop::new(|| {
                        construct(&|| s.root().switch_to());
                        returned.bump();
                    });
                    s.root().switch_to();
                });
                fiber.switch_to();
            });
        }
        assert_eq!(returned.get(), constructs.len());
    });
    exit.assert_finished();
}
