//! A sandbox that holds up `membarrier`, or that closes after the scheduler has started and refuses it from then on.

use std::mem::offset_of;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::{io, thread};

use marline::sync::Event;
use marline::task::Builder;
use marline::{Scheduler, join};

use crate::common::{in_child, runner, with_scheduler};
use crate::support::*;

fn instruction(code: u32, skip_if_false: u8, k: u32) -> libc::sock_filter {
    libc::sock_filter { code: code as u16, jt: 0, jf: skip_if_false, k }
}

/// Installs a seccomp filter, and gives the result of that call.
fn install(filter: &mut [libc::sock_filter], flags: libc::c_ulong) -> libc::c_long {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let (on, unused): (libc::c_ulong, libc::c_ulong) = (1, 0);
    // SAFETY: the first call takes no pointer, and the second only reads `program` and `filter`.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, on, unused, unused, unused), 0);
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
    }
}

/// Makes `membarrier` fail with `errno` on every thread of this process.
fn refuse_membarrier(errno: libc::c_int) {
    let mut filter = [
        // The number of the call is the first word of the filter's input.
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, libc::SYS_membarrier as u32),
        instruction(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | errno as u32),
        instruction(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    assert_eq!(install(&mut filter, libc::SECCOMP_FILTER_FLAG_TSYNC), 0, "{}", io::Error::last_os_error());
}

/// Makes this thread, and those that it starts, block if they register for `membarrier`. Once the result has been
/// dropped, such calls fail.
fn hold_up_registration() -> OwnedFd {
    let register = libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED as u32;
    let mut filter = [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 3, libc::SYS_membarrier as u32),
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, offset_of!(libc::seccomp_data, args) as u32),
        instruction(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, register),
        instruction(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_USER_NOTIF),
        instruction(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let listener = install(&mut filter, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    assert!(listener >= 0, "{}", io::Error::last_os_error());
    // SAFETY: the descriptor is new.
    unsafe { OwnedFd::from_raw_fd(listener as RawFd) }
}

/// Runs `before` and `after` around the refusal, in a child process for each usual error.
fn around_the_refusal(before: fn(&Scheduler), after: fn(&Scheduler)) {
    // qemu does not let its guest install a filter.
    if runner().is_some() {
        return;
    }
    let test = |errno| {
        with_scheduler(3, |scheduler| {
            before(&scheduler);
            refuse_membarrier(errno);
            after(&scheduler);
        })
    };
    in_children(&[libc::EPERM, libc::ENOSYS], test).iter().for_each(|exit| exit.assert_finished());
}

/// The first side makes no further `join`, so its worker never offers the second, and another has to take it.
fn steal_second_sides(scheduler: &Scheduler) {
    for _ in 0..20 {
        let task = scheduler.spawn(|| {
            (0..100).for_each(|_| _ = join(|| (), || ()));
            let was_stolen = Flag::default();
            join(|| hold_thread_until(|| was_stolen.is_set()), || was_stolen.set());
        });
        task.join().unwrap();
    }
}

#[test]
fn second_sides_of_joins_are_still_stolen() {
    around_the_refusal(steal_second_sides, steal_second_sides);
}

#[test]
fn a_dump_still_lists_the_tasks_from_before_and_after() {
    static GATE: Event = Event::manual();
    around_the_refusal(
        |scheduler| {
            Builder::new().name("earlier").spawn_on(scheduler, || GATE.wait());
            until_parked(scheduler, 1);
        },
        |scheduler| {
            let _open = OnDrop::new(|| GATE.signal());
            let assert_listed = |name| {
                let dump = scheduler.dump().to_string();
                assert!(dump.contains(name), "{dump}");
            };
            assert_listed("earlier");
            Builder::new().name("later").spawn_on(scheduler, || GATE.wait());
            until_parked(scheduler, 2);
            ["earlier", "later"].into_iter().for_each(assert_listed);
        },
    );
}

#[test]
fn neither_build_nor_a_join_waits_for_the_process_to_be_registered() {
    if runner().is_some() {
        return;
    }
    in_child(|| {
        let registration = hold_up_registration();
        with_scheduler(3, |scheduler| {
            let slow_join = || {
                (0..100).for_each(|_| _ = join(|| (), || ()));
                join(|| thread::sleep(BRIEF), || ());
            };
            (0..5).for_each(|_| scheduler.spawn(slow_join).join().unwrap());
            // The workers that could not take a fork meanwhile come back for it.
            thread::scope(|s| {
                s.spawn(|| steal_second_sides(&scheduler));
                thread::sleep(BRIEF * 5);
                drop(registration);
            });
        });
    })
    .assert_finished();
}
