//! Which cores a scheduler's threads run on.

use std::io;
use std::sync::Arc;

use crate::sys::affinity::{allowed_cores, confine_to, main_thread_cores};
use crate::sys::own_parallelism;

/// No system numbers more cores than this, so a longer list is cut short.
const MOST_CORES: usize = 1 << 16;

/// The cores that workers may run on, as the operating system numbers them. Cores that the thread which builds the
/// scheduler may not use are left out.
///
/// ```
/// use marline::scheduler::{Affinity, Scheduler};
///
/// match Scheduler::builder().affinity(Affinity::one_each(0..4)).build() {
///     Ok(scheduler) => assert!(scheduler.workers() > 0),
///     Err(error) => eprintln!("these cores cannot be used: {error}"),
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Affinity {
    cores: Vec<usize>,
    one_each: bool,
}

impl Affinity {
    /// Every worker may run on any of `cores`.
    pub fn any_of(cores: impl IntoIterator<Item = usize>) -> Affinity {
        Affinity { cores: cores.into_iter().take(MOST_CORES).collect(), one_each: false }
    }

    /// The first worker runs only on the first of `cores`, and so on, starting again if there are more workers.
    pub fn one_each(cores: impl IntoIterator<Item = usize>) -> Affinity {
        Affinity { one_each: true, ..Affinity::any_of(cores) }
    }

    pub(super) fn resolve(&self) -> io::Result<UsableCores> {
        let allowed = allowed_cores()?;
        let cores: Vec<_> = self.cores.iter().copied().filter(|core| allowed.contains(core)).collect();
        if cores.is_empty() {
            let message = format!("the affinity has no usable core: this thread may use only {allowed:?}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let parallelism = own_parallelism().min(allowed.iter().filter(|core| cores.contains(core)).count());
        Ok(UsableCores { usable: Affinity { cores, one_each: self.one_each }, allowed: allowed.into(), parallelism })
    }
}

pub(super) struct UsableCores {
    usable: Affinity,
    /// The cores of the thread that built the scheduler, or else of the main thread.
    pub(super) allowed: Arc<[usize]>,
    /// How many workers can run at once.
    pub(super) parallelism: usize,
}

impl UsableCores {
    /// The cores of the main thread, if the caller has been pinned to fewer. The default scheduler serves the whole
    /// process, so it must not inherit the cores of whichever thread happens to use it first.
    pub(super) fn of_main_thread_if_more() -> Option<UsableCores> {
        let (cores, own) = (main_thread_cores().ok()?, allowed_cores().ok()?);
        if cores.len() <= own.len() {
            return None;
        }
        // Only a thread that has those cores can count them. The caller borrows them for that, because inside a
        // library's constructor it could not wait for another thread.
        confine_to(&cores).ok()?;
        let parallelism = own_parallelism();
        confine_to(&own).ok()?;
        Some(UsableCores { allowed: cores.as_slice().into(), usable: Affinity::any_of(cores), parallelism })
    }

    /// Confines the calling thread as the worker with this index or, with none, to the cores that any may use.
    pub(super) fn confine_worker(&self, index: Option<usize>) -> io::Result<()> {
        let Affinity { cores, one_each } = &self.usable;
        let Some(index) = index else { return confine_to(cores) };
        confine_to(if *one_each { std::slice::from_ref(&cores[index % cores.len()]) } else { cores })
            .map_err(|error| io::Error::new(error.kind(), format!("cannot set worker {index}'s affinity: {error}")))
    }
}

/// How many cores the workers share. Unlike their default number, this ignores a quota, which is slow to read.
pub(super) fn count_allowed_cores(cores: Option<&UsableCores>) -> usize {
    cores.map_or_else(|| allowed_cores().map_or_else(|_| own_parallelism(), |it| it.len()), |cores| cores.parallelism)
}
