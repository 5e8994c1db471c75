//! The second side of a `join` runs exactly once, and no thief touches a fork that has ended.
//!
//! `task::join` needs a whole worker, so [`Owner::join`] makes the same calls of the real list of forks. A vector under
//! a lock stands for the owner's deque.

use std::cell::{Cell, RefCell, UnsafeCell};
use std::mem::ManuallyDrop;
use std::panic::Location;
use std::ptr::{self, NonNull};

use crate::base::SpinLock;
use crate::context::{Env, Region, region::FORK_QUEUED};
use crate::harness::{Data, check, check_outcomes, race};

use crate::runtime::queues::forks::{Fork, ForkList, ForkOwner};
use crate::runtime::queues::job::{Job, JobOps, JobRef, Offer};
use crate::runtime::run_job;
use crate::shim::Arc;
use crate::shim::asymmetric_fence::{self, Support};
use crate::sync::Event;
use crate::wait::{Latch, Reason};
use crate::wake::Mailbox;

/// How the second side of a `join` came to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Ran {
    NeverQueued,
    TakenBack,
    Stolen,
}

/// The fork comes first, so that a thief can get here from the job.
#[repr(C)]
struct Second {
    fork: Fork,
    runs: Data,
}

impl Second {
    const REQUIRED: JobOps = JobOps::new(Second::run_queued);
    const OPTIONAL: JobOps = JobOps { is_optional: true, ..Second::REQUIRED };

    fn call(&self) {
        self.runs.set(self.runs.get() + 1);
    }

    /// # Safety
    /// The job is the start of a `Second` that has been queued.
    unsafe fn run_queued(job: NonNull<Job>) {
        let this = job.cast::<Second>().as_ptr();
        // SAFETY: the `join` stays until the latch is counted down, and this is the latch's one child.
        unsafe {
            (*this).call();
            Latch::count_down((*this).fork.latch(), 1);
        }
    }
}

struct Owner {
    forks: ForkOwner,
    deque: SpinLock<Vec<JobRef>>,
    region: Region,
    /// The forks are dropped in place and their memory is kept, so that loom can report an access that comes too late.
    #[allow(clippy::vec_box, reason = "each job must stay at the address that the other threads know")]
    ended: RefCell<Vec<Box<UnsafeCell<ManuallyDrop<Second>>>>>,
}

impl Owner {
    /// A worker that has just started, whose list is eager.
    fn eager() -> Owner {
        // SAFETY: the mailbox is new.
        let forks = unsafe { ForkOwner::new(Arc::new(Mailbox::new(false))) };
        Owner { forks, deque: SpinLock::default(), region: Region::cancel_root(), ended: RefCell::default() }
    }

    /// A worker that has queued one fork, and so keeps the next to itself if the system has the fence.
    fn warmed_up() -> Owner {
        let owner = Owner::eager();
        assert_eq!(owner.join(|_| ()), Ran::TakenBack);
        owner
    }

    fn list(&self) -> &ForkList {
        &self.forks.list
    }

    fn answer(&self) {
        self.forks.answer(true, &|job, _| self.deque.lock().push(job));
    }

    fn take_back(&self, job: &Job) -> Option<JobRef> {
        self.deque.lock().pop_if(|newest| newest.is(job))
    }

    fn join(&self, first: impl FnOnce(&Fork)) -> Ran {
        self.join_as(&Second::REQUIRED, first)
    }

    /// The calls of `join_lazily` and `Second::finish`. The first side is given the fork.
    fn join_as(&self, ops: &'static JobOps, first: impl FnOnce(&Fork)) -> Ran {
        // SAFETY: the parent outlives the region, which stays in its box. Nothing waits in it, so it needs no `end`.
        let region = unsafe { Region::strand(&self.region, &Env::EMPTY) };
        let second = Second { fork: Fork::new(ops, region, Some(self.list())), runs: Data::new(0) };
        let memory = Box::new(UnsafeCell::new(ManuallyDrop::new(second)));
        let pointer = memory.get().cast::<Second>();
        // SAFETY: the reference is not used once the fork has been dropped.
        let second = unsafe { &*pointer };

        // SAFETY: the fork was made for this list just now, and is popped below.
        if unsafe { self.list().push(pointer.cast()) } {
            self.answer();
        }
        first(&second.fork);
        // SAFETY: the first side has popped whatever it pushed.
        if unsafe { self.list().pop(&second.fork) } {
            self.answer();
        }

        // SAFETY: this is called once, and only if the fork has been queued.
        let take_back = || unsafe { second.fork.take_back(|job| self.take_back(job)) };
        let ran = if second.fork.region.is_untouched() {
            second.call();
            Ran::NeverQueued
        } else if take_back() {
            second.call();
            Ran::TakenBack
        } else {
            // SAFETY: the job was queued, so there is a latch.
            unsafe { (*second.fork.latch()).wait(1, (Reason::Join, Location::caller()), None::<(_, fn())>) };
            Ran::Stolen
        };
        assert_eq!(second.runs.get(), 1);

        // SAFETY: the second side has ended, so this is the last use of the fork, which has a latch if it was queued.
        unsafe {
            if ran != Ran::NeverQueued {
                second.fork.latch().cast_mut().drop_in_place();
            }
            pointer.drop_in_place();
        }
        self.ended.borrow_mut().push(memory);
        ran
    }
}

