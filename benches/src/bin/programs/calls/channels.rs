//! Channels, and the choice between them.

use crossbeam_channel as cb;
use marline::channel::{Select, bounded, unbounded};
use tokio::sync::mpsc;

pub const ROWS: &[super::Row] = &[
    row!("channel, make and use once", LEVEL;
        calls!([] i => { let (s, r) = bounded(1); s.send(i).is_ok() && r.recv() == Ok(i) });
        plain!("crossbeam", [] i => { let (s, r) = cb::bounded(1); s.send(i).is_ok() && r.recv() == Ok(i) })),
    row!("channel, stream", LEVEL;
        calls!([let (s, r) = bounded(256)] i => r.recv() == Ok(i), s.send(i).is_ok());
        tokio!([let (s, mut r) = mpsc::channel(256)] i => r.recv().await == Some(i), s.send(i).await.is_ok());
        plain!("crossbeam", [let (s, r) = cb::bounded(256)] i => r.recv() == Ok(i), s.send(i).is_ok())),
    row!("channel, round trip", LEVEL;
        calls!([let ((a, b), (c, d)) = (bounded(1), bounded(1))] i =>
            a.send(i).is_ok() && d.recv() == Ok(i), b.recv() == Ok(i) && c.send(i).is_ok());
        tokio!([let ((a, mut b), (c, mut d)) = (mpsc::channel(1), mpsc::channel(1))] i =>
            a.send(i).await.is_ok() && d.recv().await == Some(i), b.recv().await == Some(i) && c.send(i).await.is_ok());
        plain!("crossbeam", [let ((a, b), (c, d)) = (cb::bounded(1), cb::bounded(1))] i =>
            a.send(i).is_ok() && d.recv() == Ok(i), b.recv() == Ok(i) && c.send(i).is_ok())),
    row!("select! of 2", LEVEL;
        calls!([let ((_open, idle), (s, r)) = (unbounded::<()>(), unbounded())] i =>
            s.send(i).is_ok() && marline::select! { recv(idle) -> _ => false, recv(r) -> got => got == Ok(i) });
        plain!("crossbeam", [let ((_open, idle), (s, r)) = (cb::unbounded::<()>(), cb::unbounded())] i =>
            s.send(i).is_ok() && cb::select! { recv(idle) -> _ => false, recv(r) -> got => got == Ok(i) })),
    row!("Select of 64", LEVEL;
    calls!([let all = [(); 64].map(|()| unbounded())] i => {
        all[i as usize % 64].0.send(i).unwrap();
        all.iter().fold(Select::new(), |select, (_, r)| select.recv(r, |got| got)).wait() == Ok(i)
    });
    plain!("crossbeam", [
        let all = [(); 64].map(|()| cb::unbounded());
        let mut select = cb::Select::new();
        all.iter().for_each(|(_, r)| _ = select.recv(r))
    ] i => {
        all[i as usize % 64].0.send(i).unwrap();
        let chosen = select.select();
        let from = &all[chosen.index()].1;
        chosen.recv(from) == Ok(i)
    })),
];
