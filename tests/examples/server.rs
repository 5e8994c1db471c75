//! Each test starts a server of its own, on a loopback port that the system picks.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::process::{Child, ChildStderr};
use std::thread;
use std::time::{Duration, Instant};

use super::*;

/// A timeout that no test reaches.
const NEVER: Duration = Duration::from_secs(3600);
const BRIEF: Duration = Duration::from_millis(300);
const ENDLESS: u64 = u64::MAX;

struct Server {
    child: Child,
    stderr: BufReader<ChildStderr>,
    address: SocketAddr,
    _dir: Sandbox,
}

impl Server {
    fn start(test: &str, timeout: Duration) -> Server {
        Server::start_with(test, timeout, |_| {})
    }

    fn start_with(test: &str, timeout: Duration, configure: impl FnOnce(&mut Command)) -> Server {
        let dir = Sandbox::new(test);
        let mut command = dir.command("server", &["--timeout", &timeout.as_millis().to_string(), "127.0.0.1:0"]);
        configure(&mut command);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let first = common::watchdog(|| next_line(&mut BufReader::new(child.stdout.take().unwrap())));
        let address = first.strip_prefix("listening on ").expect("the server starts").trim_end().parse().unwrap();
        Server { stderr: BufReader::new(child.stderr.take().unwrap()), child, address, _dir: dir }
    }

    fn connect(&self) -> Client {
        let stream = TcpStream::connect(self.address).unwrap();
        stream.set_read_timeout(Some(common::PATIENCE)).unwrap();
        stream.set_write_timeout(Some(common::PATIENCE)).unwrap();
        Client(BufReader::new(stream))
    }

    /// A client whose reply has begun, and will never end.
    fn endless_reply(&self) -> Client {
        loop {
            let mut client = self.connect();
            if client.is_answered(&repeat_long_line(ENDLESS)) {
                return client;
            }
        }
    }

    #[track_caller]
    fn assert_logs(&mut self, message: &str) {
        let line = common::watchdog(|| next_line(&mut self.stderr));
        assert!(line.contains(message), "{line}");
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

struct Client(BufReader<TcpStream>);

impl Client {
    fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.get_ref().write_all(bytes.as_ref()).unwrap();
    }

    /// Empty once the server has closed the connection.
    fn line(&mut self) -> String {
        next_line(&mut self.0)
    }

    fn ask(&mut self, request: impl AsRef<[u8]>) -> String {
        self.send(request);
        self.line()
    }

    /// Whether `request` got any reply. On a busy machine a brief timeout may pass before it has been sent.
    fn is_answered(&mut self, request: &str) -> bool {
        self.0.get_ref().write_all(request.as_bytes()).is_ok() && self.0.read_line(&mut String::new()).unwrap_or(0) > 0
    }
}

fn next_line(reader: &mut impl BufRead) -> String {
    let mut line = String::new();
    reader.read_line(&mut line).unwrap();
    line
}

fn long_line() -> String {
    "x".repeat(4000) + "\n"
}

fn repeat_long_line(count: u64) -> String {
    format!("repeat {count} {}", long_line())
}

#[test]
fn answers_requests_in_order_however_they_are_split() {
    let server = Server::start("server-order", NEVER);
    let mut client = server.connect();
    assert_eq!(client.ask("echo één twee\r\nrepeat 0 none\nrep"), "één twee\n");
    client.send("eat 2 again\necho\necho unterminated");
    client.0.get_ref().shutdown(Shutdown::Write).unwrap();
    let mut rest = String::new();
    client.0.read_to_string(&mut rest).unwrap();
    assert_eq!(rest, "again\nagain\n\nunterminated\n");
}

#[test]
fn a_bad_request_gets_an_error_and_the_connection_goes_on() {
    let server = Server::start("server-errors", NEVER);
    let mut client = server.connect();
    let echo_of_length = |length: usize| format!("echo {}\n", "x".repeat(length - "echo \n".len()));
    assert!(client.ask("\n").starts_with("error: expected `echo TEXT`"));
    assert_eq!(client.ask("repeat -1 a\n"), "error: the count is not a number\n");
    assert_eq!(client.ask(b"echo caf\xe9\n"), "error: the line is not UTF-8\n");
    for length in [4097, 4098, 1 << 20] {
        assert_eq!(client.ask(echo_of_length(length)), "error: the line is too long\n");
    }
    assert_eq!(client.ask(echo_of_length(4096)), echo_of_length(4096)["echo ".len()..]);
}

#[test]
fn names_a_bad_argument_and_an_address_in_use() {
    let dir = Sandbox::new("server-usage");
    let twice = ["127.0.0.1:0", "127.0.0.1:0"];
    for arguments in [&["7878"][..], &["--timeout"], &["--timeout", "0"], &["--timeout", "soon"], &["--help"], &twice] {
        dir.run("server", arguments).assert_fails(2, "usage: server");
    }
    let first = Server::start("server-in-use", NEVER);
    let address = first.address.to_string();
    dir.run("server", &[&address]).assert_fails(1, &format!("server: cannot listen on {address}: "));
}

#[test]
fn the_timeout_counts_from_the_last_request() {
    let server = Server::start("server-idle", BRIEF);
    let connected = Instant::now();
    let (mut silent, mut active) = (server.connect(), server.connect());
    // The time that passes is what is under test.
    thread::sleep(BRIEF / 2);
    let asked = Instant::now();
    let is_answered = active.is_answered("echo a\n");
    assert_eq!(silent.line(), "");
    assert!(connected.elapsed() >= BRIEF);
    if is_answered {
        assert_eq!(active.line(), "");
        assert!(asked.elapsed() >= BRIEF);
    }
}

#[test]
fn a_request_that_never_ends_times_out() {
    let server = Server::start("server-trickle", BRIEF);
    let connected = Instant::now();
    let client = server.connect();
    common::watchdog(|| {
        while client.0.get_ref().write_all(b"x").is_ok() {
            // The sleep only paces the loop.
            thread::sleep(BRIEF / 30);
        }
    });
    assert!(connected.elapsed() >= BRIEF);
}

#[test]
fn a_client_that_stops_reading_is_dropped() {
    let mut server = Server::start("server-unread", BRIEF);
    let mut client = common::watchdog(|| server.endless_reply());
    server.assert_logs("the reply was not taken in time");
    let end = common::watchdog(|| io::copy(&mut client.0, &mut io::sink()));
    assert!(end.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::ConnectionReset), "{end:?}");
}

