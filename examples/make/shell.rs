//! Runs a shell command that ends when its task is cancelled.

use std::io::{self, Read};
use std::process::{Command, Stdio};

use marline::task::{self, Place};
use scopeguard::ScopeGuard;

use crate::Result;

/// Runs `line`, and appends what it writes to either stream to `output`. If the caller is cancelled, this kills the
/// command and all that it has started, and unwinds once the command has ended.
pub fn run(line: &str, output: &mut Vec<u8>) -> Result<()> {
    task::checkpoint();
    let (mut reader, writer) = io::pipe()?;
    // The `Command` is dropped here with its copies of the writer, or the pipe would never close.
    let child = shell(line).stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).spawn()?;
    let id = child.id();
    // A cancellation may keep the task below from ever starting.
    let mut child = scopeguard::guard(child, |mut child| _ = child.wait());
    let status = marline::scope(|s| {
        let killer = scopeguard::guard(id, kill_tree);
        // These calls block in the system, where no cancellation reaches. They end when the command does.
        let waiter = task::Builder::new().place(Place::Dedicated).spawn_scoped(s, || {
            reader.read_to_end(output)?;
            child.wait()
        });
        let status = waiter.join().map_err(|error| io::Error::other(error.to_string()));
        if matches!(status, Ok(Ok(_))) {
            ScopeGuard::into_inner(killer);
        }
        status.flatten()
    })?;
    if status.success() { Ok(()) } else { Err(format!("`{line}` failed ({status})").into()) }
}

/// The command leads a process group, so that one signal reaches all that it starts.
#[cfg(unix)]
fn shell(line: &str) -> Command {
    use std::os::unix::process::CommandExt;
    let mut command = Command::new("/bin/sh");
    command.args(["-c", line]).process_group(0);
    command
}

#[cfg(unix)]
fn kill_tree(id: u32) {
    use nix::sys::signal::{Signal, killpg};
    // It may have ended by itself meanwhile.
    _ = killpg(nix::unistd::Pid::from_raw(id.cast_signed()), Signal::SIGKILL);
}

#[cfg(windows)]
fn shell(line: &str) -> Command {
    use std::os::windows::process::CommandExt;
    let mut command = Command::new("cmd");
    command.args(["/S", "/C"]).raw_arg(format!("\"{line}\""));
    command
}

#[cfg(windows)]
fn kill_tree(id: u32) {
    // It may have ended by itself meanwhile.
    _ = Command::new("taskkill").args(["/T", "/F", "/PID", &id.to_string()]).output();
}
