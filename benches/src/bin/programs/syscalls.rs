//! Counts the process's `membarrier` and `futex` calls, with no need for a tracer or for privileges.
//!
//! libc has no wrapper for either, so Rust code makes both through `syscall`. The linker prefers this program's
//! function of that name to libc's. The futex calls inside libc itself, such as those of `malloc`, are not seen.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

/// While this is false nothing shared is written, so the timed workloads are not disturbed.
static IS_COUNTING: AtomicBool = AtomicBool::new(false);
static MEMBARRIERS: AtomicU64 = AtomicU64::new(0);
static FUTEXES: AtomicU64 = AtomicU64::new(0);

pub struct Calls {
    pub membarrier: u64,
    pub futex: u64,
}

/// Counts the calls that all threads make during `f`.
pub fn count<T>(f: impl FnOnce() -> T) -> (T, Calls) {
    let before = [&MEMBARRIERS, &FUTEXES].map(|counter| counter.load(Relaxed));
    IS_COUNTING.store(true, Relaxed);
    let result = f();
    IS_COUNTING.store(false, Relaxed);
    (result, Calls { membarrier: MEMBARRIERS.load(Relaxed) - before[0], futex: FUTEXES.load(Relaxed) - before[1] })
}

/// Whether the kernel offers the kind of `membarrier` that marline uses. Some sandboxes do not.
pub fn has_membarrier() -> bool {
    // SAFETY: the query takes no pointers and changes nothing.
    let commands = unsafe { libc::syscall(libc::SYS_membarrier, libc::MEMBARRIER_CMD_QUERY, 0, 0) };
    commands > 0 && commands & libc::c_long::from(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED) != 0
}

/// Makes one call of each kind to see that it is counted, since a count of zero would otherwise pass for good news.
pub fn are_counted() -> bool {
    let ((), calls) = count(|| {
        has_membarrier();
        // The first of these may only use up a token that an earlier `unpark` left.
        thread::park_timeout(Duration::from_micros(100));
        thread::park_timeout(Duration::from_micros(100));
    });
    calls.membarrier > 0 && calls.futex > 0
}

/// On these architectures, variadic integers are passed as fixed ones are. So a function with the most arguments that a
/// system call can have stands in for a variadic one, and the kernel ignores those that the caller did not pass.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod stand_in {
    use std::arch::asm;

    use libc::{c_int, c_long};

    use super::{FUTEXES, IS_COUNTING, MEMBARRIERS, Relaxed};

    /// The kernel returns an error as its negated number, which is never below this.
    const LOWEST_ERROR: c_long = -4095;

    /// # Safety
    ///
    /// The arguments must be valid for the system call, as they must be for libc's function.
    #[unsafe(no_mangle)]
    #[inline(never)]
    unsafe extern "C" fn syscall(number: c_long, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> c_long {
        if IS_COUNTING.load(Relaxed) {
            match number {
                libc::SYS_membarrier => _ = MEMBARRIERS.fetch_add(1, Relaxed),
                libc::SYS_futex => _ = FUTEXES.fetch_add(1, Relaxed),
                _ => {}
            }
        }
        let result: c_long;
        // SAFETY: these are the kernel's registers for a system call, and the caller answers for the arguments.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            asm!(
                "syscall",
                inout("rax") number => result,
                in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
                lateout("rcx") _, lateout("r11") _,
                options(nostack),
            );
        }
        // SAFETY: these are the kernel's registers for a system call, and the caller answers for the arguments.
        #[cfg(target_arch = "aarch64")]
        unsafe {
            asm!(
                "svc 0",
                in("x8") number,
                inout("x0") a => result, in("x1") b, in("x2") c, in("x3") d, in("x4") e, in("x5") f,
                options(nostack),
            );
        }
        if !(LOWEST_ERROR..0).contains(&result) {
            return result;
        }
        // SAFETY: the pointer is to the calling thread's own `errno`.
        unsafe { *libc::__errno_location() = -result as c_int };
        -1
    }
}
