//! How much processor time a thread has used, which tells one that is blocked from one that is computing.

use std::time::Duration;

/// The clock of one thread, which any other may read.
#[derive(Clone, Copy)]
pub(crate) struct CpuClock(imp::Clock);

impl CpuClock {
    pub(crate) fn of_this_thread() -> Option<CpuClock> {
        imp::own().map(CpuClock)
    }

    /// `None` if the system refuses, as it may once the thread has ended.
    pub(crate) fn read(self) -> Option<Duration> {
        imp::read(self.0)
    }
}

#[cfg(all(unix, not(target_vendor = "apple")))]
mod imp {
    use std::time::Duration;

    pub(super) type Clock = libc::clockid_t;

    pub(super) fn own() -> Option<Clock> {
        let mut clock = 0;
        // SAFETY: the calling thread is alive, and the call writes only the clock.
        (unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) } == 0).then_some(clock)
    }

    pub(super) fn read(clock: Clock) -> Option<Duration> {
        // SAFETY: all zeros is a valid time, and the call writes only that.
        let (status, time) = unsafe {
            let mut time: libc::timespec = std::mem::zeroed();
            (libc::clock_gettime(clock, &mut time), time)
        };
        (status == 0).then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }
}

#[cfg(target_vendor = "apple")]
mod imp {
    use std::time::Duration;

    pub(super) type Clock = libc::mach_port_t;

    pub(super) fn own() -> Option<Clock> {
        // SAFETY: the calling thread is alive.
        Some(unsafe { libc::pthread_mach_thread_np(libc::pthread_self()) })
    }

    pub(super) fn read(thread: Clock) -> Option<Duration> {
        let mut count = libc::THREAD_BASIC_INFO_COUNT;
        // SAFETY: all zeros is a valid record, and the call writes no more of it than `count` says.
        let (status, info) = unsafe {
            let mut info: libc::thread_basic_info = std::mem::zeroed();
            (libc::thread_info(thread, libc::THREAD_BASIC_INFO as u32, (&raw mut info).cast(), &mut count), info)
        };
        let duration = |time: libc::time_value_t| Duration::new(time.seconds as u64, time.microseconds as u32 * 1000);
        (status == libc::KERN_SUCCESS).then(|| duration(info.user_time) + duration(info.system_time))
    }
}

#[cfg(windows)]
mod imp {
    use std::time::Duration;

    use windows_sys::Win32::Foundation::{CloseHandle, FILETIME};
    use windows_sys::Win32::System::Threading::{
        GetCurrentThreadId, GetThreadTimes, OpenThread, THREAD_QUERY_LIMITED_INFORMATION,
    };

    pub(super) type Clock = u32;

    pub(super) fn own() -> Option<Clock> {
        // SAFETY: the call has no preconditions.
        Some(unsafe { GetCurrentThreadId() })
    }

    pub(super) fn read(id: Clock) -> Option<Duration> {
        let [mut created, mut ended, mut kernel, mut user] = [FILETIME::default(); 4];
        // SAFETY: the handle is ours until it is closed, and the call writes only the four times.
        let succeeded = unsafe {
            let thread = Some(OpenThread(THREAD_QUERY_LIMITED_INFORMATION, 0, id)).filter(|it| !it.is_null())?;
            let succeeded = GetThreadTimes(thread, &mut created, &mut ended, &mut kernel, &mut user) != 0;
            CloseHandle(thread);
            succeeded
        };
        let ticks = |time: FILETIME| u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime);
        succeeded.then(|| Duration::from_nanos(100 * (ticks(kernel) + ticks(user))))
    }
}
