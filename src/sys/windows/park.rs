//! Parking a thread, with a timeout that is finer than the system's tick.
//!
//! std's timed park ends at a tick, which comes every 15.6 ms unless the process changes that for the whole system. A
//! high-resolution timer does not wait for the tick, but can be waited for only beside other handles. So each thread
//! has such a timer, and an event that unparks it.

use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle};
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;
use std::{ptr, thread};

use windows_sys::Win32::System::Threading::{
    CREATE_WAITABLE_TIMER_HIGH_RESOLUTION, CreateEventW, CreateWaitableTimerExW, INFINITE, SetEvent, SetWaitableTimer,
    TIMER_ALL_ACCESS, WaitForMultipleObjects,
};

const RUNNING: u8 = 0;
const PARKED: u8 = 1;
const NOTIFIED: u8 = 2;

pub(crate) struct Parker {
    /// It spares both sides a system call when the unpark comes first.
    state: AtomicU8,
    event: OwnedHandle,
    timer: OwnedHandle,
}

impl Parker {
    fn new() -> Option<Parker> {
        let flags = CREATE_WAITABLE_TIMER_HIGH_RESOLUTION;
        // SAFETY: the attributes and names may be null. Each call gives a new handle, or null.
        let [event, timer] = unsafe {
            let event = CreateEventW(ptr::null(), 0, 0, ptr::null());
            let timer = CreateWaitableTimerExW(ptr::null(), ptr::null(), flags, TIMER_ALL_ACCESS);
            [event, timer].map(|handle| OwnedHandle::try_from(HandleOrNull::from_raw_handle(handle)).ok())
        };
        Some(Parker { state: AtomicU8::new(RUNNING), event: event?, timer: timer? })
    }

    /// An event or a timer that is left over from an earlier call ends this one early, as any park may end.
    fn park(&self, timeout: Option<Duration>) {
        if self.state.swap(PARKED, Acquire) != NOTIFIED {
            // The unit is 100 ns, and a negative time is relative to now.
            let due = timeout.map(|timeout| -i64::try_from(timeout.as_nanos().div_ceil(100)).unwrap_or(i64::MAX));
            let handles @ [_, timer] = [self.event.as_raw_handle(), self.timer.as_raw_handle()];
            // SAFETY: both handles are open, the pointers are to locals, and the count is no more than two.
            unsafe {
                if due.is_none_or(|due| SetWaitableTimer(timer, &due, 0, None, ptr::null(), 0) != 0) {
                    WaitForMultipleObjects(1 + u32::from(due.is_some()), handles.as_ptr(), 0, INFINITE);
                }
            }
        }
        self.state.swap(RUNNING, Acquire);
    }
}

/// The way to unpark one thread.
#[derive(Clone)]
pub(crate) enum Thread {
    Precise(Arc<Parker>),
    /// The thread has no timer: its thread-locals are being destroyed, or Windows is older than version 1803.
    Coarse(thread::Thread),
}

impl Thread {
    pub(crate) fn unpark(&self) {
        match self {
            Thread::Precise(parker) if parker.state.swap(NOTIFIED, Release) != PARKED => {}
            // SAFETY: the handle is open.
            Thread::Precise(parker) => _ = unsafe { SetEvent(parker.event.as_raw_handle()) },
            Thread::Coarse(thread) => thread.unpark(),
        }
    }
}

pub(crate) fn current() -> Thread {
    thread_local!(static PARKER: Option<Arc<Parker>> = Parker::new().map(Arc::new));
    PARKER.try_with(Option::clone).ok().flatten().map_or_else(|| Thread::Coarse(thread::current()), Thread::Precise)
}

pub(crate) fn park() {
    match current() {
        Thread::Precise(parker) => parker.park(None),
        Thread::Coarse(_) => thread::park(),
    }
}

pub(crate) fn park_timeout(timeout: Duration) {
    match current() {
        Thread::Precise(parker) => parker.park(Some(timeout)),
        Thread::Coarse(_) => thread::park_timeout(timeout),
    }
}
