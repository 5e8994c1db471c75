//! Programs that must not compile. `src/lib.rs` includes them as doctests, so that cargo chooses the library.
//!
//! Each program wraps the lines that make it wrong in `bad!`. It must compile without them, and with them fail with the
//! expected error and no other. Stable rustdoc checks only that it fails, so `check-errors`, beside this file, compares
//! the errors. It reads each program's name, code and phrase from here, and needs them on one line.

/// A doctest of `$program`, in which `bad!` expands to `$bad`.
macro_rules! doctest {
    ($attributes:expr, $bad:literal, $program:literal) => {
        concat!(
            concat!("```", $attributes, "\n"),
            "use marline::{*, sync::*};\n",
            "use std::{cell::Cell, rc::Rc};\n",
            concat!("macro_rules! bad { ($($line:tt)*) => { ", $bad, " } }"),
            $program,
            "\n```",
        )
    };
}

/// Makes two doctests of each program. A phrase tells apart the errors that share a code.
macro_rules! rejected {
    ($($name:ident: $code:ident $($phrase:literal)?, $program:literal;)*) => {
        $(
            mod $name {
                #[doc = doctest!("no_run", "", $program)]
                struct WithoutBadLines;

                #[doc = doctest!(concat!("compile_fail,", stringify!($code)), "$($line)*", $program)]
                struct WithBadLines;
            }
        )*
    };
}