/// What a thief does: it runs the oldest job in the owner's deque, if there is one.
fn steal(owner: &Owner) {
    let mut deque = owner.deque.lock();
    if !deque.is_empty() {
        let job = deque.remove(0);
        drop(deque);
        run_job(job);
    }
}

fn take_jobs(owners: &[&Owner]) -> Vec<JobRef> {
    let taken = RefCell::new(Vec::new());
    let found = ForkList::take_all(owners.iter().map(|owner| owner.list()), &|job, _| taken.borrow_mut().push(job));
    assert_eq!(found, !taken.borrow().is_empty());
    taken.into_inner()
}

/// What a thief does before it sleeps: it takes the owner's private forks, and runs them.
fn take(owner: &Owner) {
    take_from_all(&[owner]);
}

fn take_from_all(owners: &[&Owner]) {
    take_jobs(owners).into_iter().for_each(run_job);
}

/// Two owners in the order in which a thief locks them. That goes by address, and loom needs it to be the same in every
/// execution.
fn two_owners() -> [Box<Owner>; 2] {
    let mut owners = [(); 2].map(|()| Box::new(Owner::warmed_up()));
    owners.sort_by_key(|owner| ptr::from_ref(owner.list()));
    owners
}

/// Runs `joins` against `thieves`, and checks that no job is left in the deque.
fn race_joins<R>(owner: &Owner, joins: impl FnOnce() -> R, thieves: &[&dyn Fn()]) -> R {
    let result = race(joins, thieves);
    assert!(owner.deque.lock().is_empty(), "a job has outlived its fork");
    result
}

#[test]
fn a_requested_fork_runs_once() {
    check_outcomes(5, [Ran::NeverQueued, Ran::TakenBack, Ran::Stolen], || {
        let owner = Owner::warmed_up();
        let thief = || {
            assert!(owner.list().request());
            steal(&owner);
        };
        race_joins(&owner, || owner.join(|_| ()), &[&thief])
    });
}

/// The fork is taken back if the thief has come before the push, and so has left the list eager.
#[test]
fn a_fork_that_is_taken_as_it_is_popped_runs_once() {
    check_outcomes(5, [Ran::NeverQueued, Ran::TakenBack, Ran::Stolen], || {
        let owner = Owner::warmed_up();
        race_joins(&owner, || owner.join(|_| ()), &[&|| take(&owner)])
    });
}

/// The thief may hold the entry while the owner revokes the offer and ends the fork.
#[test]
fn an_optional_fork_that_is_revoked_as_it_is_stolen_runs_once() {
    check_outcomes(5, [Ran::TakenBack, Ran::Stolen], || {
        let (owner, kept, is_kept) = (Owner::eager(), Cell::new(None), Event::manual());
        // Loom does not see the ordering that std's `Arc` gives to the offer's drop, so that is put off until the end.
        let keep_offer = |_: &Fork| {
            // SAFETY: the entry is a pointer to the offer, and owns a count of it.
            kept.set(Some(unsafe {
                let offer = std::mem::transmute_copy::<JobRef, *const Offer>(&owner.deque.lock()[0]);
                std::sync::Arc::increment_strong_count(offer);
                std::sync::Arc::from_raw(offer)
            }));
            is_kept.signal();
        };
        let thief = || {
            is_kept.wait();
            steal(&owner);
        };
        let ran = race_joins(&owner, || owner.join_as(&Second::OPTIONAL, keep_offer), &[&thief]);
        assert!(kept.take().and_then(std::sync::Arc::into_inner).is_some(), "the entry's count has leaked");
        ran
    });
}

/// The thief makes the offer, and its entry is never in the owner's deque.
#[test]
fn an_optional_fork_that_a_thief_queues_runs_once() {
    check_outcomes(5, [Ran::NeverQueued, Ran::TakenBack, Ran::Stolen], || {
        let owner = Owner::warmed_up();
        race_joins(&owner, || owner.join_as(&Second::OPTIONAL, |_| ()), &[&|| take(&owner)])
    });
}

/// The thief walks from the inner fork to the outer while both are being popped.
#[test]
fn nested_forks_are_queued_oldest_first_and_run_once() {
    check(5, || {
        let (owner, inner) = (Owner::warmed_up(), Cell::new(Ran::NeverQueued));
        let outer_job = Cell::new(ptr::null());
        let first = |outer: &Fork| {
            outer_job.set(&raw const outer.job);
            inner.set(owner.join(|_| ()));
        };
        let thief = || {
            let jobs = take_jobs(&[&owner]);
            if let [oldest, _] = &jobs[..] {
                // SAFETY: the outer fork lasts until its job has run.
                assert!(oldest.is(unsafe { &*outer_job.get() }));
            }
            jobs.into_iter().for_each(run_job);
            steal(&owner);
        };
        let outer = race_joins(&owner, || owner.join(first), &[&thief]);
        assert!(inner.get() == Ran::NeverQueued || outer != Ran::NeverQueued);
        assert!(inner.get() != Ran::Stolen || outer == Ran::Stolen);
    });
}

