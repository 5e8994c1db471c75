//! The sources, adaptors and consumers of the prelude, each against std's.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::ops::ControlFlow;

use marline::prelude::*;
use marline::sync::Event;

use crate::common::{each_pool, panic_message, with_pool};
use crate::support::{Counter, throw};

/// Checks that a parallel chain gives what a serial one does.
macro_rules! agree {
    ($items:expr $(, [$($chain:tt)*])+) => {$(
        let expected = IntoIterator::into_iter($items)$($chain)*;
        assert_eq!($items.into_par_iter()$($chain)*, expected, "{}", stringify!($($chain)*));
    )+};
}

#[test]
fn every_collection_gives_its_items_in_its_own_order() {
    with_pool(2, |_| {
        let pairs = || (0..300).map(|n| (n * 7 % 300, n.to_string()));
        let (hashed, sorted) = (HashMap::<_, _>::from_iter(pairs()), BTreeMap::from_iter(pairs()));
        let mut deque = VecDeque::from_iter(pairs());
        deque.rotate_left(100);
        let (set, boxed) = (HashSet::<_>::from_iter(pairs()), Box::<[_]>::from_iter(pairs()));
        macro_rules! each_way {
            ($($collection:expr),*) => {$(
                agree!(&$collection, [.collect::<Vec<_>>()]);
                agree!($collection.clone(), [.collect::<Vec<_>>()]);
                assert_eq!($collection.par_iter().len(), $collection.len());
            )*};
        }
        let (tree, array) = (BTreeSet::from_iter(pairs()), [1, 2, 3].map(Box::new));
        each_way!(hashed, sorted, deque, set, boxed, tree, array);

        let (mut hashed, mut sorted) = (hashed, sorted);
        hashed.par_iter_mut().for_each(|(_, text)| text.clear());
        sorted.par_iter_mut().for_each(|(_, text)| text.clear());
        deque.par_iter_mut().for_each(|(_, text)| text.clear());
        assert!(hashed.values().chain(sorted.values()).chain(deque.iter().map(|it| &it.1)).all(String::is_empty));
    });
}

#[test]
fn ranges_of_every_integer_type_reach_their_ends() {
    macro_rules! check {
        ($($integer:ty)*) => {$(
            let (min, max) = (<$integer>::MIN, <$integer>::MAX);
            agree!(max - 100..max, [.collect::<Vec<_>>()]);
            agree!(max - 100..=max, [.collect::<Vec<_>>()]);
            agree!(min..=min + 100, [.collect::<Vec<_>>()], [.enumerate().max()]);
            agree!(max..min, [.count()]);
            agree!(max..=min, [.count()]);
            assert_eq!((min..=max).into_par_iter().find_first(|&n| n == min + 99), Some(min + 99));
        )*};
    }
    with_pool(2, |_| {
        check!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize);
        agree!(i8::MIN..=i8::MAX, [.collect::<Vec<_>>()]);
        assert!(panic_message(|| (0..u128::MAX).into_par_iter().count()).contains("at most `usize::MAX` items"));
    });
}

#[test]
fn the_parts_of_a_slice_are_those_of_std() {
    with_pool(2, |_| {
        for (len, size) in [(0, 3), (1, 1), (10, 3), (9, 3), (5, usize::MAX), (5000, 2)] {
            let (mut ours, mut std) = (Vec::from_iter(0..len), Vec::from_iter(0..len));
            assert_eq!(ours.par_chunks(size).collect::<Vec<_>>(), Vec::from_iter(std.chunks(size)));
            assert_eq!(ours.par_chunks_exact(size).collect::<Vec<_>>(), Vec::from_iter(std.chunks_exact(size)));
            assert_eq!(ours.par_chunks_exact(size).remainder(), std.chunks_exact(size).remainder());
            assert_eq!(ours.par_windows(size).collect::<Vec<_>>(), Vec::from_iter(std.windows(size)));
            assert_eq!(ours.par_chunks_exact_mut(size).remainder(), std.chunks_exact(size).remainder());
            assert_eq!(ours.clone().into_par_iter().clone().collect::<Vec<_>>(), std);
            ours.par_chunks_mut(size).for_each(<[_]>::reverse);
            std.chunks_mut(size).for_each(<[_]>::reverse);
            ours.par_chunks_exact_mut(size).for_each(|chunk| chunk[0] += 1);
            std.chunks_exact_mut(size).for_each(|chunk| chunk[0] += 1);
            assert_eq!(ours, std);
        }
        assert!(panic_message(|| [1].par_windows(0).count()).contains("window size is 0"));
    });
}

