//! A reader never follows a link to a value that the owner has freed, and the owner never misses a request.
//!
//! The list is one relaxed link to one value, so that all ordering has to come from the lock.

use std::cell::Cell;

use crate::base::BiasedLock;
use crate::harness::{Data, check, check_outcomes, race};
use crate::shim::asymmetric_fence::{self, Support};
use crate::shim::atomic::AtomicBool;
use crate::shim::atomic::Ordering::Relaxed;

const ALIVE: u32 = 1;
const FREED: u32 = 2;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Read {
    Value,
    Empty,
    Refused,
}

struct List {
    lock: BiasedLock,
    is_linked: AtomicBool,
    value: Data,
}

impl List {
    /// A list whose owner has linked the value and has answered the lock's first request.
    fn new() -> List {
        let list = List { lock: BiasedLock::default(), is_linked: AtomicBool::new(true), value: Data::new(ALIVE) };
        list.answer();
        list
    }

    fn answer(&self) {
        // SAFETY: only the model's first thread acts as the owner.
        let mut locked = unsafe { self.lock.lock_as_owner() };
        locked.set_request(!asymmetric_fence::is_available());
    }

    fn unlink_and_free(&self) {
        self.is_linked.store(false, Relaxed);
        if self.lock.is_requested() {
            self.answer();
        }
        self.value.set(FREED);
    }

    /// The caller holds the lock as a reader.
    fn follow_link(&self) -> Read {
        if !self.is_linked.load(Relaxed) {
            return Read::Empty;
        }
        assert_eq!(self.value.get(), ALIVE);
        Read::Value
    }

    fn read(&self) -> Read {
        match BiasedLock::lock_as_reader([&self.lock]) {
            Some(_locked) => self.follow_link(),
            None => Read::Refused,
        }
    }
}

/// Runs `reader` on a new thread against the owner of `list`, and gives its result.
fn read_while_freeing<R>(list: &List, reader: impl Fn() -> R) -> R {
    let result = Cell::new(None);
    race(|| list.unlink_and_free(), &[&|| result.set(Some(reader()))]);
    result.take().unwrap()
}

#[test]
fn a_reader_never_reaches_a_freed_value() {
    check_outcomes(5, [Read::Value, Read::Empty], || {
        let list = List::new();
        read_while_freeing(&list, || list.read())
    });
}

/// The second reader makes no fence unless the owner has cleared the request in between.
#[test]
fn a_second_reader_may_rely_on_the_fence_of_the_first() {
    check(4, || {
        let list = List::new();
        let reader = || assert_ne!(list.read(), Read::Refused);
        race(|| list.unlink_and_free(), &[&reader, &reader]);
    });
}

/// Only the second of the two locks needs the fence.
#[test]
fn one_fence_serves_several_locks() {
    check_outcomes(5, [Read::Value, Read::Empty], || {
        let (requested, biased) = (BiasedLock::default(), List::new());
        read_while_freeing(&biased, || {
            let _locked = BiasedLock::lock_as_reader([&requested, &biased.lock]).unwrap();
            biased.follow_link()
        })
    });
}

#[test]
fn without_the_fence_it_is_an_ordinary_lock() {
    check_outcomes(5, [Read::Value, Read::Empty], || {
        asymmetric_fence::set_support(Support::Absent);
        let list = List::new();
        read_while_freeing(&list, || list.read())
    });
}

/// The first read has the fence. The later ones get in for as long as the owner has not cleared that read's request,
/// and a refusal must not pass for a fence on the next attempt.
#[test]
fn a_reader_stays_out_once_the_fence_is_refused() {
    check_outcomes(5, [Read::Value, Read::Refused], || {
        let list = List::new();
        assert_eq!(list.read(), Read::Value);
        asymmetric_fence::set_support(Support::Refused);
        let owner = || {
            list.answer();
            list.unlink_and_free();
        };
        let last_read = Cell::new(Read::Refused);
        race(owner, &[&|| (0..2).for_each(|_| last_read.set(list.read()))]);
        last_read.into_inner()
    });
}

#[test]
fn an_owner_that_clears_a_request_sees_what_came_before_it() {
    check_outcomes(5, [false, true], || {
        let (list, wanted) = (List::new(), AtomicBool::new(false));
        let owner = || {
            list.answer();
            wanted.load(Relaxed)
        };
        let requester = || {
            wanted.store(true, Relaxed);
            list.lock.request();
        };
        let was_seen = race(owner, &[&requester]);
        assert!(was_seen || list.lock.is_requested());
        was_seen
    });
}
