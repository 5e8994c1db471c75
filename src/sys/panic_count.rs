//! Taking a stack's panics off its thread for a while, so that `thread::panicking` is true of the running stack alone.
//!
//! **This file rests on how std behaves, and not on its documentation.** std keeps a count for each thread. It adds one
//! at a throw, takes one off at the catch, and calls the thread panicking while the count is not zero. A catch also
//! tells std that the thread is no longer inside the panic hook.
//!
//! A *token* is a tiny stack that is suspended between a throw and its catch. Throwing a token adds one to the count of
//! the thread that does it, and finishing the token takes one off the count of the thread that does that. So a thread
//! hides a panic by finishing a token, and gets the panic back by throwing one. A helper thread, whose own count nobody
//! asks for, throws the tokens that others need and finishes those that are left over.
//!
//! The helper tests all this before it serves. If the test fails, if the system refuses the helper, or with MSVC's
//! unwinder, which keeps state for each thread, nothing is hidden.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::Instant;
use std::{io, mem, panic, thread};

use super::fork::PerProcess;
use super::{Context, Mapping, StackBounds, check_shadow_stack, guard_stack, prepare, stay_loaded};
use crate::base::tuning::{KEEP_ALIVE, PANIC_TOKENS, PATIENCE_WITH_THREADS, STACK_GUARD, TOKEN_LINGER};
use crate::base::{Defer, IgnorePoison, fatal};

const MAY_WORK: bool = cfg!(all(panic = "unwind", not(target_env = "msvc")));

/// A token's stack has room for the unwinder, and for a signal handler on top.
const STACK: usize = 192 << 10;

static BANK: PerProcess<Bank> = PerProcess::new(Bank::default);

// How many of this thread's calls of `hide` have failed and are not over. Meanwhile its count is not that of the
// running stack alone, so no other stack may take it.
thread_local!(static NOT_HIDDEN: Cell<usize> = const { Cell::new(0) });

/// The panics that have been taken off the calling thread. Dropping this puts them back.
pub(crate) struct Hidden {
    /// `None` if they could not be taken.
    count: Option<usize>,
    _not_send: PhantomData<*const ()>,
}

/// Takes every panic off the calling thread, where that is possible.
#[cold]
pub(crate) fn hide() -> Hidden {
    let may_hide = MAY_WORK && NOT_HIDDEN.get() == 0 && check_shadow_stack().is_ok();
    let count = if may_hide { BANK.get().take_panics() } else { None };
    NOT_HIDDEN.set(NOT_HIDDEN.get() + usize::from(count.is_none()));
    Hidden { count, _not_send: PhantomData }
}

/// Keeps the helper running until it is dropped.
pub(crate) struct HelperLease(());

/// For a thread that is about to lower its priority. A helper that the thread started later would inherit that
/// priority, and hold up every other thread that needs it.
pub(crate) fn keep_helper() -> HelperLease {
    let bank = BANK.get();
    let mut stock = bank.stock();
    stock.users += 1;
    if MAY_WORK {
        // The first need tries again.
        let _ = bank.start_helper(&mut stock);
    }
    HelperLease(())
}

impl Drop for HelperLease {
    fn drop(&mut self) {
        let bank = BANK.get();
        bank.stock().remove_user();
        bank.is_needed.notify_one();
    }
}

impl Hidden {
    pub(crate) fn count(&self) -> Option<usize> {
        self.count
    }
}

impl Drop for Hidden {
    #[cold]
    fn drop(&mut self) {
        match self.count {
            Some(count) => BANK.get().return_panics(count),
            None => NOT_HIDDEN.set(NOT_HIDDEN.get() - 1),
        }
    }
}

#[derive(Default)]
struct Bank {
    stock: Mutex<Stock>,
    is_needed: Condvar,
    is_restocked: Condvar,
}

#[derive(Default)]
struct Stock {
    /// A ring, which is made once and never moves. From the `oldest` on, so many are `thrown`, and the rest are not.
    tokens: Vec<Token>,
    oldest: usize,
    thrown: usize,
    helper: Helper,
    /// Whether a token has been wanted since the helper last looked.
    is_in_demand: bool,
    /// How many leases there are, and how many stacks have their panics hidden.
    users: usize,
    has_passed_test: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Helper {
    #[default]
    Absent,
    StartingSince(Instant),
    /// It will look at the stock again by itself.
    Awake,
    Asleep,
    FailedItsTest,
}

impl Bank {
    fn stock(&self) -> MutexGuard<'_, Stock> {
        self.stock.lock().ignore_poison()
    }

