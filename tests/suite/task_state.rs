//! What a task knows of itself and others: identity, `task_local!` and `task_var!`.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use marline::sync::{Event, TicketQueue};
use marline::task::{self, Builder, Task};
use marline::{sleep, task_local, task_var, yield_now};

use crate::common::{each_pool, each_scheduler, panic_message, watchdog};
use crate::support::*;

task_local! {
    static NUMBER: Cell<usize> = Cell::new(0);
    static AT_EXIT: RefCell<Option<OnDrop<Box<dyn FnOnce()>>>> = RefCell::new(None);
}

task_var! {
    static LOCALE: &'static str;
    static DEPTH: u32;
}

fn me() -> Task {
    task::current().unwrap()
}

#[test]
fn current_is_the_task_of_the_handle_and_only_the_entered_one_is_main() {
    assert!(task::current().is_none());
    each_pool(|_| {
        assert!(me().is_main() && me().name().is_none() && !me().is_finished());
        let child = Builder::new().name("loader").spawn(me);
        let (from_handle, from_inside) = (child.task(), child.join().unwrap());
        assert!(from_handle == from_inside && from_handle.id() == from_inside.id() && from_handle != me());
        assert!(!from_inside.is_main() && from_inside.is_finished() && from_inside.name() == Some("loader"));
        assert_eq!(marline::join(me, me), (me(), me()));
        assert_ne!(in_task(me).unwrap(), me());
    });
    assert!(task::current().is_none());
}

#[test]
fn an_id_is_never_used_again() {
    let mut seen = HashSet::new();
    each_pool(|_| {
        assert!(seen.insert(me().id()));
        (0..200).for_each(|_| assert!(seen.insert(marline::spawn(|| me().id()).join().unwrap())));
    });
}

#[test]
fn wait_any_gives_the_lowest_finished_index() {
    each_pool(|_| {
        let tasks = [(); 3].map(|()| marline::spawn(forever).task());
        assert_eq!(task::wait_any(&tasks, Duration::ZERO), None);
        tasks[2].cancel();
        assert_eq!(task::wait_any(&tasks, Duration::MAX), Some(2));
        tasks[1].cancel();
        assert_eq!(task::wait_all(&tasks[1..], Duration::MAX), 2);
        assert_eq!((task::wait_any(&tasks, Duration::ZERO), task::wait_all(&tasks, Duration::ZERO)), (Some(1), 2));
        tasks[0].cancel();
        assert_eq!(task::wait_any(&[tasks[0].clone(), tasks[0].clone()], Duration::MAX), Some(0));
    });
}

#[test]
fn waiting_for_no_task_returns_at_once_and_for_oneself_panics() {
    each_pool(|_| {
        assert_eq!((task::wait_any(&[], Duration::MAX), task::wait_all(&[], Duration::MAX)), (None, 0));
        assert!(panic_message(|| task::wait_any(&[me()], Duration::MAX)).contains("wait for itself"));
        assert!(panic_message(|| task::wait_all(&[me()], Duration::MAX)).contains("wait for itself"));
        assert_eq!(task::wait_all(&[me()], BRIEF / 5), 0);
        assert_eq!(task::wait_any(&[me(), marline::spawn(|| ()).task()], Duration::MAX), Some(1));
    });
}

#[test]
fn wait_for_all_leaves_other_main_tasks_out() {
    each_scheduler(|scheduler| {
        let (entered, leave) = (Event::manual(), Event::manual());
        std::thread::scope(|threads| {
            threads.spawn(|| {
                scheduler.enter(|| {
                    entered.signal();
                    leave.wait();
                })
            });
            entered.wait();
            // The sleep stands for slow work, which must be waited for.
            let child = scheduler.spawn(|| sleep(BRIEF / 5));
            scheduler.wait_for_all();
            scheduler.cancel_all();
            leave.signal();
            assert!(child.is_finished() && child.join().is_ok());
        });
    });
}

#[test]
fn each_task_side_and_thread_keeps_its_own_local_over_a_wait() {
    let own = |number| {
        assert_eq!(NUMBER.with(|it| it.replace(number)), 0);
        yield_now();
        assert_eq!(task::shield(|| NUMBER.with(Cell::get)), number);
    };
    watchdog(|| own(1));
    each_pool(|_| {
        own(2);
        marline::scope(|s| (3..50).for_each(|number| _ = s.spawn(move || own(number))));
        (0..10).for_each(|_| _ = marline::join(|| own(50), || own(51)));
        assert_eq!(NUMBER.with(Cell::get), 2);
    });
    assert_eq!(NUMBER.with(Cell::get), 1);
}

#[test]
fn locals_are_dropped_before_a_task_counts_as_finished_however_it_ends() {
    let endings: [fn(); 3] = [|| (), || throw("failed"), || task::exit()];
    each_pool(|_| {
        for ending in endings {
            let dropped = Arc::new(Flag::default());
            let seen = Arc::clone(&dropped);
            let clean_up = move || {
                // The sleep stands for slow work, which must be waited for.
                sleep(BRIEF / 5);
                NUMBER.with(Cell::get);
                seen.set();
            };
            let child = marline::spawn(move || {
                AT_EXIT.with(|slot| slot.replace(Some(OnDrop::new(Box::new(clean_up)))));
                ending();
            });
            assert_eq!(task::wait_all(&[child.task()], AMPLE), 1);
            assert!(dropped.is_set());
        }
    });
}

#[test]
fn a_local_that_panics_when_dropped_harms_nothing() {
    each_pool(|_| {
        let arm = || _ = AT_EXIT.with(|slot| slot.replace(Some(OnDrop::new(Box::new(|| throw("in a local"))))));
        let child = marline::spawn(move || {
            arm();
            7
        });
        assert_eq!(child.join().unwrap(), 7);
    });
}

#[test]
fn a_binding_shadows_only_its_own_variable_and_ends_with_a_panic_too() {
    let test = || {
        LOCALE.bind("fr", || {
            DEPTH.bind(1, || {
                panic_message(|| DEPTH.bind(2, || throw(format!("{:?}", DEPTH.get()))));
                assert_eq!(DEPTH.bind(2, || (LOCALE.get(), DEPTH.get())), (Some("fr"), Some(2)));
                DEPTH.with(|depth| assert_eq!(depth, Some(&1)));
            });
        });
        assert_eq!((LOCALE.get(), DEPTH.get()), (None, None));
    };
    test();
    each_pool(|_| test());
}

#[test]
fn children_of_every_kind_inherit_what_is_bound_where_they_are_made() {
    let read = || LOCALE.get();
    each_pool(|scheduler| {
        let (sender, from_ticket) = std::sync::mpsc::channel();
        let outliving = LOCALE.bind("fr", || {
            assert_eq!(marline::join(read, read), (Some("fr"), Some("fr")));
            let mut graph = marline::Dag::<()>::builder();
            let node = graph.node("read", move |_| read());
            assert_eq!(*graph.build().unwrap().run(&()).unwrap().get(node), Some("fr"));
            TicketQueue::new().take().on_call(move || sender.send(read()).unwrap());
            [marline::spawn(read), scheduler.spawn(read), task::spawn_local(read), Builder::new().spawn(read)]
        });
        assert_eq!(outliving.map(|child| child.join().unwrap()), [Some("fr"); 4]);
        marline::scope(|s| assert_eq!(LOCALE.bind("de", || s.spawn(read)).join().unwrap(), Some("de")));
        scheduler.wait_for_all();
        assert_eq!(from_ticket.try_recv(), Ok(Some("fr")));
    });
}
