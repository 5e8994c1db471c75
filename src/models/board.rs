//! A poster waits for exactly the workers that have run its job, and none of them runs a job that has ended.

use std::panic::Location;
use std::ptr::NonNull;

use crate::harness::{Data, check_outcomes, race};
use crate::runtime::queues::board::Board;
use crate::runtime::queues::job::{Job, JobOps};
use crate::runtime::run_job;
use crate::shim::atomic::AtomicUsize;
use crate::shim::atomic::Ordering::Relaxed;
use crate::wait::{Latch, Reason};

#[repr(C)]
struct Crew {
    job: Job,
    /// The poster writes this before and after, and the helpers read it.
    input: Data,
    runs: AtomicUsize,
    latch: Latch,
}

impl Crew {
    fn new() -> Crew {
        const OPS: JobOps = JobOps::new(|job| {
            // SAFETY: the job is the start of a crew, which stays until its latch is counted down.
            let crew = unsafe { job.cast::<Crew>().as_ref() };
            assert_eq!(crew.input.get(), 1);
            crew.runs.fetch_add(1, Relaxed);
            // SAFETY: this place is counted once.
            unsafe { Latch::count_down(&raw const crew.latch, 1) };
        });
        Crew {
            job: Job { ops: &OPS, group: None },
            input: Data::new(0),
            runs: AtomicUsize::new(0),
            latch: Latch::new(),
        }
    }

    /// The calls of `task::with_crew`. Gives the number of helpers.
    fn work(&self, board: &Board, places: usize) -> usize {
        self.input.set(1);
        // SAFETY: every helper is waited for.
        let Some(posting) = (unsafe { board.post(NonNull::from(self).cast(), places) }) else { return 0 };
        let helpers = posting.close();
        // SAFETY: this is the latch's owner.
        unsafe { self.latch.wait(helpers as isize, (Reason::Join, Location::caller()), None::<(_, fn())>) };
        self.input.set(2);
        assert_eq!(self.runs.load(Relaxed), helpers);
        helpers
    }
}

fn help(board: &Board) {
    board.take_place().into_iter().for_each(run_job);
}

#[test]
fn no_more_workers_come_than_there_are_places() {
    check_outcomes(3, [0, 1], || {
        let (board, crew) = (Board::default(), Crew::new());
        race(|| crew.work(&board, 1), &[&|| help(&board), &|| help(&board)])
    });
}

#[test]
fn a_worker_runs_the_job_whose_place_it_has_taken() {
    check_outcomes(3, [0, 1], || {
        let (board, crews) = (Board::default(), [Crew::new(), Crew::new()]);
        race(|| crews[0].work(&board, 2), &[&|| _ = crews[1].work(&board, 2), &|| help(&board)])
    });
}