    fn take_panics(&'static self) -> Option<usize> {
        let mut stock = self.stock();
        self.start_helper(&mut stock).ok()?;
        while let Helper::StartingSince(start) = stock.helper {
            // The helper cannot start while its creator holds the lock of the loader.
            let patience = PATIENCE_WITH_THREADS.checked_sub(start.elapsed())?;
            stock = self.is_restocked.wait_timeout(stock, patience).ignore_poison().0;
            // This thread is no user yet, so the helper may have started, found none, and ended again.
            self.start_helper(&mut stock).ok()?;
        }
        if stock.helper == Helper::FailedItsTest {
            return None;
        }
        stock.users += 1;
        let mut count = 0;
        while thread::panicking() {
            stock = self.demand(stock, |thrown| thrown > 0);
            stock.finish_one();
            count += 1;
        }
        Some(count)
    }

    fn return_panics(&'static self, count: usize) {
        let mut stock = self.stock();
        // Only a child process that was forked since the panics were taken has no helper here.
        if let Err(error) = self.start_helper(&mut stock) {
            fatal(format_args!("a process that was forked while a panic was unwinding cannot go on: {error}"));
        }
        for _ in 0..count {
            stock = self.demand(stock, |thrown| thrown < PANIC_TOKENS);
            stock.throw_one();
        }
        stock.remove_user();
    }

    /// Waits until the number of thrown tokens `will_do`.
    fn demand<'a>(&self, mut stock: MutexGuard<'a, Stock>, will_do: fn(usize) -> bool) -> MutexGuard<'a, Stock> {
        loop {
            stock.is_in_demand = true;
            if stock.helper == Helper::Asleep || !will_do(stock.thrown) {
                self.is_needed.notify_one();
            }
            if will_do(stock.thrown) {
                return stock;
            }
            stock = self.is_restocked.wait(stock).ignore_poison();
        }
    }

    fn start_helper(&'static self, stock: &mut Stock) -> io::Result<()> {
        if stock.helper == Helper::Absent {
            if stock.tokens.is_empty() {
                stock.make_tokens()?;
            }
            stay_loaded();
            thread::Builder::new().name("marline-unwind".into()).stack_size(STACK).spawn(|| self.help())?;
            stock.helper = Helper::StartingSince(Instant::now());
        }
        Ok(())
    }

    /// The whole life of the helper.
    fn help(&self) {
        let mut stock = self.stock();
        stock.has_passed_test = stock.has_passed_test || stock.std_counts_as_expected();
        if !stock.has_passed_test {
            stock.helper = Helper::FailedItsTest;
            return self.is_restocked.notify_all();
        }
        loop {
            let wanted = if mem::take(&mut stock.is_in_demand) { PANIC_TOKENS / 2 } else { 0 };
            while stock.thrown != wanted {
                if stock.thrown < wanted { stock.throw_one() } else { stock.finish_one() }
            }
            self.is_restocked.notify_all();
            stock.helper = if wanted == 0 { Helper::Asleep } else { Helper::Awake };
            if wanted > 0 {
                stock = self.is_needed.wait_timeout(stock, TOKEN_LINGER).ignore_poison().0;
            } else if stock.users > 0 {
                stock = self.is_needed.wait(stock).ignore_poison();
            } else {
                stock = self.is_needed.wait_timeout(stock, KEEP_ALIVE).ignore_poison().0;
                if stock.users == 0 && !stock.is_in_demand {
                    stock.helper = Helper::Absent;
                    return;
                }
            }
        }
    }
}

impl Stock {
    /// A child process does not count the users that it has inherited.
    fn remove_user(&mut self) {
        self.users = self.users.saturating_sub(1);
    }

    /// Their memory is never freed.
    fn make_tokens(&mut self) -> io::Result<()> {
        let mapping = Mapping::new(PANIC_TOKENS * (STACK_GUARD + STACK))?;
        let make = |index| {
            let guard = mapping.start() + index * (STACK_GUARD + STACK);
            let stack =
                StackBounds { guard, limit: guard + STACK_GUARD, top: guard + STACK_GUARD + STACK, size: STACK };
            // SAFETY: the stack is a new part of the mapping.
            unsafe { guard_stack(&stack) }.map(|()| Token { stack, own: Context::default(), user: Context::default() })
        };
        self.tokens = (0..PANIC_TOKENS).map(make).collect::<io::Result<_>>()?;
        mem::forget(mapping);
        Ok(())
    }

