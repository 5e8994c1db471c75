//! Signal handling that several examples share.

/// Calls `handler`, on a thread of its own, for each Ctrl-C, SIGTERM and SIGHUP. Under `nohup` SIGHUP stays ignored.
#[cfg(unix)]
pub fn on_stop(handler: impl FnMut() + Send + 'static) -> Result<(), ctrlc::Error> {
    use nix::sys::signal::{SigHandler, Signal, signal};
    // SAFETY: this installs no function, and the examples install none earlier for the call to give back.
    let ignore_hangups =
        || unsafe { signal(Signal::SIGHUP, SigHandler::SigIgn) }.map_err(|error| ctrlc::Error::System(error.into()));
    let were_ignored = matches!(ignore_hangups()?, SigHandler::SigIgn);
    // This takes over SIGHUP even if it is ignored.
    ctrlc::set_handler(handler)?;
    if were_ignored {
        ignore_hangups()?;
    }
    Ok(())
}

#[cfg(windows)]
pub use ctrlc::set_handler as on_stop;
