//! A profiler may unwind from a signal handler at any instruction, also in the middle of a switch.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::time::{Duration, Instant};
use std::{mem, ptr};

use marline::fiber;

use crate::common::in_child_with;
use crate::support::*;

unsafe extern "C" {
    fn _Unwind_Backtrace(each: extern "C" fn(*mut c_void, &mut Trace) -> c_int, trace: &mut Trace) -> c_int;
    fn _Unwind_GetIPInfo(frame: *mut c_void, was_interrupted: &mut c_int) -> usize;
}

/// The outermost frame that the unwinder found.
#[derive(Default)]
#[repr(C)]
struct Trace {
    address: usize,
    was_interrupted: bool,
}

fn unwind() -> Trace {
    extern "C" fn note(frame: *mut c_void, trace: &mut Trace) -> c_int {
        let mut was_interrupted = 0;
        // SAFETY: the unwinder passes a valid frame.
        if let address @ 1.. = unsafe { _Unwind_GetIPInfo(frame, &mut was_interrupted) } {
            *trace = Trace { address, was_interrupted: was_interrupted != 0 };
        }
        0
    }
    let mut trace = Trace::default();
    // SAFETY: `note` takes the argument that is given here.
    unsafe { _Unwind_Backtrace(note, &mut trace) };
    trace
}

const FEWEST_SAMPLES: usize = 10;

/// Where a whole trace ends, on the thread's stack and on a fiber's.
static ENDS: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
static TIMER: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
static SAMPLES: AtomicUsize = AtomicUsize::new(0);
static STRAYS: AtomicUsize = AtomicUsize::new(0);

/// A trace must be whole, or else end with the frame that was interrupted.
extern "C" fn sample(_: c_int) {
    let trace = unwind();
    if !trace.was_interrupted && ENDS.iter().all(|end| end.load(Relaxed) != trace.address) {
        STRAYS.fetch_add(1, Relaxed);
    }
    SAMPLES.fetch_add(1, Relaxed);
}

/// The handler does not ask for the next sample itself, since on a slow machine nothing else would then run.
fn ask_for_a_sample() {
    // SAFETY: all zeros is a valid `itimerspec`, and the timer exists.
    unsafe {
        let mut once: libc::itimerspec = mem::zeroed();
        once.it_value.tv_nsec = 200_000;
        assert_eq!(libc::timer_settime(TIMER.load(Relaxed), 0, &once, ptr::null_mut()), 0);
    }
}

fn create_timer_for_this_thread() {
    // SAFETY: all zeros is a valid `sigevent`, the handler has the right signature, and the pointers are valid.
    unsafe {
        libc::signal(libc::SIGPROF, sample as *const () as usize);
        let mut event: libc::sigevent = mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, libc::SIGPROF);
        event.sigev_notify_thread_id = libc::gettid();
        assert_eq!(libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, TIMER.as_ptr()), 0);
    }
}

fn learn_where_traces_end() {
    ENDS[0].store(unwind().address, Relaxed);
    fiber::scope(|s| s.spawn(|| ENDS[1].store(unwind().address, Relaxed)).switch_to());
}

#[track_caller]
fn assert_no_strays() {
    assert!(SAMPLES.load(Relaxed) >= FEWEST_SAMPLES);
    assert_eq!(STRAYS.load(Relaxed), 0, "of {} traces, these went astray", SAMPLES.load(Relaxed));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn every_instruction_of_a_fibers_life_unwinds_cleanly() {
    /// Turns on or off the flag that raises `SIGTRAP` after each instruction. Traces end here, for want of a table.
    #[unsafe(naked)]
    extern "C" fn toggle_trap_flag() {
        std::arch::naked_asm!("pushfq", "xor qword ptr [rsp], 0x100", "popfq", "ret")
    }
    let exit = in_child_with(&[], || {
        learn_where_traces_end();
        // SAFETY: the handler has the right signature.
        unsafe { libc::signal(libc::SIGTRAP, sample as *const () as usize) };
        let rounds = Counter::new();
        toggle_trap_flag();
        switch_back_and_forth(|| rounds.bump() < 2);
        toggle_trap_flag();
        assert_no_strays();
    });
    exit.assert_finished();
}

#[test]
fn every_sample_of_a_thread_that_switches_unwinds_cleanly() {
    // Without this, qemu delivers a signal only at a jump. The variable has a new name from version 8.1.
    let exit = in_child_with(&[("QEMU_SINGLESTEP", "1"), ("QEMU_ONE_INSN_PER_TB", "1")], || {
        learn_where_traces_end();
        create_timer_for_this_thread();
        let (start, mut asked) = (Instant::now(), 0);
        switch_back_and_forth(|| {
            // With frame pointers, the switch that goes astray most readily is the one to a new fiber, which has none.
            if asked % 2 == 0 {
                fiber::scope(|s| (0..16).for_each(|_| s.spawn(|| ()).switch_to()));
            }
            if SAMPLES.load(Relaxed) < asked {
                return true;
            }
            asked += 1;
            ask_for_a_sample();
            // A slow machine takes fewer samples, rather than more time.
            asked <= FEWEST_SAMPLES || (asked < 5000 && start.elapsed() < Duration::from_secs(2))
        });
        assert_no_strays();
    });
    exit.assert_finished();
}
