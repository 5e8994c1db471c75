//! A fault that is no overflow goes where it would have gone without this library.

use std::os::unix::process::ExitStatusExt;
use std::{mem, ptr};

use crate::common::{in_child, with_pool};
use crate::support::*;

fn fault_in_a_task() {
    // SAFETY: the page is new, and the child process is meant to fault on it.
    let fault = || unsafe {
        let page = libc::mmap(ptr::null_mut(), 1, libc::PROT_NONE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0);
        page.cast::<u8>().read_volatile()
    };
    eprintln!("about to fault");
    with_pool(1, |_| marline::spawn(fault).join().unwrap());
}

#[test]
fn another_fault_reaches_the_previous_handler() {
    extern "C" fn previous(_: libc::c_int, _: *mut libc::siginfo_t, _: *mut libc::c_void) {
        let text = "the previous handler ran\n";
        // SAFETY: both calls are allowed in a signal handler.
        unsafe {
            libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len());
            libc::_exit(42);
        }
    }
    let exit = in_child(|| {
        // SAFETY: all zeros is a valid `sigaction`, and the handler has the signature that `SA_SIGINFO` calls for.
        unsafe {
            let action = libc::sigaction {
                sa_sigaction: previous as *const () as usize,
                sa_flags: libc::SA_SIGINFO,
                ..mem::zeroed()
            };
            assert_eq!(libc::sigaction(libc::SIGSEGV, &action, ptr::null_mut()), 0);
        }
        fault_in_a_task();
    });
    assert!(exit.status.code() == Some(42) && exit.stderr.contains("the previous handler ran"), "{exit:?}");
}

#[test]
fn another_fault_with_no_previous_handler_is_a_plain_segmentation_fault() {
    let exit = in_child(|| {
        // SAFETY: restoring the default action has no preconditions.
        unsafe { libc::signal(libc::SIGSEGV, libc::SIG_DFL) };
        fault_in_a_task();
    });
    assert_eq!(exit.status.signal(), Some(libc::SIGSEGV), "{exit:?}");
    assert!(exit.stderr.contains("about to fault") && !exit.stderr.contains("overflow"), "{exit:?}");
}

/// Makes `handler` the one for `SIGSEGV`, with these flags and with `SIGUSR1` in its mask.
fn install(handler: extern "C" fn(libc::c_int), flags: libc::c_int) {
    // SAFETY: all zeros is a valid `sigaction`, and the handler has the signature of one without `SA_SIGINFO`.
    unsafe {
        let mut action = libc::sigaction { sa_sigaction: handler as usize, sa_flags: flags, ..mem::zeroed() };
        libc::sigaddset(&mut action.sa_mask, libc::SIGUSR1);
        assert_eq!(libc::sigaction(libc::SIGSEGV, &action, ptr::null_mut()), 0);
    }
}

fn exit_at_once(code: libc::c_int) -> ! {
    // SAFETY: the call is allowed in a signal handler.
    unsafe { libc::_exit(code) }
}

#[test]
fn a_one_shot_handler_runs_once_and_then_the_fault_ends_the_process() {
    extern "C" fn log_crash(_: libc::c_int) {
        static RUNS: Counter = Counter::new();
        if RUNS.bump() > 0 {
            exit_at_once(42);
        }
        let text = "the crash is logged\n";
        // SAFETY: the call is allowed in a signal handler, and only reads the text.
        unsafe { libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len()) };
    }
    let exit = in_child(|| {
        install(log_crash, libc::SA_RESETHAND);
        fault_in_a_task();
    });
    assert!(exit.status.signal() == Some(libc::SIGSEGV) && exit.stderr.contains("the crash is logged"), "{exit:?}");
}

#[test]
fn the_previous_handler_runs_with_the_signals_blocked_that_it_asked_for() {
    /// The digits of the status say whether `SIGUSR1` and `SIGSEGV` are blocked.
    extern "C" fn report_mask(_: libc::c_int) {
        // SAFETY: all zeros is a valid set, and the calls are allowed in a signal handler.
        unsafe {
            let mut blocked = mem::zeroed();
            libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut blocked);
            exit_at_once(10 * libc::sigismember(&blocked, libc::SIGUSR1) + libc::sigismember(&blocked, libc::SIGSEGV));
        }
    }
    let exits = in_children(&[0, libc::SA_NODEFER], |flags| {
        install(report_mask, flags);
        fault_in_a_task();
    });
    assert_eq!(Vec::from_iter(exits.iter().map(|exit| exit.status.code())), [Some(11), Some(10)], "{exits:?}");
}
