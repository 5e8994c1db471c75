//! Random sequences of calls give the same results here as in crossbeam-channel.

use std::time::Duration;

use crossbeam_channel as model;
use marline::channel::{self, Select};

use crate::common::{Rng, watchdog};

#[derive(Clone, Copy, Debug)]
enum Call {
    Send,
    TrySend,
    SendTimeout,
    SelectSend,
    Recv,
    TryRecv,
    RecvTimeout,
    SelectRecv,
    Drain,
    CloneSender,
    CloneReceiver,
    DropSender,
    DropReceiver,
}

fn random_call(rng: &mut Rng) -> Call {
    use Call::*;
    let choices: &[Call] = match rng.below(11) {
        0..6 => &[Send, TrySend, SendTimeout, SelectSend],
        6..10 => &[Recv, TryRecv, RecvTimeout, SelectRecv],
        _ => &[Drain, CloneSender, CloneReceiver, DropSender, DropReceiver],
    };
    choices[rng.below(choices.len())]
}

/// Makes the calls on the channels of `$module`, and lists what each gave. Those that would wait are left out.
macro_rules! transcript {
    ($module:ident, $capacity:expr, $calls:expr, $select_send:expr, $select_recv:expr) => {{
        let (sender, receiver) = $capacity.map_or_else($module::unbounded, $module::bounded);
        let (mut senders, mut receivers, mut lines) = (vec![sender], vec![receiver], Vec::new());
        for (n, &call) in $calls.iter().enumerate() {
            let result = match (call, senders.last(), receivers.last()) {
                (Call::Send, Some(it), other) if !it.is_full() || other.is_none() => {
                    format!("{:?}", it.send(n).map_err(|error| error.0))
                }
                (Call::TrySend, Some(it), _) => {
                    format!("{:?}", it.try_send(n).map_err(|e| (e.is_full(), e.is_disconnected(), e.into_inner())))
                }
                (Call::SendTimeout, Some(it), _) => {
                    let sent = it.send_timeout(n, Duration::ZERO);
                    format!("{:?}", sent.map_err(|e| (e.is_timeout(), e.is_disconnected(), e.into_inner())))
                }
                (Call::SelectSend, Some(it), _) => format!("{:?}", $select_send(it, n)),
                (Call::Recv, other, Some(it)) if !it.is_empty() || other.is_none() => format!("{:?}", it.recv()),
                (Call::TryRecv, _, Some(it)) => format!("{:?}", it.try_recv()),
                (Call::RecvTimeout, _, Some(it)) => format!("{:?}", it.recv_timeout(Duration::ZERO)),
                (Call::SelectRecv, _, Some(it)) => format!("{:?}", $select_recv(it)),
                (Call::Drain, None, Some(it)) => format!("{:?}", Vec::from_iter(it.iter())),
                (Call::Drain, _, Some(it)) => format!("{:?}", Vec::from_iter(it.try_iter())),
                (Call::CloneSender, Some(it), _) => format!("{:?}", senders.push(it.clone())),
                (Call::CloneReceiver, _, Some(it)) => format!("{:?}", receivers.push(it.clone())),
                (Call::DropSender, ..) => senders.pop().is_some().to_string(),
                (Call::DropReceiver, ..) => receivers.pop().is_some().to_string(),
                _ => continue,
            };
            let state = receivers.last().map(|it| (it.len(), it.is_empty(), it.is_full(), it.capacity()));
            lines.push(format!("{call:?} gave {result}, leaving {state:?}"));
        }
        lines
    }};
}

#[test]
fn random_calls_agree_with_crossbeam_channel() {
    watchdog(|| {
        for seed in 0..256 {
            let rng = &mut Rng::new(seed);
            let capacity = (rng.below(5) > 0).then(|| rng.below(6));
            let calls = Vec::from_iter((0..rng.below(120)).map(|_| random_call(rng)));
            let ours = transcript!(
                channel,
                capacity,
                calls,
                |to, n| Select::new().send(to, &mut Some(n), |sent| sent.map_err(|error| error.0)).try_wait(),
                |from| Select::new().recv(from, Result::ok).try_wait()
            );
            let theirs = transcript!(
                model,
                capacity,
                calls,
                |to: &model::Sender<usize>, n| model::select! {
                    send(to, n) -> sent => Some(sent.map_err(|error| error.0)),
                    default => None,
                },
                |from: &model::Receiver<usize>| model::select! {
                    recv(from) -> received => Some(received.ok()),
                    default => None,
                }
            );
            assert_eq!(ours, theirs, "seed {seed}");
        }
    });
}
