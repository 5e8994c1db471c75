//! The examples, run as their users run them.
//!
//! `cargo test` builds them. Before `cargo test --test examples` alone, run `cargo build --examples`.

mod common;
#[path = "examples/effects.rs"]
mod effects;
#[path = "examples/find_race.rs"]
mod find_race;
#[path = "examples/game_loop.rs"]
mod game_loop;
#[path = "examples/make.rs"]
mod make;
#[path = "examples/pipeline.rs"]
mod pipeline;
#[path = "examples/server.rs"]
mod server;

use std::io::{BufRead, BufReader, Cursor};
use std::path::{Path, PathBuf};
use std::process::{self, Command, Output, Stdio};
use std::{env, fs};

/// A directory for one test, in which the examples run.
struct Sandbox(PathBuf);

impl Sandbox {
    fn new(test: &str) -> Sandbox {
        let dir = env::temp_dir().join(format!("marline-{test}-{}", process::id()));
        fs::create_dir_all(&dir).unwrap();
        Sandbox(dir)
    }

    fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.0.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    fn command(&self, example: &str, arguments: &[&str]) -> Command {
        let profile_dir = env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
        let path = profile_dir.join("examples").join(example).with_extension(env::consts::EXE_EXTENSION);
        assert!(path.exists(), "{} is not built: run `cargo build --examples`", path.display());
        let mut command = common::command(&path);
        command.args(arguments).current_dir(&self.0);
        command
    }