#[test]
fn neither_a_stuck_client_nor_a_fast_one_keeps_the_only_worker() {
    let server = Server::start_with("server-fair", NEVER, |command| _ = command.env("MARLINE_WORKERS", "1"));
    let (mut stuck, mut fast) = (server.connect(), server.connect());
    assert_eq!(stuck.ask(repeat_long_line(ENDLESS)), long_line());
    assert_eq!(fast.ask(format!("repeat {ENDLESS} x\n")), "x\n");
    let reader = thread::spawn(move || _ = io::copy(&mut fast.0, &mut io::sink()));
    assert_eq!(server.connect().ask("echo through\n"), "through\n");
    drop(server);
    reader.join().unwrap();
}

/// These send signals or set the limit on open files.
#[cfg(unix)]
mod unix {
    use std::os::unix::process::CommandExt;

    use nix::sys::resource::{Resource, getrlimit, setrlimit};
    use nix::sys::signal::{Signal, kill};
    use nix::unistd::Pid;

    use super::*;

    impl Server {
        fn signal(&self, signal: Signal) {
            kill(Pid::from_raw(self.child.id().cast_signed()), signal).unwrap();
        }

        fn exit_code(&mut self) -> Option<i32> {
            common::watchdog(|| self.child.wait().unwrap().code())
        }
    }

    #[test]
    fn serves_two_thousand_clients_at_once_and_closes_them_all_at_a_stop() {
        // The server inherits the limit, which is often 1,024 to begin with.
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        setrlimit(Resource::RLIMIT_NOFILE, soft.max(4096), hard).expect("4,096 open files are allowed");
        let mut server = Server::start("server-many", NEVER);
        let ask_all = |clients: &mut [Client]| {
            clients.iter_mut().enumerate().for_each(|(index, client)| client.send(format!("echo {index}\n")));
            clients.iter_mut().enumerate().for_each(|(index, client)| assert_eq!(client.line(), format!("{index}\n")));
        };
        let mut clients = Vec::new();
        // A batch fits in the listener's backlog. A client that overflowed it would try again only after a second.
        while clients.len() < 2000 {
            let mut batch: Vec<_> = (0..100).map(|_| server.connect()).collect();
            ask_all(&mut batch);
            clients.append(&mut batch);
        }
        ask_all(&mut clients);
        server.signal(Signal::SIGTERM);
        assert_eq!(server.exit_code(), Some(0));
        assert!(clients.iter_mut().all(|client| client.line().is_empty()));
    }

    #[test]
    fn a_stop_refuses_new_clients_closes_idle_ones_and_finishes_only_the_reply_in_progress() {
        // The reply is far larger than the sockets' buffers, so it stays in progress until it is read.
        const LINES: u64 = 8000;
        for signal in [Signal::SIGINT, Signal::SIGTERM] {
            let mut server = Server::start("server-stop", NEVER);
            let (mut idle, mut busy) = (server.connect(), server.connect());
            assert_eq!(idle.ask("echo a\necho unfini"), "a\n");
            assert_eq!(busy.ask(repeat_long_line(LINES) + "echo buffered\n"), long_line());
            busy.send("echo unread\n");

            server.signal(signal);
            server.assert_logs("stopping");
            assert_eq!(TcpStream::connect(server.address).unwrap_err().kind(), ErrorKind::ConnectionRefused);
            assert_eq!(idle.line(), "");
            assert!(server.child.try_wait().unwrap().is_none());

            let rest = io::copy(&mut busy.0, &mut io::sink()).unwrap();
            assert_eq!(rest, (LINES - 1) * long_line().len() as u64);
            assert_eq!(server.exit_code(), Some(0));
        }
    }

