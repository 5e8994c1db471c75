//! Five classic programs for effect handlers: `effects coop|divzero|dobedobe|state|pipes [COUNT]`.
//!
//! COUNT is how far `dobedobe` and `state` count, a million unless given.

use std::collections::VecDeque;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::process::{self, ExitCode};

use marline::effect::{self, Computation, Effect, Handler, Next, Step, perform, provide};

/// Printing is an effect too, so the programs need not know where their text goes.
struct Print(String);
impl Effect for Print {
    type Reply = ();
}

fn print(text: impl Into<String>) {
    perform(Print(text.into()));
}

struct Fork(Box<dyn FnOnce()>);
impl Effect for Fork {
    type Reply = ();
}

struct Yield;
impl Effect for Yield {
    type Reply = ();
}

/// A cooperative scheduler. Its parameter is the queue of threads that are ready.
fn coop() {
    type Queue<'s> = VecDeque<Computation<'s, ()>>;

    fn run_next(mut queue: Queue<'_>) -> Next<Queue<'_>, Computation<'_, ()>, ()> {
        match queue.pop_front() {
            Some(thread) => Next::Resume(queue, thread),
            None => Next::Answer(()),
        }
    }

    fn fork(thread: impl FnOnce() + 'static) {
        perform(Fork(Box::new(thread)));
    }

    fn say_twice(name: &str) {
        print(format!("{name}\n"));
        perform(Yield);
        print(format!("{name}\n"));
    }

    let main = || {
        print("main\n");
        fork(|| {
            print("A1\n");
            fork(|| say_twice("A2"));
            perform(Yield);
            print("A1\n");
        });
        fork(|| say_twice("B1"));
        print("main\n");
    };
    effect::scope(|s| {
        Handler::returning(|queue, ()| run_next(queue))
            .on(|_, mut queue, Fork(child), parent| {
                queue.push_back(parent.reply(()));
                Next::Resume(queue, s.start(child))
            })
            .on(|_, mut queue, Yield, thread| {
                queue.push_back(thread.reply(()));
                run_next(queue)
            })
            .run(Queue::new(), s.start(main))
    })
}

struct DivideByZero;
impl Effect for DivideByZero {
    type Reply = u32;
}

/// One body under two handlers: the first carries on past the error, and the second makes it an exception.
fn divzero() {
    let body = || {
        let quotient = 8u32.checked_div(0).unwrap_or_else(|| perform(DivideByZero));
        print(format!("quotient {quotient}\n"));
        42
    };
    print(format!("{}\n", provide(|DivideByZero| 0, body)));

    let answer = effect::scope(|s| {
        Handler::new()
            .on(|_, (), DivideByZero, rest| Next::Resume((), rest.throw(Box::new("division by zero"))))
            .on_panic(|(), _| Next::Answer(0))
            .run((), s.start(body))
    });
    print(format!("{answer}\n"));
}

struct Be;
impl Effect for Be {
    type Reply = ();
}

/// An operation goes through a handler that only forwards it, to one that acts on it.
fn dobedobe(count: u64) {
    let sing = || {
        for _ in 0..count {
            print("do ");
            perform(Be);
        }
    };
    let forward = || {
        effect::scope(|s| {
            Handler::new()
                .on(|_, (), Be, rest| {
                    perform(Be);
                    Next::Resume((), rest.reply(()))
                })
                .run((), s.start(sing))
        })
    };
    effect::scope(|s| {
        Handler::new()
            .on(|_, (), Be, rest| {
                print("be ");
                Next::Resume((), rest.reply(()))
            })
            .run((), s.start(forward))
    });
    print("\n");
}

struct Get;
impl Effect for Get {
    type Reply = u64;
}

struct Put(u64);
impl Effect for Put {
    type Reply = ();
}

/// Mutable state with no mutation: it is the handler's parameter.
fn state(count: u64) {
    let count_down = || {
        while let left @ 1.. = perform(Get) {
            perform(Put(left - 1));
        }
    };
    let last = effect::scope(|s| {
        Handler::returning(|state, ()| Next::Answer(state))
            .on(|_, state, Get, rest| Next::Resume(state, rest.reply(state)))
            .on(|_, _, Put(state), rest| Next::Resume(state, rest.reply(())))
            .run(count, s.start(count_down))
    });
    print(format!("{last}\n"));
}

struct Give(u32);
impl Effect for Give {
    type Reply = ();
}

struct Take;
impl Effect for Take {
    type Reply = u32;
}

/// A producer feeds a consumer that stops long before it, first through shallow handlers and then through a
/// multi-handler.
fn pipes() {
    let produce = || (0..u32::MAX).for_each(|number| perform(Give(number)));
    let consume = || {
        let evens: Vec<_> = (0..64).map(|_| perform(Take)).filter(|n| n % 2 == 0).map(|n| n.to_string()).collect();
        print(evens.join(" ") + "\n");
    };

    effect::scope(|s| {
        let (mut producer, mut consumer) = (s.start(produce), s.start(consume));
        while let Step::Performed(Take, taker) = consumer.step()
            && let Step::Performed(Give(number), giver) = producer.step()
        {
            (producer, consumer) = (giver.reply(()), taker.reply(number));
        }
    });

    effect::scope(|s| {
        effect::multi((), (s.start(produce), s.start(consume)), |(), outcomes| match outcomes {
            (Step::Performed(Give(number), giver), Step::Performed(Take, taker)) => {
                Next::Resume((), (giver.reply(()), taker.reply(number)))
            }
            _ => Next::Answer(()),
        })
    });
}

fn usage() -> ExitCode {
    eprintln!("usage: effects coop|divzero|dobedobe|state|pipes [COUNT]");
    ExitCode::from(2)
}

fn exit_unless_written(result: io::Result<()>) {
    match result {
        Ok(()) => {}
        Err(error) if error.kind() == ErrorKind::BrokenPipe => process::exit(0),
        Err(error) => {
            eprintln!("effects: cannot write the output: {error}");
            process::exit(1)
        }
    }
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    let (name, Ok(count)) = (match &arguments[..] {
        [name] => (name, Ok(1_000_000)),
        [name, count] => (name, count.parse()),
        _ => return usage(),
    }) else {
        return usage();
    };
    let program: &dyn Fn() = match name.as_str() {
        "coop" => &coop,
        "divzero" => &divzero,
        "dobedobe" => &|| dobedobe(count),
        "state" => &|| state(count),
        "pipes" => &pipes,
        _ => return usage(),
    };
    let mut out = BufWriter::new(io::stdout().lock());
    provide(|Print(text)| exit_unless_written(out.write_all(text.as_bytes())), program);
    exit_unless_written(out.flush());
    ExitCode::SUCCESS
}
