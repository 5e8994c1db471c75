//! A sandbox that holds up `membarrier`, or that closes after the scheduler has started and refuses it from then on.

use std::mem::offset_of;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::{fs, io, mem};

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

/// Holds up the calls of `membarrier` with one command, on the thread that made this and on those that it starts.
struct Interceptor(OwnedFd);

#[cfg_attr(sanitizer, allow(dead_code, reason = "the tests that answer the calls are left out"))]
impl Interceptor {
    fn new(command: libc::c_int) -> Interceptor {
        let mut filter = [
            instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
            instruction(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 3, libc::SYS_membarrier as u32),
            instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, offset_of!(libc::seccomp_data, args) as u32),
            instruction(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, command as u32),
            instruction(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_USER_NOTIF),
            instruction(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ALLOW),
        ];
        let listener = install(&mut filter, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
        assert!(listener >= 0, "{}", io::Error::last_os_error());
        // SAFETY: the descriptor is new.
        Interceptor(unsafe { OwnedFd::from_raw_fd(listener as RawFd) })
    }

    /// Waits for the next call, and gives its id.
    fn next_call(&self) -> u64 {
        // SAFETY: all zeros is a valid `seccomp_notif`, which is what this request writes.
        unsafe {
            let mut call: libc::seccomp_notif = mem::zeroed();
            while libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) != 0 {
                assert_eq!(io::Error::last_os_error().kind(), io::ErrorKind::Interrupted);
            }
            call.id
        }
    }

    fn let_through(&self, id: u64) {
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        let mut answer = libc::seccomp_notif_resp { id, val: 0, error: 0, flags };
        // SAFETY: this request reads a `seccomp_notif_resp`.
        assert_eq!(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &mut answer) }, 0);
    }
}

/// Builds a scheduler and waits until it relies on `membarrier`, as it does once the thread that registers has ended.
fn registered_scheduler(workers: usize) -> Scheduler {
    const REGISTRAR: &str = "marline-fence";
    // A thread names itself only as it starts to run. Until then it has the name of the thread that has started it.
    let rename = |name| fs::write("/proc/thread-self/comm", name).unwrap();
    rename(REGISTRAR);
    let scheduler = Scheduler::builder().workers(workers).build().unwrap();
    rename("test");
    let is_registrar =
        |thread: fs::DirEntry| fs::read_to_string(thread.path().join("comm")).is_ok_and(|it| it.trim() == REGISTRAR);
    hold_thread_until(|| !fs::read_dir("/proc/self/task").unwrap().flatten().any(is_registrar));
    scheduler
}

/// Runs `before` and `after` around the refusal, in a child process for each usual error.
fn around_the_refusal(before: fn(&Scheduler), after: fn(&Scheduler)) {
    // qemu does not let its guest install a filter.
    if runner().is_some() {
        return;
    }
    let test = |errno| {
        let scheduler = registered_scheduler(3);
        before(&scheduler);
        refuse_membarrier(errno);
        after(&scheduler);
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
fn forks_reach_idle_workers_while_the_process_is_not_registered() {
    if runner().is_some() {
        return;
    }
    in_child(|| {
        let _registration = Interceptor::new(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
        with_scheduler(3, |scheduler| steal_second_sides(&scheduler));
    })
    .assert_finished();
}

/// A process cannot end while one of its threads is registering.
#[cfg(not(sanitizer))]
#[test]
fn a_process_with_threads_registers_only_once_it_has_lasted() {
    if runner().is_some() {
        return;
    }
    in_child(|| {
        let (registration, start) =
            (Interceptor::new(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED), std::time::Instant::now());
        marline::join(|| (), || ());
        registration.next_call();
        assert!(start.elapsed() >= 4 * BRIEF, "it registered after {:?}", start.elapsed());
    })
    .assert_finished();
}

#[cfg(not(sanitizer))]
#[test]
fn fences_are_given_up_if_all_are_slow_and_not_if_one_is() {
    static FENCES: Counter = Counter::new();
    if runner().is_some() {
        return;
    }
    let test = |slow_fences: usize| {
        let fences = Interceptor::new(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED);
        std::thread::spawn(move || {
            loop {
                let call = fences.next_call();
                if FENCES.get() < slow_fences {
                    // The sleep makes this fence a slow one.
                    std::thread::sleep(BRIEF);
                }
                FENCES.bump();
                fences.let_through(call);
            }
        });
        let scheduler = registered_scheduler(1);
        // A dump needs a fence if a worker has ended a task without its lock since the last dump.
        let fences_in = |dumps| {
            let before = FENCES.get();
            for _ in 0..dumps {
                scheduler.spawn(|| ()).join().unwrap();
                drop(scheduler.dump());
            }
            FENCES.get() - before
        };
        if slow_fences == 1 {
            assert!(fences_in(7) >= 7);
        } else {
            assert!(fences_in(40) > 1);
            assert_eq!(fences_in(40), 0);
        }
    };
    in_children(&[1, usize::MAX], test).iter().for_each(|exit| exit.assert_finished());
}
