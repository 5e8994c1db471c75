//! What only Windows can confirm: how stacks are committed, where faults go, affinity, and parking.

use std::cell::{Cell, RefCell};
use std::hint::black_box;
use std::time::Instant;
use std::{mem, ptr, thread};

use marline::fiber;
use marline::scheduler::{Affinity, Scheduler};
use marline::sync::{Condvar, Event, Mutex};
use marline::task::{Builder, Place};
use windows_sys::Win32::System::Diagnostics::Debug::{
    EXCEPTION_EXECUTE_HANDLER, EXCEPTION_POINTERS, RaiseException, SetUnhandledExceptionFilter,
};
use windows_sys::Win32::System::Memory::{MEM_COMMIT, MEMORY_BASIC_INFORMATION, VirtualQuery};
use windows_sys::Win32::System::SystemInformation::GROUP_AFFINITY;
use windows_sys::Win32::System::Threading::{GetCurrentThread, GetCurrentThreadStackLimits, GetThreadGroupAffinity};

use crate::common::{in_child, panic_message, watchdog};
use crate::support::*;

/// The running stack, as the system knows it.
fn stack_limits() -> (usize, usize) {
    let (mut bottom, mut top) = (0, 0);
    // SAFETY: the pointers are to locals.
    unsafe { GetCurrentThreadStackLimits(&mut bottom, &mut top) };
    assert!((bottom..top).contains(&(&raw const bottom).addr()), "the system has another stack in mind");
    (bottom, top)
}

fn committed_bytes((mut address, top): (usize, usize)) -> usize {
    let mut bytes = 0;
    while address < top {
        let mut region = MEMORY_BASIC_INFORMATION::default();
        // SAFETY: the call writes no more than the size given, and does not touch the address.
        assert_ne!(unsafe { VirtualQuery(address as *const _, &mut region, mem::size_of_val(&region)) }, 0);
        let len = region.RegionSize.min(top - address);
        bytes += if region.State == MEM_COMMIT { len } else { 0 };
        address += len;
    }
    bytes
}

#[test]
fn the_system_knows_the_running_stack_on_both_sides_of_a_switch() {
    let (own, theirs) = (stack_limits(), Cell::new((0, 0)));
    fiber::scope(|s| {
        let fiber = s.spawn(|| {
            theirs.set(stack_limits());
            s.root().switch_to();
            assert_eq!(stack_limits(), theirs.get());
        });
        for _ in 0..2 {
            fiber.switch_to();
            assert_eq!(stack_limits(), own);
        }
    });
    assert_ne!(theirs.get(), own);
}

#[test]
fn a_stack_is_committed_as_it_is_used() {
    fiber::scope(|s| {
        // No other test asks for this size, so the stack is new.
        s.set_stack_size(31 * MIB);
        let fiber = s.spawn(|| {
            assert!(committed_bytes(stack_limits()) <= 64 * KIB);
            below(2 * MIB, || ());
            assert!((2 * MIB..3 * MIB).contains(&committed_bytes(stack_limits())));
        });
        fiber.switch_to();
    });
}

#[test]
fn a_large_frame_grows_the_stack_and_a_panic_unwinds_it_on_new_and_reused_stacks() {
    #[inline(never)]
    fn fail_below_a_large_frame() {
        black_box(&mut [1u8; 300 * KIB]);
        throw("deep");
    }
    let stacks = RefCell::new(Vec::new());
    fiber::scope(|s| {
        s.set_stack_size(3 * MIB + 1);
        for _ in 0..3 {
            let fiber = s.spawn(|| {
                stacks.borrow_mut().push(stack_limits());
                assert_eq!(panic_message(fail_below_a_large_frame), "deep");
                assert_eq!(stack_limit_in_teb(), lowest_usable_page(), "the limit is out of date");
            });
            fiber.switch_to();
        }
    });
    let stacks = stacks.into_inner();
    assert_eq!(stacks, [stacks[0]; 3]);
}

fn stack_limit_in_teb() -> usize {
    let limit;
    // SAFETY: this reads a field of the thread's own block.
    unsafe { std::arch::asm!("mov {}, gs:[0x10]", out(reg) limit, options(nostack, readonly)) };
    limit
}

/// Walks down the pages that have the same state and protection as the top of the stack.
fn lowest_usable_page() -> usize {
    let kind = |address: usize| {
        let mut region = MEMORY_BASIC_INFORMATION::default();
        // SAFETY: the call writes no more than the size given, and does not touch the address.
        unsafe { VirtualQuery(address as *const _, &mut region, mem::size_of_val(&region)) };
        (region.State, region.Protect)
    };
    let mut page = stack_limits().1 - 4 * KIB;
    while kind(page - 4 * KIB) == kind(page) {
        page -= 4 * KIB;
    }
    page
}

