//! Searches a directory tree for a fixed string: `cargo run --release --example search -- PATTERN DIR`.
//!
//! The files are searched in a `stream`, and tickets make them print in order: by the path's bytes, then by line.
//! Printing from the stream's sink would be simpler, but would have to keep all of a large file's matches in memory.
//!
//! Lines and exit status are those of `grep -rnF --text`: 0 if a line matched, 1 if none did, 2 after an error.
//! As there, a symbolic link is followed only if it is DIR itself, and a file given as DIR is printed without its path.

use std::convert::Infallible;
use std::env;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use marline::parallel;
use marline::sync::{Ticket, TicketQueue};

/// How far the search may run ahead of the output. This bounds memory and open files, whatever the tree's size.
const FILES_IN_FLIGHT: usize = 128;
/// A task that has found this many bytes waits for its turn before it reads on.
const BUFFER_BYTES: usize = 64 * 1024;

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let [pattern, root] = &arguments[..] else {
        eprintln!("usage: search PATTERN DIR");
        return ExitCode::from(2);
    };
    let root = Path::new(root);
    let search = Search {
        // As in grep, each line of the pattern is an alternative.
        patterns: pattern.as_encoded_bytes().split(|&byte| byte == b'\n').collect(),
        print_paths: root.is_dir(),
        output_file: output_file_id(),
        ..Search::default()
    };
    search.tree(root);
    ExitCode::from(if search.failed.into_inner() { 2 } else { u8::from(!search.matched.into_inner()) })
}

#[derive(Default)]
struct Search<'a> {
    patterns: Vec<&'a [u8]>,
    print_paths: bool,
    output_file: Option<FileId>,
    matched: AtomicBool,
    failed: AtomicBool,
    output_closed: AtomicBool,
}

impl Search<'_> {
    fn tree(&self, root: &Path) {
        let turns = TicketQueue::new();
        let files = Walk::new(root).take_while(|_| !self.output_closed.load(Relaxed)).map(|file| (file, turns.take()));
        let search = |((path, listed), turn): ((PathBuf, io::Result<()>), Ticket)| {
            if let Err(error) = listed.and_then(|()| self.file(&path, &turn)) {
                turn.wait();
                self.report(path.display(), error);
            }
        };
        let Ok(()) = parallel::stream(files, FILES_IN_FLIGHT, search, Ok::<(), Infallible>);
    }

    fn file(&self, path: &Path, turn: &Ticket) -> io::Result<()> {
        let mut found = Vec::new();
        let result = self.scan(path, turn, &mut found);
        self.print(turn, &mut found);
        result
    }

    /// Adds the matching lines to `found`, and prints them whenever that is full.
    fn scan(&self, path: &Path, turn: &Ticket, found: &mut Vec<u8>) -> io::Result<()> {
        let file = File::open(path)?;
        if self.output_file.is_some() && self.output_file == file_id(&file) {
            // It would find its own findings for ever.
            return Err(io::Error::other("input file is also the output"));
        }
        let (mut reader, mut line, mut number) = (BufReader::new(file), Vec::new(), 0u64);
        while !self.output_closed.load(Relaxed) && reader.read_until(b'\n', &mut line)? > 0 {
            number += 1;
            let text = line.strip_suffix(b"\n").unwrap_or(&line);
            if self.patterns.iter().any(|pattern| contains(text, pattern)) {
                if self.print_paths {
                    found.extend_from_slice(path.as_os_str().as_encoded_bytes());
                    found.push(b':');
                }
                write!(found, "{number}:")?;
                found.extend_from_slice(text);
                found.push(b'\n');
                if found.len() >= BUFFER_BYTES {
                    self.print(turn, found);
                }
            }
            line.clear();
        }
        Ok(())
    }

    fn print(&self, turn: &Ticket, found: &mut Vec<u8>) {
        if found.is_empty() {
            return;
        }
        self.matched.store(true, Relaxed);
        // This parks only the task: its worker goes on to search other files.
        turn.wait();
        if !self.output_closed.load(Relaxed)
            && let Err(error) = io::stdout().write_all(found)
        {
            if error.kind() != ErrorKind::BrokenPipe {
                self.report("cannot write", error);
            }
            self.output_closed.store(true, Relaxed);
        }
        found.clear();
    }

    fn report(&self, subject: impl std::fmt::Display, error: io::Error) {
        if !self.output_closed.load(Relaxed) {
            self.failed.store(true, Relaxed);
            // If stderr is closed too, the exit status is all that is left.
            let _ = writeln!(io::stderr(), "search: {subject}: {error}");
        }
    }
}

fn contains(text: &[u8], pattern: &[u8]) -> bool {
    let (Some(first), Some(last)) = (pattern.first(), pattern.last()) else { return true };
    text.windows(pattern.len()).any(|it| it[0] == *first && it[it.len() - 1] == *last && it == pattern)
}

/// The regular files of a tree in the order of their paths' bytes, and the directories that could not be listed.
struct Walk {
    /// The next entry is the last.
    pending: Vec<Entry>,
}

struct Entry {
    path: PathBuf,
    is_dir: bool,
}

impl Walk {
    fn new(root: &Path) -> Walk {
        Walk { pending: vec![Entry { path: root.to_owned(), is_dir: root.is_dir() }] }
    }

    fn descend(&mut self, dir: &Path) -> io::Result<()> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            // If its type cannot be read, opening it will tell why.
            let (is_dir, is_file) = entry.file_type().map_or((false, true), |kind| (kind.is_dir(), kind.is_file()));
            if is_dir || is_file {
                entries.push(Entry { path: entry.path(), is_dir });
            }
        }
        // A directory sorts as the paths in it do, with a separator: `a.rs` comes before `a/b.rs`.
        entries.sort_by_cached_key(|Entry { path, is_dir }| {
            (if *is_dir { path.join("") } else { path.clone() }).into_os_string().into_encoded_bytes()
        });
        self.pending.extend(entries.into_iter().rev());
        Ok(())
    }
}

impl Iterator for Walk {
    type Item = (PathBuf, io::Result<()>);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let Entry { path, is_dir } = self.pending.pop()?;
            if !is_dir {
                return Some((path, Ok(())));
            }
            if let Err(error) = self.descend(&path) {
                return Some((path, Err(error)));
            }
        }
    }
}

/// A regular file's device and inode, where the system has such.
type FileId = (u64, u64);

#[cfg(unix)]
fn file_id(file: &File) -> Option<FileId> {
    use std::os::unix::fs::MetadataExt;
    file.metadata().ok().filter(|it| it.is_file()).map(|it| (it.dev(), it.ino()))
}

#[cfg(unix)]
fn output_file_id() -> Option<FileId> {
    use std::os::fd::AsFd;
    file_id(&io::stdout().as_fd().try_clone_to_owned().ok()?.into())
}

#[cfg(not(unix))]
fn file_id(_: &File) -> Option<FileId> {
    None
}

#[cfg(not(unix))]
fn output_file_id() -> Option<FileId> {
    None
}