    fn throw_one(&mut self) {
        #[inline(never)]
        fn throw() {
            panic::resume_unwind(Box::new(()))
        }
        #[inline(never)]
        fn pause(token: &Token) {
            // SAFETY: this runs on the token's stack, so the thrower is suspended in `user`.
            unsafe { token.own.switch(&token.user, 0) };
        }
        assert!(self.thrown < PANIC_TOKENS, "a finished token is in stock");
        let token = &self.tokens[(self.oldest + self.thrown) % PANIC_TOKENS];
        let life = move || {
            drop(panic::catch_unwind(panic::AssertUnwindSafe(|| {
                let _between_throw_and_catch = Defer(|| pause(token));
                throw();
            })));
            &raw const token.user
        };
        // SAFETY: the token is not thrown, so its stack is unused. At the end of its life a finisher is in `user`.
        unsafe { token.user.switch(&prepare(token.stack, life), 0) };
        self.thrown += 1;
    }

    /// Finishes the token that was thrown first.
    fn finish_one(&mut self) {
        self.thrown = self.thrown.checked_sub(1).expect("a thrown token is in stock");
        let token = &self.tokens[self.oldest];
        // SAFETY: the token is suspended between its throw and its catch, where any thread may resume it.
        unsafe { token.user.switch(&token.own, 0) };
        self.oldest = (self.oldest + 1) % PANIC_TOKENS;
    }

    /// Whether throws add up, and a catch takes one off the thread that makes it. The caller is not panicking.
    fn std_counts_as_expected(&mut self) -> bool {
        self.throw_one();
        self.throw_one();
        let swap_a_token = || {
            self.throw_one();

            self.finish_one();
            !thread::panicking()
        };
        // If the system refuses a second thread, the rest of the test has to do.
        let passes_between_threads = thread::scope(|threads| {
            let other = thread::Builder::new().stack_size(STACK).spawn_scoped(threads, swap_a_token);
            other.map_or(true, |other| other.join().unwrap_or(false))
        });
        self.finish_one();
        let adds_up = thread::panicking();
        self.finish_one();
        passes_between_threads && adds_up && !thread::panicking()
    }
}

struct Token {
    stack: StackBounds,
    /// Where the token is suspended while it is thrown.
    own: Context,
    /// The thread that is throwing or finishing it.
    user: Context,
}

// SAFETY: a thrown token's stack holds only the frames of this file and the exception, which is on the heap. None of
// those frames keeps the address of a thread-local over the switch, since the throw and the switch are out of line.
unsafe impl Send for Token {}

#[cfg(all(test, panic = "unwind", not(target_env = "msvc")))]
mod tests {
    use super::*;

    fn while_unwinding(mut f: impl FnMut()) {
        let unwind = panic::AssertUnwindSafe(|| {
            let _call = Defer(&mut f);
            panic::resume_unwind(Box::new(()))
        });
        assert!(panic::catch_unwind(unwind).is_err());
    }

    #[test]
    fn a_helper_that_ends_before_its_first_user_looks_is_started_again() {
        static OWN: std::sync::LazyLock<Bank> = std::sync::LazyLock::new(Bank::default);
        OWN.stock().helper = Helper::StartingSince(Instant::now());
        let end_helper = || {
            OWN.stock().helper = Helper::Absent;
            OWN.is_restocked.notify_all();
        };
        thread::scope(|threads| {
            threads.spawn(end_helper);
            assert_eq!(OWN.take_panics(), Some(0));
        });
        assert!(OWN.stock().helper != Helper::Absent);
        OWN.return_panics(0);
    }

    #[test]
    fn nested_panics_are_counted_hidden_and_put_back() {
        fn nest(depth: usize, seen: &mut Vec<(Option<usize>, bool, bool)>) {
            while_unwinding(|| {
                let hidden = hide();
                let (count, meanwhile) = (hidden.count(), thread::panicking());
                drop(hidden);
                seen.push((count, meanwhile, thread::panicking()));
                if depth < 2 * PANIC_TOKENS {
                    nest(depth + 1, seen);
                }
            });
        }
        let mut seen = Vec::new();
        nest(1, &mut seen);
        assert_eq!(seen, Vec::from_iter((1..=2 * PANIC_TOKENS).map(|count| (Some(count), false, true))));
        assert!(!thread::panicking());
    }
}