/// Other stacks write to a suspended frame, as a handler does with its reply. Whether a frame switches before it has
/// made a call is up to the optimiser, so this runs the switch itself, from a stack to that stack.
#[test]
fn a_suspended_stack_is_committed_down_to_its_stack_pointer() {
    #[unsafe(naked)]
    unsafe extern "C" fn load_registers() -> ! {
        std::arch::naked_asm!(
            include_str!("../../asm/x86_64_windows.s"),
            entry = const 0,
            load = const 1,
            for_good = const 0,
            this = sym load_registers,
            last_handler = const 0,
            load_registers = const 0,
        )
    }
    let mut registers = [0usize; 10];
    // SAFETY: the stack pointer moves to just below what is committed, as a small frame may take it, and is put back.
    let switch = || unsafe {
        std::arch::asm!(
            "mov r12, rsp",
            "mov rsp, qword ptr gs:[0x10]",
            "sub rsp, 64",
            include_str!("../../asm/x86_64_windows.s"),
            "mov rsp, r12",
            entry = const 0,
            load = const 0,
            for_good = const 0,
            this = const 0,
            last_handler = const 0,
            load_registers = sym load_registers,
            in("rdi") &raw mut registers,
            in("rsi") &raw const registers,
            out("r12") _,
            clobber_abi("sysv64"),
        );
    };
    fiber::scope(|s| {
        // No other test asks for this size, so the stack is new.
        s.set_stack_size(5 * MIB + 1);
        s.spawn(switch).switch_to();
    });
    let [sp, .., limit, _, _, _] = registers;
    assert!(limit <= sp, "the stack is committed to {limit:#x}, and in use to {sp:#x}");
}

#[test]
fn stacks_that_are_given_back_are_decommitted_and_grow_again() {
    in_child(|| {
        for _ in 0..2 {
            let stacks = RefCell::new(Vec::new());
            fiber::scope(|s| {
                let body = || {
                    stacks.borrow_mut().push(stack_limits());
                    below(512 * KIB, || s.root().switch_to());
                };
                (0..100).for_each(|_| s.spawn(body).switch_to());
            });
            // The process keeps 32 free stacks.
            assert!(stacks.into_inner().into_iter().filter(|&stack| committed_bytes(stack) > 0).count() <= 32);
        }
    })
    .assert_finished();
}

#[test]
fn an_unhandled_exception_on_a_fiber_reaches_the_programs_crash_reporter() {
    const CODE: u32 = 0xE000_0042;
    unsafe extern "system" fn report(exception: *const EXCEPTION_POINTERS) -> i32 {
        // SAFETY: the system passes a valid record.
        eprintln!("reported {:X}", unsafe { (*(*exception).ExceptionRecord).ExceptionCode });
        EXCEPTION_EXECUTE_HANDLER
    }
    // SAFETY: the filter has the signature that is called for, and the exception has no arguments.
    let exit = in_child(|| unsafe {
        SetUnhandledExceptionFilter(Some(report));
        fiber::scope(|s| s.spawn(|| RaiseException(CODE, 0, 0, ptr::null())).switch_to());
    });
    exit.assert_aborted_with(&["reported E0000042"]);
    assert_eq!(exit.status.code(), Some(CODE as i32));
}

fn own_cores() -> Vec<usize> {
    let mut affinity = GROUP_AFFINITY::default();
    // SAFETY: the pointer is to a local.
    assert_ne!(unsafe { GetThreadGroupAffinity(GetCurrentThread(), &mut affinity) }, 0);
    (0..64).filter(|bit| affinity.Mask >> bit & 1 != 0).map(|bit| 64 * usize::from(affinity.Group) + bit).collect()
}

#[test]
fn affinity_shows_in_each_workers_mask() {
    watchdog(|| {
        let cores = own_cores();
        let scheduler = Scheduler::builder().workers(3).affinity(Affinity::one_each(cores.clone())).build().unwrap();
        for index in 0..3 {
            let seen = Builder::new().place(Place::Worker(index)).spawn_on(&scheduler, own_cores).join().unwrap();
            assert_eq!(seen, [cores[index % cores.len()]]);
        }
        let error = Scheduler::builder().affinity(Affinity::any_of([100_000])).build().unwrap_err();
        assert!(error.to_string().contains("no usable core"), "{error}");
    });
}

#[test]
fn the_default_number_of_workers_follows_the_affinity_mask_of_the_process() {
    use windows_sys::Win32::System::Threading::{GetCurrentProcess, SetProcessAffinityMask};
    in_child(|| {
        // SAFETY: the handle of the current process is always valid.
        assert_ne!(unsafe { SetProcessAffinityMask(GetCurrentProcess(), 1 << (own_cores()[0] % 64)) }, 0);
        assert_eq!(Scheduler::new().unwrap().workers(), 1);
    })
    .assert_finished();
}

/// Each thread keeps its timer in a thread-local, which may be destroyed before another's destructor waits.
#[test]
fn a_thread_times_out_and_is_woken_both_before_and_after_it_has_lost_its_timer() {
    static ASKED: Mutex<usize> = Mutex::new(0);
    static ANSWER: Condvar = Condvar::new();
    fn wait_in_both_ways() {
        let start = Instant::now();
        assert!(!Event::auto().wait_timeout(BRIEF) && start.elapsed() >= BRIEF);
        let mut asked = ASKED.lock();
        *asked += 1;
        ANSWER.wait(&mut asked);
    }
    thread_local!(static LAST_TO_GO: OnDrop<fn()> = OnDrop::new(wait_in_both_ways));
    // No other thread can start or end while that destructor waits, so it has a process to itself.
    let exit = in_child(|| {
        let waiter = thread::spawn(|| {
            LAST_TO_GO.with(|_| ());
            wait_in_both_ways();
        });
        for asked in 1..=2 {
            // The waiter lets go of the lock only once it is in the queue, so nothing but a wake can end its wait.
            hold_thread_until(|| *ASKED.lock() == asked);
            // This only gives a fault in parking the time to show.
            thread::sleep(BRIEF);
            ANSWER.notify_one();
        }
        waiter.join().unwrap();
    });
    exit.assert_finished();
}