    fn run(&self, example: &str, arguments: &[&str]) -> Run {
        Run::of(&mut self.command(example, arguments))
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

#[derive(Debug)]
struct Run {
    status: i32,
    stdout: Vec<u8>,
    stderr: String,
}

impl Run {
    fn of(command: &mut Command) -> Run {
        common::watchdog(|| command.output().unwrap()).into()
    }

    /// The output, with `/` between the parts of a path on every system.
    fn text(&self) -> String {
        str::from_utf8(&self.stdout).unwrap().replace(std::path::MAIN_SEPARATOR, "/")
    }

    #[track_caller]
    fn assert_prints(&self, expected: &str) {
        assert_eq!((self.status, self.stderr.as_str(), self.text().as_str()), (0, "", expected));
    }

    #[track_caller]
    fn assert_fails(&self, status: i32, message: &str) {
        assert!(self.status == status && self.stderr.contains(message), "{self:?}");
    }
}

impl From<Output> for Run {
    fn from(Output { status, stdout, stderr }: Output) -> Run {
        Run { status: status.code().expect("no signal"), stdout, stderr: String::from_utf8_lossy(&stderr).into() }
    }
}

mod search {
    use super::*;

    #[test]
    fn sorts_by_the_paths_bytes_and_then_by_line() {
        let dir = Sandbox::new("order");
        for path in ["t/a0", "t/a/z", "t/a.rs", "t/Z", "t/a-b/c", "t/.hidden"] {
            dir.write(path, "hay\na.needle\n");
        }
        dir.write("t/b", "a.needle a.needle\r\naXneedle\n\nlast a.needle");
        let expected = "t/.hidden:2:a.needle\nt/Z:2:a.needle\nt/a-b/c:2:a.needle\nt/a.rs:2:a.needle\n\
                        t/a/z:2:a.needle\nt/a0:2:a.needle\nt/b:1:a.needle a.needle\r\nt/b:4:last a.needle\n";
        dir.run("search", &["a.needle", "t"]).assert_prints(expected);
        dir.run("search", &["a.needle", "t/"]).assert_prints(expected);
    }

    #[test]
    fn keeps_order_over_many_files_of_very_different_sizes() {
        let (dir, mut expected) = (Sandbox::new("many"), String::new());
        for file in 0..1000 {
            let path = format!("t/{:02}/{file:03}", file / 40);
            let lines = if file % 250 == 3 { 10_000 } else { file % 3 };
            dir.write(&path, "needle\n".repeat(lines));
            expected.extend((1..=lines).map(|line| format!("{path}:{line}:needle\n")));
        }
        for workers in ["1", "2", "8"] {
            let run = Run::of(dir.command("search", &["needle", "t"]).env("MARLINE_WORKERS", workers));
            assert!(run.status == 0 && run.text() == expected, "{workers} workers: {}", run.stderr);
        }
    }

    #[test]
    fn treats_odd_patterns_and_a_single_file_as_grep_does() {
        let dir = Sandbox::new("patterns");
        dir.write("t/a", "one\n\n-two\n");
        dir.write("t/empty", "");
        dir.run("search", &["", "t"]).assert_prints("t/a:1:one\nt/a:2:\nt/a:3:-two\n");
        dir.run("search", &["-two\none", "t"]).assert_prints("t/a:1:one\nt/a:3:-two\n");
        dir.run("search", &["one", "t/a"]).assert_prints("1:one\n");
    }

    #[test]
    fn exits_as_grep_does() {
        let dir = Sandbox::new("status");
        dir.write("t/a", "hay\n");
        let nothing = dir.run("search", &["needle", "t"]);
        assert_eq!((nothing.status, nothing.stdout.len(), nothing.stderr.len()), (1, 0, 0));
        dir.run("search", &["needle", "missing"]).assert_fails(2, "search: missing: ");
        dir.run("search", &["needle"]).assert_fails(2, "usage: search PATTERN DIR");
    }

    #[test]
    fn ends_quietly_when_the_pipe_is_closed() {
        let dir = Sandbox::new("pipe");
        (0..200).for_each(|file| dir.write(format!("t/{file}"), "needle\n".repeat(2000)));
        let mut command = dir.command("search", &["needle", "t"]);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        common::watchdog(|| {
            let first = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
            assert!(first.ends_with("0:1:needle"), "{first}");
            Run::from(child.wait_with_output().unwrap()).assert_prints("");
        });
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn passes_bytes_through() {
        use std::os::unix::ffi::OsStrExt;
        let (dir, bytes) = (Sandbox::new("bytes"), std::ffi::OsStr::from_bytes);
        dir.write(bytes(b"t/caf\xe9"), b"\xff\0 cr\xe8me\ncreme\n");
        assert_eq!(
            Run::of(dir.command("search", &[]).arg(bytes(b"\xe8")).arg("t")).stdout,
            b"t/caf\xe9:1:\xff\0 cr\xe8me\n"
        );
    }

    #[test]
    #[cfg(unix)]
    fn follows_a_link_only_as_the_root() {
        let dir = Sandbox::new("links");
        dir.write("t/file", "needle\n");
        for (link, target) in [("t/to-file", "file"), ("t/loop", "."), ("t/dangling", "nowhere"), ("root", "t")] {
            std::os::unix::fs::symlink(target, dir.0.join(link)).unwrap();
        }
        dir.run("search", &["needle", "root"]).assert_prints("root/file:1:needle\n");
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn reports_an_unreadable_file_and_goes_on() {
        // Permissions do not stop root, but a path longer than PATH_MAX does. Only renaming can make one.
        let (dir, long) = (Sandbox::new("unreadable"), "m".repeat(250));
        dir.write(format!("t/{long}"), "needle\n");
        for _ in 0..16 {
            fs::create_dir(dir.0.join("outer")).unwrap();
            fs::rename(dir.0.join("t"), dir.0.join("outer").join(&long)).unwrap();
            fs::rename(dir.0.join("outer"), dir.0.join("t")).unwrap();
        }
        dir.write("t/a", "needle\n");
        dir.write("t/z", "needle\n");
        let run = dir.run("search", &["needle", "t"]);
        run.assert_fails(2, &format!("search: t{}: ", format!("/{long}").repeat(17)));
        assert_eq!(run.text(), "t/a:1:needle\nt/z:1:needle\n");
    }

    #[test]
    #[cfg(unix)]
    fn does_not_read_its_own_output() {
        let dir = Sandbox::new("own-output");
        dir.write("t/a", "needle\n");
        let output = fs::File::create(dir.0.join("t/out")).unwrap();
        Run::of(dir.command("search", &["needle", "t"]).stdout(output)).assert_fails(2, "t/out: input file is also");
        assert_eq!(fs::read_to_string(dir.0.join("t/out")).unwrap(), "t/a:1:needle\n");
    }
}

mod fractal {
    use super::*;

    #[test]
    fn draws_the_mandelbrot_set() {
        let dir = Sandbox::new("fractal");
        dir.run("fractal", &["set.png", "160", "120"]).assert_prints("wrote set.png (160 x 120)\n");
        let mut reader = png::Decoder::new(Cursor::new(fs::read(dir.0.join("set.png")).unwrap())).read_info().unwrap();
        let mut bytes = vec![0; reader.output_buffer_size().unwrap()];
        let frame = reader.next_frame(&mut bytes).unwrap();
        assert_eq!((frame.width, frame.height, frame.color_type), (160, 120, png::ColorType::Rgb));

        let rows = bytes.chunks(160 * 3);
        assert!(rows.clone().eq(rows.rev()), "the set is symmetric about the real axis");
        // The set's area is about 1.507, and a pixel is 0.02 wide.
        let area = bytes.chunks(3).filter(|pixel| pixel == &[0; 3]).count() as f64 * 0.02 * 0.02;
        assert!((1.48..1.56).contains(&area), "{area}");
    }

    #[test]
    fn names_what_is_wrong() {
        let dir = Sandbox::new("fractal-errors");
        dir.run("fractal", &["a.png", "0", "10"]).assert_fails(2, r#"1 to 16384 pixels, not "0""#);
        dir.run("fractal", &["a.png", "10", "99999"]).assert_fails(2, r#"1 to 16384 pixels, not "99999""#);
        dir.run("fractal", &["a.png", "10"]).assert_fails(2, "usage: fractal");
        dir.run("fractal", &["--help"]).assert_fails(2, "usage: fractal");
        dir.run("fractal", &["missing/a.png", "10", "10"]).assert_fails(1, "fractal: missing/a.png: ");
    }
}
