//! Taking the backtraces of parked fibers. Each is resumed for just long enough to take its own, and comes straight
//! back.

use std::backtrace::Backtrace;
use std::cell::Cell;
use std::collections::HashMap;
use std::ptr;

use super::Worker;
use super::fibers::Fiber;

use crate::fiber::raw;
use crate::runtime::inspect::TaskBacktrace;

/// How many fibers of one thread that wait at one line give a backtrace.
const MOST_FOR_ONE_SITE: usize = 64;

/// The fiber to go back to, and the place for the backtrace.
#[derive(Default)]
pub(super) struct Exchange {
    asker: Cell<*const Fiber>,
    answer: Cell<Option<Backtrace>>,
}

impl Worker {
    pub(super) fn is_asked_for_backtraces(&self) -> bool {
        !self.shared.backtrace_requests.is_empty()
    }

    pub(crate) fn answer_backtrace_requests(&self) {
        for request in self.shared.backtrace_requests.take() {
            let mut taken = HashMap::new();
            // SAFETY: this is the registry's owner, and no fiber gets any further while it looks.
            let parked =
                unsafe { self.registry.registry().entries().map(|it| it.records().next().zip(it.parked_in())) };
            for (record, (waiter, wait)) in parked.flatten() {
                let count = taken.entry(wait.site).or_insert(0);
                *count += 1;
                if *count <= MOST_FOR_ONE_SITE {
                    // SAFETY: the fiber is parked.
                    let backtrace = self.backtrace_of(unsafe { Fiber::waiting_in(waiter) });
                    let _ = request.send(TaskBacktrace { record: record.id, site: wait.site, backtrace });
                }
            }
        }
    }

    fn backtrace_of(&self, parked: &Fiber) -> Backtrace {
        let me = self.running();
        if !ptr::eq(parked, me) {
            self.backtrace_exchange.asker.set(me);
            // SAFETY: every fiber but the running one is suspended, and calls `give_backtrace_if_asked` when resumed.
            unsafe { raw::switch(&me.context, &raw const parked.context) };
        }
        self.backtrace_exchange.answer.take().unwrap_or_else(Backtrace::force_capture)
    }

    /// For a fiber that has just been switched to.
    #[inline(always)]
    pub(super) fn give_backtrace_if_asked(&self, me: &Fiber) {
        #[cold]
        fn give(exchange: &Exchange, me: &Fiber) {
            // SAFETY: the asker is suspended in `backtrace_of` until this switches back.
            while let Some(asker) = unsafe { exchange.asker.take().as_ref() } {
                exchange.answer.set(Some(Backtrace::force_capture()));
                // SAFETY: as above.
                unsafe { raw::switch(&me.context, &raw const asker.context) };
            }
        }
        if me.entry.is_parked() {
            give(&self.backtrace_exchange, me);
        }
    }
}
