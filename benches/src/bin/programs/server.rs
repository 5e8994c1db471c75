//! An echo server on loopback, with a task for each connection. Its client has one core, and the server the others.
//!
//! marline's goes through async-io's reactor, and tokio's through its own. Each connection has one request in flight.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use async_io::Async;
use marline::block_on;
use marline_benches::pools;
use marline_benches::process::{confine_to_range, cpu_time, raise_file_limit, thread_cpu_time};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::measure::{Setting, cores, in_turns, median, tokio_builder};
use crate::table::{Figure, Table, Target};

const REQUEST: usize = 64;
const ROUNDS_OF_100_MS: usize = 6;

type Server = fn(usize, Vec<TcpStream>);

struct Served {
    per_second: f64,
    /// The share of one core that the server has used.
    cpu: f64,
}

pub fn run(setting: Setting, table: &mut Table) {
    if cores() <= setting.workers {
        return eprintln!("server: skipped, since its client needs a core beside the {} workers", setting.workers);
    }
    raise_file_limit();
    for connections in [64, 2000] {
        let compare = |rate, figure: fn(&Served) -> f64| {
            let serve = |server| serve(setting, server, connections, rate);
            in_turns(setting.repeats, [&|| serve(with_marline), &|| serve(with_tokio)])
                .map(|runs| median(&runs, figure))
        };
        let [own, peer] = compare(None, |served| served.per_second);
        let (meaning, context) =
            (format!("{connections} connections: requests over tokio's"), format!("{own:.0}/s; tokio {peer:.0}/s"));
        table.figure(
            setting,
            Figure { meaning: &meaning, value: own / peer, decimals: 2, target: Target::AtLeast(1.0), context },
        );

        let [own, peer] = compare(Some(peer / 10.0), |served| served.cpu);
        let (meaning, context) = (
            format!("{connections} connections: CPU over tokio's at a tenth of its load"),
            format!("{own:.2} of a core; tokio {peer:.2}"),
        );
        table.figure(
            setting,
            Figure { meaning: &meaning, value: own / peer, decimals: 2, target: Target::AtMost(1.2), context },
        );
    }
}

/// With no `rate`, each connection sends its next request as soon as it has a reply.
fn serve(setting: Setting, server: Server, connections: usize, rate: Option<f64>) -> Served {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("cannot listen on loopback");
    let connect = |_| {
        let client = TcpStream::connect(listener.local_addr().unwrap()).expect("cannot connect");
        let accepted = listener.accept().expect("cannot accept").0;
        [&client, &accepted].iter().for_each(|end| end.set_nodelay(true).unwrap());
        (client, accepted)
    };
    let (clients, accepted) = (0..connections).map(connect).unzip();
    let length = Duration::from_millis(100) * setting.shorten(ROUNDS_OF_100_MS) as u32;
    thread::scope(|threads| {
        threads.spawn(|| {
            confine_to_range(0..setting.workers);
            server(setting.workers, accepted);
        });
        let client = threads.spawn(|| {
            confine_to_range(setting.workers..setting.workers + 1);
            ask(clients, length, rate)
        });
        client.join().unwrap()
    })
}

fn ask(clients: Vec<TcpStream>, length: Duration, rate: Option<f64>) -> Served {
    let send = |index: usize| (&clients[index]).write_all(&[index as u8; REQUEST]).unwrap();
    let receive = |index: usize| {
        let mut reply = [0; REQUEST];
        (&clients[index]).read_exact(&mut reply).unwrap();
        assert_eq!(reply, [index as u8; REQUEST], "a wrong reply");
    };
    // The first round starts every task.
    (0..clients.len()).for_each(send);
    (0..clients.len()).for_each(|index| _ = (receive(index), send(index)));

    let servers_cpu = || cpu_time() - thread_cpu_time();
    let (start, cpu_before, mut replies) = (Instant::now(), servers_cpu(), 0);
    while start.elapsed() < length {
        if rate.is_none_or(|rate| start.elapsed().as_secs_f64() * rate >= replies as f64) {
            receive(replies % clients.len());
            send(replies % clients.len());
            replies += 1;
        }
    }
    let (seconds, cpu) = (start.elapsed().as_secs_f64(), servers_cpu().saturating_sub(cpu_before));
    (0..clients.len()).for_each(receive);
    Served { per_second: replies as f64 / seconds, cpu: cpu.as_secs_f64() / seconds }
}

fn with_marline(workers: usize, connections: Vec<TcpStream>) {
    let echo = |stream: TcpStream| {
        let (socket, mut buffer) = (Async::new(stream).unwrap(), [0; 1024]);
        while let length @ 1.. = block_on(socket.read_with(|mut stream| stream.read(&mut buffer))).unwrap() {
            let mut left = &buffer[..length];
            while !left.is_empty() {
                left = &left[block_on(socket.write_with(|mut stream| stream.write(left))).unwrap()..];
            }
        }
    };
    let spawn_all = || marline::scope(|s| connections.into_iter().for_each(|it| _ = s.spawn(move || echo(it))));
    pools::marline(workers).run(spawn_all);
}

fn with_tokio(workers: usize, connections: Vec<TcpStream>) {
    let echo = |stream: TcpStream| async move {
        stream.set_nonblocking(true).unwrap();
        let (mut socket, mut buffer) = (tokio::net::TcpStream::from_std(stream).unwrap(), [0; 1024]);
        while let length @ 1.. = socket.read(&mut buffer).await.unwrap() {
            socket.write_all(&buffer[..length]).await.unwrap();
        }
    };
    let serve_all = async { connections.into_iter().map(echo).collect::<tokio::task::JoinSet<()>>().join_all().await };
    tokio_builder(workers).enable_io().build().unwrap().block_on(serve_all);
}
