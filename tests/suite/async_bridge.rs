//! `block_on` in tasks, and join handles as futures, with real tokio.

use std::cell::RefCell;
use std::future::{pending, poll_fn};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use marline::channel::{self, RecvTimeoutError, Sender};
use marline::sync::Event;
use marline::{block_on, scope, spawn, task};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::common::{each_pool, with_scheduler};

fn tokio() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}

#[test]
fn tasks_talk_to_an_echo_server() {
    let tokio = tokio();
    let listener = tokio.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    tokio.spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            tokio::spawn(async move {
                let (mut from, mut to) = stream.split();
                tokio::io::copy(&mut from, &mut to).await
            });
        }
    });
    each_pool(|_| {
        scope(|s| {
            for client in 0..8 {
                let tokio = &tokio;
                s.spawn(move || {
                    let mut stream = block_on(tokio.spawn(TcpStream::connect(address))).unwrap().unwrap();
                    for round in 0..10 {
                        block_on(stream.write_u32(client * 100 + round)).unwrap();
                        assert_eq!(block_on(stream.read_u32()).unwrap(), client * 100 + round);
                    }
                });
            }
        });
    });
}

#[test]
fn tokio_awaits_a_result_a_panic_and_a_cancellation() {
    with_scheduler(2, |scheduler| {
        let gate = Arc::new(Event::manual());
        let opened = Arc::clone(&gate);
        let mut slow = scheduler.spawn(move || {
            opened.wait();
            7
        });
        // Only a cancellation ends this sleep.
        let (failing, endless) = (scheduler.spawn(|| panic!("no")), scheduler.spawn(|| marline::sleep(Duration::MAX)));
        let tokio = tokio();
        let checks = tokio.spawn(async move {
            assert!(tokio::time::timeout(Duration::from_millis(5), &mut slow).await.is_err());
            gate.signal();
            assert_eq!(slow.await.unwrap(), 7);
            assert!(failing.await.unwrap_err().is_panic());
            endless.cancel();
            assert!(endless.await.unwrap_err().is_cancelled());
        });
        tokio.block_on(checks).unwrap();
    });
}

#[test]
fn a_cancelled_block_on_drops_its_future() {
    each_pool(|_| {
        let held = Arc::new(());
        let inside = Arc::clone(&held);
        let endless = async move {
            pending::<()>().await;
            inside
        };
        let result = task::timeout(Duration::from_millis(2), || block_on(endless));
        assert!(result.is_err());
        assert_eq!(Arc::strong_count(&held), 1);
    });
}

#[test]
fn a_future_that_wakes_itself_lets_other_tasks_run() {
    each_pool(|_| {
        let spinner = spawn(|| {
            let flag = Arc::new(AtomicBool::new(false));
            let set = Arc::clone(&flag);
            task::spawn_local(move || set.store(true, SeqCst));
            let mut polls = 0;
            block_on(poll_fn(|cx| {
                polls += 1;
                cx.waker().wake_by_ref();
                if flag.load(SeqCst) { Poll::Ready(polls) } else { Poll::Pending }
            }))
        });
        assert!(block_on(spinner).unwrap() >= 2);
    });
}

#[test]
fn a_waker_is_not_cancelled_with_its_task_and_has_its_locals_dropped() {
    marline::task_local! {
        static HELD: RefCell<Option<Sender<()>>> = RefCell::new(None);
    }
    struct Requeue(Sender<()>);
    impl Wake for Requeue {
        fn wake(self: Arc<Self>) {
            HELD.with(|held| held.replace(Some(self.0.clone())));
            self.0.send(()).unwrap();
        }
    }
    each_pool(|_| {
        let (sender, woken) = channel::unbounded();
        let (start, started) = channel::unbounded();
        let mut endless = spawn(move || {
            start.send(()).unwrap();
            // Only a cancellation ends this sleep.
            marline::sleep(Duration::MAX);
        });
        started.recv().unwrap();
        let waker = Waker::from(Arc::new(Requeue(sender)));
        assert!(Pin::new(&mut endless).poll(&mut Context::from_waker(&waker)).is_pending());
        drop(waker);
        endless.cancel();
        assert_eq!(woken.recv_timeout(Duration::from_secs(10)), Ok(()));
        assert_eq!(woken.recv_timeout(Duration::from_secs(10)), Err(RecvTimeoutError::Disconnected));
    });
}
