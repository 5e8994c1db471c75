//! A line server with a task for each connection: `cargo run --release --example server -- [--timeout MS] [ADDRESS]`.
//!
//! It listens on 127.0.0.1:7878 unless told otherwise, and prints the address that it got, so the port may be 0.
//!
//! | Request | Reply |
//! |---|---|
//! | `echo TEXT` | a line of TEXT |
//! | `repeat COUNT TEXT` | COUNT such lines |
//! | anything else | a line that starts with `error:` |
//!
//! A client has a minute, or MS milliseconds, to send each request, and as long again to take the reply. Ctrl-C or
//! SIGTERM stops the server: it closes idle connections at once, and the others when their replies are complete.
//!
//! The reactor is that of `async-io`. `block_on` turns its futures into plain `Read` and `Write` calls that park only
//! their task. The timeouts and the stop are cancellations, which unwind out of those calls.

mod signals;

use std::error::Error;
use std::fmt::Display;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::num::NonZero;
use std::process::{self, ExitCode};
use std::time::Duration;

use async_io::Async;
use lexopt::prelude::*;
use marline::sync::Event;
use marline::{block_on, task};

/// The longest request, with its line ending.
const MAX_LINE_BYTES: u64 = 4096;
/// The most unread input that is discarded before a connection is closed.
const MAX_DISCARDED_BYTES: u64 = 1 << 20;
/// How long to wait after `accept` has failed.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// What a shell reports for a program that Ctrl-C has ended.
const INTERRUPTED: i32 = 130;

struct Arguments {
    address: SocketAddr,
    timeout: Duration,
}

fn main() -> ExitCode {
    let arguments = match parse_arguments() {
        Ok(arguments) => arguments,
        Err(error) => {
            log(format_args!("{error}\nusage: server [--timeout MS] [ADDRESS]"));
            return ExitCode::from(2);
        }
    };
    match run(arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log(error);
            ExitCode::FAILURE
        }
    }
}

fn parse_arguments() -> Result<Arguments, lexopt::Error> {
    let (mut address, mut timeout) = (None, Duration::from_secs(60));
    let mut parser = lexopt::Parser::from_env();
    while let Some(argument) = parser.next()? {
        match argument {
            Long("timeout") => timeout = Duration::from_millis(parser.value()?.parse::<NonZero<u64>>()?.get()),
            Value(text) if address.is_none() => address = Some(text.parse()?),
            _ => return Err(argument.unexpected()),
        }
    }
    Ok(Arguments { address: address.unwrap_or((Ipv4Addr::LOCALHOST, 7878).into()), timeout })
}

fn run(Arguments { address, timeout }: Arguments) -> Result<(), Box<dyn Error>> {
    static STOP: Event = Event::manual();
    signals::on_stop(|| {
        // A second signal does not wait for the replies in progress.
        if STOP.is_signalled() {
            process::exit(INTERRUPTED);
        }
        STOP.signal();
    })?;
    let listener =
        Async::<TcpListener>::bind(address).map_err(|error| format!("cannot listen on {address}: {error}"))?;
    writeln!(io::stdout(), "listening on {}", listener.get_ref().local_addr()?)?;

    marline::scope(|connections| {
        marline::scope(|acceptor| {
            acceptor.spawn(move || {
                loop {
                    let (socket, peer) = accept(&listener);
                    connections.spawn(move || {
                        if let Err(error) = serve(&socket, timeout) {
                            log(format_args!("{peer}: {error}"));
                        }
                    });
                }
            });
            STOP.wait();
            acceptor.cancel();
        });
        // The listener has gone with its task, so new clients are refused by now.
        log("stopping");
        connections.cancel();
    });
    Ok(())
}

/// Waits for the next client, through any failures.
fn accept(listener: &Async<TcpListener>) -> (Socket, SocketAddr) {
    let mut is_reported = false;
    loop {
        match block_on(listener.accept()) {
            Ok((stream, peer)) => return (Socket(stream), peer),
            Err(error) if !is_reported => log(format_args!("cannot accept for now: {error}")),
            Err(_) => {}
        }
        is_reported = true;
        // With no file descriptor left, `accept` fails at once until a connection ends. Clients queue meanwhile.
        marline::sleep(ACCEPT_PAUSE);
    }
}

/// Answers requests until the client has left or has been idle for too long.
fn serve(socket: &Socket, timeout: Duration) -> io::Result<()> {
    socket.0.get_ref().set_nodelay(true)?;
    let mut reader = BufReader::new(socket);
    loop {
        let Ok(line) = task::timeout(timeout, || read_line(&mut reader)) else { return Ok(()) };
        let Some(line) = line? else { return Ok(()) };
        // A request that was already in the buffer has met no cancellation point, and must not begin after a stop.
        task::checkpoint();
        // The shield keeps a stop from cutting the reply short. The timeout inside it still applies.
        task::shield(|| task::timeout(timeout, || reply(&line, socket)))
            .map_err(|_| io::Error::other("the reply was not taken in time"))??;
    }
}

/// Gives `None` at the end of the input. Of a line that is too long, it keeps only enough to show that.
fn read_line(reader: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    let length = reader.take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut line)?;
    if length as u64 > MAX_LINE_BYTES && !line.ends_with(b"\n") {
        reader.skip_until(b'\n')?;
    }
    Ok((length > 0).then_some(line))
}

fn reply(line: &[u8], mut socket: &Socket) -> io::Result<()> {
    let (count, text) = match parse_request(line) {
        Ok((count, text)) => (count, format!("{text}\n")),
        Err(reason) => (1, format!("error: {reason}\n")),
    };
    (0..count).try_for_each(|_| socket.write_all(text.as_bytes()))
}

/// Gives how many lines to send, and their text.
fn parse_request(line: &[u8]) -> Result<(u64, &str), &'static str> {
    if line.len() as u64 > MAX_LINE_BYTES {
        return Err("the line is too long");
    }
    let line = str::from_utf8(line).map_err(|_| "the line is not UTF-8")?;
    match first_word(line.trim_end_matches(['\r', '\n'])) {
        ("echo", text) => Ok((1, text)),
        ("repeat", rest) => {
            let (count, text) = first_word(rest);
            Ok((count.parse().map_err(|_| "the count is not a number")?, text))
        }
        _ => Err("expected `echo TEXT` or `repeat COUNT TEXT`"),
    }
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once(' ').unwrap_or((text, ""))
}

/// A connection whose reads and writes park only their task, and are cancellation points.
struct Socket(Async<TcpStream>);

impl Read for &Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        block_on(self.0.read_with(|mut stream| stream.read(buffer)))
    }
}

impl Write for &Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        block_on(self.0.write_with(|mut stream| stream.write(bytes)))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // Closing with unread input resets the connection, which loses the end of a reply that is still on its way.
        // The stream is non-blocking, so this takes only what has arrived.
        let _ = io::copy(&mut self.0.get_ref().take(MAX_DISCARDED_BYTES), &mut io::sink());
    }
}

fn log(message: impl Display) {
    // A closed stderr is no reason to stop serving.
    let _ = writeln!(io::stderr(), "server: {message}");
}
