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

    /// It is inside `on_cancel`, whose hook may have cut any work short.
    pub has_cancel_hook: bool,
    /// A handler is there to suspend it.
    pub is_handled: bool,
    /// It is inside `isolate`, or descends from code that is.
    pub is_isolated: bool,
    /// That `isolate` holds a lock of the operating system.
    pub holds_std_lock: bool,
    /// What the task variable is bound to.
    pub level: Option<u32>,
}
