use std::time::{Duration, SystemTime};

use super::*;

/// Dates a file, so that no test depends on how finely the system keeps time.
fn set_age(dir: &Sandbox, path: &str, hours: u64) {
    let file = fs::File::options().write(true).open(dir.0.join(path)).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_secs(3600 * hours)).unwrap();
}

/// These commands mean the same to `sh` and to `cmd`.
const RULES: &str = "\u{feff}# A comment.\r\nall: app doc\r\n\r\napp: out/lib\n\techo a> app\n\n\
                     out/lib: source\n  echo b> \"out/lib\"\ndoc:\n  echo c> doc\n";

#[test]
fn makes_inputs_first_and_then_only_what_is_out_of_date() {
    let dir = Sandbox::new("make-stale");
    dir.write("Buildfile", RULES);
    dir.write("source", "");
    set_age(&dir, "source", 4);
    dir.run("make", &["-j1"]).assert_prints("[1/3] out/lib\n[2/3] app\n[3/3] doc\n");
    dir.run("make", &[]).assert_prints("make: nothing to do\n");
    set_age(&dir, "out/lib", 5);
    dir.run("make", &["doc"]).assert_prints("make: nothing to do\n");
    dir.run("make", &["-j", "8", "all"]).assert_prints("[1/2] out/lib\n[2/2] app\n");
    fs::remove_file(dir.0.join("app")).unwrap();
    dir.run("make", &[]).assert_prints("[1/1] app\n");
}

/// `mkdir` fails if the other link has not yet removed the folder.
#[test]
fn the_rules_of_a_pool_take_turns() {
    let dir = Sandbox::new("make-pool");
    let link = |name| format!("{name}: | links\n  mkdir busy\n  echo x> {name}\n  rmdir busy\n");
    dir.write("Buildfile", format!("pool links 1\n{}", ["a", "b", "c", "d"].map(link).concat()));
    dir.run("make", &["-j8"]).assert_prints("[1/4] a\n[2/4] b\n[3/4] c\n[4/4] d\n");
}

#[test]
fn draws_what_it_would_make() {
    let dir = Sandbox::new("make-dot");
    dir.write("other", RULES);
    dir.write("source", "");
    let drawing = "digraph {\n    n0 [label=\"app\"];\n    n1 [label=\"out/lib\"];\n    n1 -> n0;\n}\n";
    dir.run("make", &["-f", "other", "--dot", "app"]).assert_prints(drawing);
    assert!(!dir.0.join("app").exists());
}

#[test]
fn names_what_is_wrong() {
    let dir = Sandbox::new("make-errors");
    dir.run("make", &[]).assert_fails(1, "make: Buildfile: ");
    for arguments in [&["--svg"][..], &["-j0"], &["-j", "many"], &["-f"]] {
        dir.run("make", arguments).assert_fails(2, "usage: make");
    }
    for (rules, message) in [
        ("a:\nwords", "Buildfile:2: expected `target: inputs`"),
        ("  echo", "Buildfile:1: a command comes before any target"),
        ("a b: c", "Buildfile:1: a rule has exactly one target"),
        ("a:\n\na:", "Buildfile:3: a has a rule already"),
        ("pool links many", "Buildfile:1: the size of pool links is not a number"),
        ("a: | links\n  echo", r#"uses pool "links", which is not declared"#),
        ("a: gone", "make: gone: no such file, and no rule to make it"),
        ("a: b\nb: a", r#"cycle: "a" -> "b" -> "a""#),
        ("a:\n  exit 3", "make: a: `exit 3` failed"),
    ] {
        dir.write("Buildfile", rules);
        dir.run("make", &[]).assert_fails(1, message);
    }
    dir.run("make", &["b"]).assert_fails(1, "no rule mentions b");
}

/// These commands keep in step through named pipes.
#[cfg(unix)]
mod processes {
    use std::io::Read;

    use nix::sys::signal::{Signal, kill};
    use nix::unistd::Pid;

    use super::*;

    fn sandbox(test: &str, rules: &str) -> Sandbox {
        let dir = Sandbox::new(test);
        dir.write("Buildfile", rules);
        assert!(Command::new("mkfifo").args(["ping", "pong"]).current_dir(&dir.0).status().unwrap().success());
        dir
    }

    #[test]
    fn commands_overlap_and_each_ones_output_comes_in_one_piece() {
        let rules = "a:\n echo a1; echo >ping; cat pong >/dev/null; echo a2 >&2\n printf a3\n\
                     b:\n cat ping >/dev/null; echo b1; echo >pong; echo b2\n";
        let dir = sandbox("make-overlap", rules);
        let text = Run::of(dir.command("make", &["-j2"]).env("MARLINE_WORKERS", "1")).text();
        let (a, b) = ("a\na1\na2\na3\n", "b\nb1\nb2\n");
        assert!([format!("[1/2] {a}[2/2] {b}"), format!("[1/2] {b}[2/2] {a}")].contains(&text), "{text}");
    }

    #[test]
    fn no_more_commands_run_than_there_are_jobs() {
        let rules: String = (0..20).map(|n| format!("t{n}:\n mkdir lock && rmdir lock\n")).collect();
        let run = sandbox("make-jobs", &rules).run("make", &["-j1"]);
        assert_eq!((run.status, run.text().lines().last()), (0, Some("[20/20] t19")), "{run:?}");
    }

    /// Half writes its target, and starts a grandchild that holds `ping` open for far longer than a test may take.
    const SLOW: &str =
        "slow:\n exec >slow 2>&1; (echo started; exec sleep 1000) >ping & wait\nafter: slow\n touch after\n";

    /// Calls `stop` once `SLOW` is under way, and checks that nothing is left of it when `make` has ended.
    fn stop_slow_build(dir: &Sandbox, stop: impl FnOnce(Pid)) -> Run {
        common::watchdog(|| {
            let make = dir.command("make", &["-j2"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
            let mut ping = fs::File::open(dir.0.join("ping")).unwrap();
            ping.read_exact(&mut [0; "started\n".len()]).unwrap();
            stop(Pid::from_raw(make.id().cast_signed()));
            let run = make.wait_with_output().unwrap().into();
            assert_eq!(ping.read(&mut [0]).unwrap(), 0, "the pipe closes when the grandchild has gone");
            assert!(!dir.0.join("slow").exists() && !dir.0.join("after").exists());
            run
        })
    }

    #[test]
    fn the_first_failure_kills_the_other_commands_and_removes_their_targets() {
        let dir = sandbox("make-failure", &format!("{SLOW}bad:\n cat pong | tee bad; exit 1\n echo never\n"));
        let run = stop_slow_build(&dir, |_| dir.write("pong", "broken\n"));
        run.assert_fails(1, "make: bad: `cat pong | tee bad; exit 1` failed");
        assert_eq!((run.text().as_str(), run.stderr.lines().count()), ("[1/3] bad\nbroken\n", 1));
        assert!(!dir.0.join("bad").exists());
    }

    #[test]
    fn an_interrupt_kills_the_commands_and_removes_their_targets() {
        let dir = sandbox("make-interrupt", SLOW);
        for signal in [Signal::SIGINT, Signal::SIGTERM] {
            stop_slow_build(&dir, |make| kill(make, signal).unwrap()).assert_fails(130, "make: interrupted");
        }
    }
}
