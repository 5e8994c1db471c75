//! What a program may do where it stands, if it is to be sure to end.

#[derive(Clone, Copy, Default)]
pub struct Standing {
    pub depth: u32,
    /// The lowest rank of lock that it may take.
    pub rank: usize,
    /// How many workers its scheduler has.
    pub workers: usize,
    /// A thread has entered its scheduler, or soon will.
    pub has_main: bool,
    /// A cancellation is sure to be requested.
    pub is_doomed: bool,
    /// It is in a destructor, which a panic must not leave.
    pub is_clean_up: bool,
    /// A destructor may be waiting for it, from this task or from another.
    pub holds_up_clean_up: bool,
    /// It follows a panic that was caught, so its cancellation may wait until its neighbours have finished unwinding.
    pub has_caught: bool,
    /// A handler is there to suspend it.
    pub is_handled: bool,
    /// It is inside `isolate`, or descends from code that is.
    pub is_isolated: bool,
    /// That `isolate` holds a lock of the operating system.
    pub holds_std_lock: bool,
    /// What the task variable is bound to.
    pub level: Option<u32>,
}

impl Standing {
    /// Whether its children may wait for one another. With no workers, an isolated thread runs them one at a time.
    pub fn has_help(&self) -> bool {
        !self.is_isolated || self.workers > 0
    }

    /// Whether a cancellation is sure to end an endless wait.
    ///
    /// After a caught panic, that takes neighbours which can finish unwinding without this program.
    pub fn may_wait_for_ever(&self) -> bool {
        let may_hold_up_neighbours = self.rank > 0 || self.holds_up_clean_up || self.is_isolated;
        self.is_doomed && !(self.has_caught && may_hold_up_neighbours)
    }
}