#[test]
fn a_request_and_a_take_queue_a_fork_once() {
    check_outcomes(3, [Ran::NeverQueued, Ran::TakenBack, Ran::Stolen], || {
        let owner = Owner::warmed_up();
        race_joins(&owner, || owner.join(|_| ()), &[&|| _ = owner.list().request(), &|| take(&owner)])
    });
}

/// The thief would now go to sleep, and the first side may be waiting for the second without ever being suspended.
#[test]
fn no_fork_stays_private_after_a_take() {
    check_outcomes(5, [Ran::TakenBack, Ran::Stolen], || {
        let (owner, has_looked) = (Owner::warmed_up(), Event::manual());
        let first = |fork: &Fork| {
            has_looked.wait();
            assert!(fork.region.has(FORK_QUEUED));
        };
        let thief = || {
            take(&owner);
            has_looked.signal();
        };
        race_joins(&owner, || owner.join(first), &[&thief])
    });
}

/// One fence has to serve for both owners, each of which may be anywhere in its `join`.
#[test]
fn forks_that_are_taken_from_two_owners_at_once_run_once() {
    use Ran::{NeverQueued, Stolen, TakenBack};
    const WAYS: [Ran; 3] = [NeverQueued, TakenBack, Stolen];
    check_outcomes(3, std::array::from_fn::<_, 9, _>(|index| (WAYS[index / 3], WAYS[index % 3])), || {
        let ([first, second], second_ran) = (two_owners(), Cell::new(NeverQueued));
        let others: [&dyn Fn(); 2] = [&|| second_ran.set(second.join(|_| ())), &|| take_from_all(&[&first, &second])];
        let first_ran = race_joins(&second, || race_joins(&first, || first.join(|_| ()), &others), &[]);
        (first_ran, second_ran.get())
    });
}

/// The thieves name the owners in opposite orders, and one names an owner twice. Neither owner helps.
#[test]
fn two_thieves_take_every_fork_of_two_owners() {
    check(3, || {
        let [first, second] = two_owners();
        let thieves = || race(|| take_from_all(&[&first, &second]), &[&|| take_from_all(&[&second, &first, &second])]);
        assert_eq!(first.join(|_| assert_eq!(second.join(|_| thieves()), Ran::Stolen)), Ran::Stolen);
    });
}

/// Finding a fork in the first list must not stop the thief from emptying the second.
#[test]
fn one_take_leaves_no_fork_private_with_either_owner() {
    check(2, || {
        let ([first, second], has_looked) = (two_owners(), Event::manual());
        let wait = |fork: &Fork| {
            has_looked.wait();
            assert!(fork.region.has(FORK_QUEUED));
        };
        let thief = || {
            take_from_all(&[&first, &second]);
            has_looked.signal();
        };
        race(|| first.join(|outer| _ = second.join(|inner| [outer, inner].into_iter().for_each(wait))), &[&thief]);
    });
}

/// The owner is answering for some other reason, such as a fiber that has become ready.
#[test]
fn a_request_is_not_lost_to_an_earlier_answer() {
    check(5, || {
        let owner = Owner::warmed_up();
        race(|| owner.answer(), &[&|| assert!(owner.list().request())]);
        assert_eq!(owner.join(|_| ()), Ran::TakenBack);
    });
}

#[test]
fn a_fiber_that_waits_queues_its_fork_once() {
    check_outcomes(5, [Ran::TakenBack, Ran::Stolen], || {
        let owner = Owner::warmed_up();
        let wait = |fork: &Fork| {
            owner.forks.flush(&|job, _| owner.deque.lock().push(job));
            assert!(fork.region.has(FORK_QUEUED));
        };
        race_joins(&owner, || owner.join(wait), &[&|| take(&owner)])
    });
}

#[test]
fn without_the_fence_every_fork_is_queued() {
    check_outcomes(5, [Ran::TakenBack, Ran::Stolen], || {
        asymmetric_fence::set_support(Support::Absent);
        let owner = Owner::warmed_up();
        let thief = || {
            assert!(!owner.list().may_hide_forks());
            steal(&owner);
        };
        race_joins(&owner, || owner.join(|_| ()), &[&thief])
    });
}

/// Either the `join` in the race answers the request, or the next one does.
#[test]
fn a_take_that_is_refused_the_fence_becomes_a_request() {
    check_outcomes(5, [Ran::NeverQueued, Ran::TakenBack], || {
        let owner = Owner::warmed_up();
        asymmetric_fence::set_support(Support::Refused);
        let ran = race_joins(&owner, || owner.join(|_| ()), &[&|| take(&owner)]);
        assert!(ran == Ran::TakenBack || owner.join(|_| ()) == Ran::TakenBack);
        ran
    });
}
