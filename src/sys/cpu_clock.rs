//! How much processor time a thread has used, which tells one that is blocked from one that is computing.

use std::time::Duration;

/// The clock of one thread, which any other may read. That gives `None` if the system refuses, as it may once the
/// thread has ended.
#[derive(Clone, Copy)]
pub(crate) struct CpuClock(u32);

#[cfg(all(unix, not(target_vendor = "apple")))]
impl CpuClock {
    pub(crate) fn of_this_thread() -> Option<CpuClock> {
        let mut clock = 0;
        // SAFETY: the calling thread is alive, and the call writes only the clock.
        let status = unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) };
        (status == 0).then_some(CpuClock(clock.cast_unsigned()))
    }

    pub(crate) fn read(self) -> Option<Duration> {
        // SAFETY: all zeros is a valid time, and the call writes only that.
        unsafe {
            let mut time: libc::timespec = std::mem::zeroed();
            let status = libc::clock_gettime(self.0.cast_signed(), &mut time);
            (status == 0).then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
        }
    }
}

#[cfg(target_vendor = "apple")]
impl CpuClock {
    pub(crate) fn of_this_thread() -> Option<CpuClock> {
        // SAFETY: the calling thread is alive.
        Some(CpuClock(unsafe { libc::pthread_mach_thread_np(libc::pthread_self()) }))
    }

    pub(crate) fn read(self) -> Option<Duration> {
        let duration = |time: libc::time_value_t| Duration::new(time.seconds as u64, time.microseconds as u32 * 1000);
        let mut count = libc::THREAD_BASIC_INFO_COUNT;
        // SAFETY: all zeros is a valid record, and the call writes no more of it than `count` says.
        unsafe {
            let mut info: libc::thread_basic_info = std::mem::zeroed();
            let status = libc::thread_info(self.0, libc::THREAD_BASIC_INFO as u32, (&raw mut info).cast(), &mut count);
            (status == libc::KERN_SUCCESS).then(|| duration(info.user_time) + duration(info.system_time))
        }
    }
}

#[cfg(windows)]
impl CpuClock {
    pub(crate) fn of_this_thread() -> Option<CpuClock> {
        // SAFETY: the call has no preconditions.
        Some(CpuClock(unsafe { windows_sys::Win32::System::Threading::GetCurrentThreadId() }))
    }

    pub(crate) fn read(self) -> Option<Duration> {
        use windows_sys::Win32::Foundation::{CloseHandle, FILETIME};
        use windows_sys::Win32::System::Threading::{GetThreadTimes, OpenThread, THREAD_QUERY_LIMITED_INFORMATION};

        let ticks = |time: FILETIME| u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime);
        let [mut created, mut ended, mut kernel, mut user] = [FILETIME::default(); 4];
        // SAFETY: the handle is ours until it is closed, and the call writes only the four times.
        unsafe {
            let thread = Some(OpenThread(THREAD_QUERY_LIMITED_INFORMATION, 0, self.0)).filter(|it| !it.is_null())?;
            let succeeded = GetThreadTimes(thread, &mut created, &mut ended, &mut kernel, &mut user) != 0;
            CloseHandle(thread);
            succeeded.then(|| Duration::from_nanos(100 * (ticks(kernel) + ticks(user))))
        }
    }
}