    #[test]
    fn a_stop_waits_no_longer_than_the_timeout_for_a_client_that_stops_reading() {
        let mut server = Server::start("server-stop-unread", BRIEF);
        let _client = common::watchdog(|| server.endless_reply());
        server.signal(Signal::SIGTERM);
        assert_eq!(server.exit_code(), Some(0));
    }

    /// The test reads what the kernel says, since nothing shows that an ignored signal has arrived.
    #[cfg(target_os = "linux")]
    #[test]
    fn a_hangup_stops_it_unless_that_signal_was_ignored_as_under_nohup() {
        use nix::sys::signal::{SigHandler, signal};
        let start = |handler| {
            // SAFETY: neither handler is a function, and `signal` neither allocates nor takes a lock.
            let set_handler = move || Ok(unsafe { signal(Signal::SIGHUP, handler) }.map(drop)?);
            // SAFETY: as above.
            Server::start_with("server-hangup", NEVER, |command| _ = unsafe { command.pre_exec(set_handler) })
        };
        let mut server = start(SigHandler::SigDfl);
        server.signal(Signal::SIGHUP);
        assert_eq!(server.exit_code(), Some(0));

        let server = start(SigHandler::SigIgn);
        let status = fs::read_to_string(format!("/proc/{}/status", server.child.id())).unwrap();
        let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:")).unwrap();
        assert_eq!(u64::from_str_radix(ignored.trim(), 16).unwrap() >> (Signal::SIGHUP as u32 - 1) & 1, 1);
        server.signal(Signal::SIGHUP);
        assert_eq!(server.connect().ask("echo a\n"), "a\n");
    }

    #[test]
    fn a_second_signal_does_not_wait_for_replies() {
        let mut server = Server::start("server-second-signal", NEVER);
        let _client = common::watchdog(|| server.endless_reply());
        server.signal(Signal::SIGINT);
        server.assert_logs("stopping");
        server.signal(Signal::SIGINT);
        assert_eq!(server.exit_code(), Some(130));
    }

    #[test]
    fn clients_queue_while_file_descriptors_run_out() {
        const FILES: usize = 32;
        let limit = || Ok(setrlimit(Resource::RLIMIT_NOFILE, FILES as _, FILES as _)?);
        // SAFETY: `setrlimit` is one system call, which neither allocates nor takes a lock.
        let mut server = Server::start_with("server-files", NEVER, |command| _ = unsafe { command.pre_exec(limit) });
        let clients: Vec<_> = (0..FILES + 8).map(|_| server.connect()).collect();
        server.assert_logs("cannot accept for now: Too many open files");
        #[cfg(target_os = "linux")]
        assert_stays_idle(&server);
        // Each client that leaves makes room for one in the queue.
        for mut client in clients {
            assert_eq!(client.ask("echo served\n"), "served\n");
        }
    }

    #[cfg(target_os = "linux")]
    fn assert_stays_idle(server: &Server) {
        // How often the threads have gone to sleep, if all are asleep now. One that spins is not, even with no core.
        let sleeps = || -> Option<u64> {
            let sleeps_of = |thread: io::Result<fs::DirEntry>| {
                let status = fs::read_to_string(thread.ok()?.path().join("status")).ok()?;
                let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
                field("State:").filter(|state| state.starts_with('S'))?;
                field("voluntary_ctxt_switches:")?.parse::<u64>().ok()
            };
            fs::read_dir(format!("/proc/{}/task", server.child.id())).unwrap().map(sleeps_of).sum()
        };
        let cpu_ticks = || -> u64 {
            let stat = fs::read_to_string(format!("/proc/{}/stat", server.child.id())).unwrap();
            // The times in user and kernel mode are the 12th and 13th fields after the name.
            let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
            fields.skip(11).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
        };
        // An emulator translates the code of the first tries, so the measure begins after a few pauses between them.
        let (start, mut pauses) = (Instant::now(), Vec::new());
        while pauses.len() < 5 {
            assert!(start.elapsed() < 100 * BRIEF, "the server spins, or has stopped trying");
            pauses.extend(sleeps());
            pauses.dedup();
            thread::sleep(BRIEF / 10);
        }
        let before = cpu_ticks();
        // This only gives a busy loop the time to show.
        thread::sleep(3 * BRIEF);
        let ticks = cpu_ticks() - before;
        assert!(ticks <= 3, "the server has computed for {ticks} ticks");
    }
}