#[test]
fn every_consumer_gives_what_std_gives() {
    each_pool(|_| {
        for len in [0, 1, 9, 2500] {
            let numbers = Vec::from_iter((0..len).map(|n: u64| (n * 37 % 101, n)));
            agree!(
                &numbers,
                [.count()],
                [.min()],
                [.max()],
                [.min_by(|a, b| a.0.cmp(&b.0))],
                [.max_by(|a, b| a.0.cmp(&b.0))],
                [.min_by_key(|it| it.0)],
                [.max_by_key(|it| it.0)],
                [.map(|it| it.0).sum::<u64>()],
                [.map(|it| std::num::Wrapping(it.1 | 1)).product::<std::num::Wrapping<u64>>()],
                [.any(|it| it.1 == 2000)],
                [.all(|it| it.1 < 5)],
                [.cloned().collect::<HashMap<_, _>>()],
                [.copied().collect::<BTreeMap<_, _>>()],
                [.map(|it| it.0).collect::<BTreeSet<_>>()],
                [.filter(|it| it.0 > 50).collect::<VecDeque<_>>()],
                [.map(|it| it.0.to_string()).collect::<String>()],
                [.filter_map(|it| char::from_digit(it.0 as u32, 36)).collect::<String>()],
                [.map(|it| (it.0 < 100 || it.1 < 1000).then_some(it)).collect::<Option<Vec<_>>>()],
                [.map(|it| if it.1 < 700 { Ok(it.0) } else { Err(it.1) }).collect::<Result<HashSet<_>, _>>()],
                [.flat_map(|it| it.1..it.1 + it.0 % 3).collect::<Vec<_>>()],
                [.copied().unzip::<_, _, Vec<_>, BTreeSet<_>>()],
                [.zip(3..2000).enumerate().collect::<Vec<_>>()],
                [.try_for_each(|it| if it.0 == 100 { ControlFlow::Break(it.1) } else { ControlFlow::Continue(()) })]
            );
            let expected = numbers.iter().find(|it| it.0 == 100);
            assert_eq!(numbers.par_iter().find_any(|it| it.0 == 100), expected);
            assert_eq!(numbers.par_iter().find_map_any(|it| (it.0 == 100).then_some(it)), expected);
        }
    });
}

#[test]
fn a_state_is_made_once_for_each_item_in_flight_and_need_not_be_send() {
    with_pool(2, |_| {
        let (made, items) = (Counter::new(), Counter::new());
        (0..50_000).into_par_iter().for_each_init(|| std::rc::Rc::new(made.bump()), |_, _| _ = items.bump());
        assert!(made.get() <= 8 && items.get() == 50_000);
    });
}

#[test]
fn the_items_of_one_flat_map_run_side_by_side() {
    each_pool(|_| {
        let second_has_run = Event::manual();
        let item = |n| if n == 0 { second_has_run.wait() } else { second_has_run.signal() };
        [2].into_par_iter().flat_map(|len| 0..len).for_each(item);
    });
}

#[test]
fn a_find_ends_endless_inner_loops_and_an_endless_bridge() {
    each_pool(|_| {
        let is_wanted = |&(outer, inner): &(u64, u64)| outer == 0 && inner == 70_000;
        let nested = (0..4).into_par_iter().flat_map(|outer| (0..=u64::MAX).into_par_iter().map(move |it| (outer, it)));
        assert_eq!(nested.find_first(is_wanted), Some((0, 70_000)));
        let bridged = (0..4).par_bridge().flat_map(|outer| (0..=u64::MAX).into_par_iter().map(move |it| (outer, it)));
        assert_eq!(bridged.find_first(is_wanted), Some((0, 70_000)));
        let serial = (0..4).into_par_iter().flat_map_iter(|outer| (0..).map(move |it| (outer, it)));
        assert_eq!(serial.find_first(is_wanted), Some((0, 70_000)));
        assert_eq!((0..).par_bridge().limit(usize::MAX).find_first(|&n| n >= 5000), Some(5000));
    });
}