rejected! {
    a_spawned_task_cannot_borrow: E0373, "
        let local = 1;
        bad! { spawn(|| local + 1); }
        spawn(move || local + 1);";

    a_call_on_a_ticket_cannot_borrow: E0373, "
        let (queue, local) = (TicketQueue::new(), 1);
        bad! { queue.take().on_call(|| assert_eq!(local, 1)); }
        queue.take().on_call(move || assert_eq!(local, 1));";

    a_child_cannot_borrow_from_the_body_of_its_scope: E0373, "
        scope(|s| {
            let local = 1;
            bad! { s.spawn(|| local + 1); }
            s.spawn(move || local + 1);
        });";

    a_child_from_a_builder_cannot_borrow_from_the_body_of_its_scope: E0373, "
        scope(|s| {
            let local = 1;
            bad! { task::Builder::new().spawn_scoped(s, || local + 1); }
            task::Builder::new().spawn_scoped(s, move || local + 1);
        });";

    a_child_cannot_lend_its_locals_to_a_sibling: E0373, "
        scope(|s| {
            s.spawn(move || {
                let local = 1;
                bad! { s.spawn(|| local + 1); }
                s.spawn(move || local + 1);
            });
        });";

    a_scoped_handle_cannot_leave_its_scope: E0521, "
        let mut kept = None;
        scope(|s| {
            let child = s.spawn(|| 1);
            bad! { kept = Some(child); }
        });
        kept = None::<task::ScopedJoinHandle<'_, i32>>;";

    a_scope_cannot_be_given_to_a_detached_task: E0521, "
        scope(|s| {
            let use_it = move || drop(s.spawn(|| ()));
            bad! { spawn(use_it); }
        });";

    two_children_cannot_both_borrow_mutably: E0499, "
        let mut total = 0;
        scope(|s| {
            s.spawn(|| total += 1);
            bad! { s.spawn(|| total += 1); }
        });";

    a_spawned_task_cannot_take_an_rc: E0277 "cannot be sent between threads safely", "
        let shared = Rc::new(1);
        bad! { spawn(move || *shared); }";

    a_spawned_task_cannot_return_an_rc: E0277 "cannot be sent between threads safely", "
        spawn(|| *Rc::new(1));
        bad! { spawn(|| Rc::new(1)); }";

    a_child_cannot_share_a_cell: E0277 "cannot be shared between threads safely", "
        let cell = Cell::new(1);
        scope(|s| {
            bad! { s.spawn(|| cell.set(2)); }
        });";

    a_child_cannot_return_an_rc: E0277 "cannot be sent between threads safely", "
        scope(|s| {
            s.spawn(|| *Rc::new(1));
            bad! { s.spawn(|| Rc::new(1)); }
        });";

    the_second_side_of_a_join_cannot_share_a_cell: E0277 "cannot be shared between threads safely", "
        let cell = Cell::new(1);
        bad! { join(|| (), || cell.set(2)); }";

    the_second_side_of_a_join_cannot_return_an_rc: E0277 "cannot be sent between threads safely", "
        join(|| (), || *Rc::new(1));
        bad! { join(|| (), || Rc::new(1)); }";

    a_mutex_does_not_make_an_rc_shareable: E0277 "cannot be sent between threads safely", "
        let shared = Mutex::new(Rc::new(1));
        scope(|s| {
            bad! { s.spawn(|| drop(shared.lock())); }
        });";

    a_ticket_cannot_be_used_once_done: E0382, "
        let ticket = TicketQueue::new().take();
        ticket.done();
        bad! { ticket.wait(); }";

    a_fiber_cannot_borrow_from_the_body_of_its_scope: E0373, "
        fiber::scope(|s| {
            let local = 1;
            bad! { s.spawn(|| assert_eq!(local, 1)); }
            s.spawn(move || assert_eq!(local, 1));
        });";

    an_outer_fiber_cannot_hold_a_fiber_of_an_inner_scope: E0521, "
        fiber::scope(|outer| {
            fiber::scope(|inner| {
                let (short, long) = (inner.root(), outer.root());
                bad! { outer.spawn(move || short.switch_to()); }
                inner.spawn(move || long.switch_to());
            })
        });";

    a_fiber_cannot_leave_its_scope: E0521, "
        let mut kept = None::<fiber::Fiber<'_>>;
        fiber::scope(|s| {
            let fiber = s.spawn(|| ());
            bad! { kept = Some(fiber); }
        });";

    a_fiber_cannot_be_sent_to_another_task: E0277 "between threads safely", "
        fiber::scope(|s| {
            let fiber = s.spawn(|| ());
            bad! { join(|| (), move || fiber.switch_to()); }
        });";

    a_fiber_scope_cannot_be_shared_with_another_thread: E0277 "cannot be shared between threads safely", "
        fiber::scope(|s| {
            std::thread::scope(|threads| {
                bad! { threads.spawn(|| drop(s.declare())); }
            })
        });";

    a_continuation_cannot_be_resumed_twice: E0382, "
        fn twice(rest: effect::Continuation<'_, u8, ()>) {
            drop(rest.reply(1));
            bad! { drop(rest.reply(2)); }
        }";

    a_continuation_cannot_be_cloned: E0599, "
        fn copy(rest: effect::Continuation<'_, u8, ()>) {
            bad! { drop(rest.clone()); }
        }";

    a_continuation_cannot_be_sent_to_another_thread: E0277 "cannot be sent between threads safely", "
        fn send(rest: effect::Continuation<'_, u8, ()>) {
            std::thread::scope(|threads| {
                bad! { threads.spawn(move || drop(rest)); }
            })
        }";

    a_continuation_cannot_leave_its_scope: E0521, "
        struct Ask;
        impl effect::Effect for Ask { type Reply = u8; }
        let mut kept = None::<effect::Continuation<'_, u8, u8>>;
        effect::scope(|s| {
            let effect::Step::Performed(Ask, rest) = s.start(|| effect::perform(Ask)).step() else { return };
            bad! { kept = Some(rest); }
        });";

    a_continuation_cannot_take_a_reply_of_another_type: E0308, "
        fn widen<'s>(rest: effect::Continuation<'s, fn(&u8), ()>) {
            bad! { let _: effect::Continuation<'s, fn(&'static u8), ()> = rest; }
        }";

    a_computation_cannot_borrow_from_the_body_of_its_scope: E0373, "
        effect::scope(|s| {
            let local = 1;
            bad! { drop(s.start(|| local + 1)); }
            drop(s.start(move || local + 1));
        });";

    an_outer_computation_cannot_hold_one_of_an_inner_scope: E0521, "
        effect::scope(|outer| {
            effect::scope(|inner| {
                let (short, long) = (inner.start(|| ()), outer.start(|| ()));
                bad! { drop(outer.start(move || drop(short))); }
                drop(inner.start(move || drop(long)));
            })
        });";

    a_generator_cannot_emit_a_reference_to_its_own_stack: E0597, "
        effect::scope(|s| {
            drop(s.generate(|out| {
                let local = String::new();
                bad! { out.emit(local.as_str()); }
                out.emit(<&str>::default());
            }))
        });";

    an_emitter_cannot_be_shared_with_a_task: E0277 "cannot be shared between threads safely", "
        effect::scope(|s| {
            drop(s.generate(|out| {
                bad! { join(|| (), || out.emit(1)); }
                out.emit(2);
            }))
        });";
}