#[test]
fn the_next_of_a_bridge_may_wait_for_its_items() {
    each_pool(|_| {
        let (sender, receiver) = marline::channel::unbounded();
        sender.send(0).unwrap();
        let sum: u32 = receiver.iter().take(50).par_bridge().map(|n| (sender.send(n + 1), n).1).sum();
        assert_eq!(sum, 1225);
    });
}

#[test]
fn the_traits_serve_as_bounds() {
    fn doubled(items: impl IntoParallelIterator<Item = u8>) -> impl ParallelIterator<Item = u8> {
        items.into_par_iter().map(|n| n * 2)
    }
    fn numbered(len: u8) -> impl IndexedParallelIterator<Item = (usize, u8)> {
        (0..len).into_par_iter().enumerate()
    }
    with_pool(1, |_| {
        assert_eq!(doubled(numbered(3).zip(5..9).map(|(_, n)| n)).collect::<Vec<_>>(), [10, 12, 14]);
        assert_eq!(marline::parallel::map(doubled([1, 2]), |n| n + 1), [3, 5]);
    });
}

#[test]
fn a_limit_is_divided_among_the_loops_of_a_flat_map() {
    each_pool(|_| {
        let everyone = marline::sync::Barrier::new(60);
        (0..2).into_par_iter().flat_map(|_| 0..30).limit(60).for_each(|_| _ = everyone.wait());
        let alone = marline::sync::Mutex::new(());
        let item = |_| alone.try_lock().map(|_held| marline::yield_now()).is_some();
        assert!((0..9).into_par_iter().limit(1).fold(|| (), |(), _| ()).flat_map(|()| 0..30).all(item));
    });
}

#[test]
fn a_bridge_holds_few_stacks_while_its_source_is_idle() {
    with_pool(2, |scheduler| {
        let source = (0..200).inspect(|_| {
            // The sleep is a wait under test.
            marline::sleep(std::time::Duration::from_micros(50));
            assert!(scheduler.metrics().stacks < 100);
        });
        assert_eq!(source.par_bridge().limit(usize::MAX).count(), 200);
    });
}

#[test]
fn every_item_is_dropped_once_whichever_destructor_panics() {
    struct Item<'a>(usize, &'a [Counter], usize);
    impl Drop for Item<'_> {
        fn drop(&mut self) {
            self.1[self.0].bump();
            if self.0 == self.2 {
                throw("drop");
            }
        }
    }
    fn fail_at(last: usize, item: Item<'_>) -> Result<Item<'_>, Item<'_>> {
        if item.0 % 50 == last { Err(item) } else { Ok(item) }
    }
    let loops: [fn(Vec<Item<'_>>); 12] = [
        |items| drop(items.into_par_iter()),
        |items| _ = items.into_par_iter().any(|it| it.0 == 0),
        |items| drop(items.into_par_iter().find_first(|it| it.0 % 5 == 4)),
        |items| drop(items.into_par_iter().with_min_len(200).find_first(|_| true)),
        |items| drop(items.into_par_iter().zip(0..30).collect::<Vec<_>>()),
        |items| drop(items.into_par_iter().min_by(|a, b| a.0.cmp(&b.0))),
        |items| drop(items.into_par_iter().max_by_key(|it| it.0)),
        |items| drop(items.into_par_iter().filter(|it| it.0 % 2 == 1).collect::<Vec<_>>()),
        |items| drop(items.into_par_iter().map(|it| fail_at(20, it)).collect::<Result<Vec<_>, _>>()),
        |items| drop(items.into_par_iter().with_min_len(100).map(|it| fail_at(20, it)).collect::<Result<Vec<_>, _>>()),
        |items| drop(items.into_par_iter().with_min_len(100).try_for_each(|it| fail_at(20, it).map(drop))),
        |items| {
            drop(
                items.into_par_iter().with_min_len(100).map(|it| (it.0 < 20).then_some(it)).collect::<Option<Vec<_>>>(),
            )
        },
    ];
    each_pool(|_| {
        for (index, run) in loops.iter().enumerate() {
            for thrower in [0, 3, 10, 20, 40, 70, 130, 199] {
                let drops = Vec::from_iter((0..200).map(|_| Counter::new()));
                let items = Vec::from_iter((0..200).map(|n| Item(n, &drops, thrower)));
                assert_eq!(panic_message(|| run(items)), "drop");
                let wrong = drops.iter().position(|count| count.get() != 1);
                assert_eq!(wrong, None, "loop {index}, with the panic at {thrower}");
            }
        }
    });
}
