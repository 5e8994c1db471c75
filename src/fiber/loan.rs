//! The stacks that belong to no scheduler: those of fiber scopes and computations, and of a thread that is no worker.
//!
//! They come from one pool. Each thread keeps those that it has used as *spares*, so that it seldom takes the lock.
//! Nothing would trim them later, so when a scope or a call ends, the thread keeps only one, of at most the default
//! size.

use std::cell::RefCell;
use std::io;

use super::{Stack, StackPool, StackSize, raw};
use crate::base::tuning::{CACHED_STACKS, STACKS_KEPT_FOR_LOANS};
use crate::sys::fork::{self, PerProcess};

static POOL: PerProcess<StackPool> = PerProcess::new(|| StackPool::new(Some(STACKS_KEPT_FOR_LOANS)));

// A thread that has a stack here has been prepared to run fibers.
thread_local!(static SPARES: RefCell<Vec<Pooled>> = const { RefCell::new(Vec::new()) });

/// A stack that goes back to the pool when it is dropped.
struct Pooled {
    /// `None` only once this is being dropped.
    stack: Option<Stack>,
    generation: u32,
}

impl Pooled {
    fn take(size: StackSize) -> io::Result<Pooled> {
        if let Ok(Some(spare)) = SPARES.try_with(|spares| spares.borrow_mut().pop_if(|it| it.stack().size() == size)) {
            return Ok(spare);
        }
        raw::prepare_thread()?;
        Ok(Pooled { stack: Some(POOL.get().take(size)?), generation: fork::generation() })
    }

    fn stack(&mut self) -> &mut Stack {
        self.stack.as_mut().expect("the stack stays until the drop")
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        // The child of a `fork` has a new pool, and leaks the parent's with its stacks.
        if self.generation == fork::generation() {
            POOL.get().put(self.stack.take());
        }
    }
}

/// A stack, or by default none. When this is dropped the stack becomes a spare of its thread, or goes back to the pool
/// if the thread has enough or is ending.
#[derive(Default)]
pub(crate) struct Loan(Option<Pooled>);

impl Loan {
    /// The loan of a stack, and where that is.
    ///
    /// # Panics
    /// If the system has no stack to give, or this thread cannot run fibers.
    #[track_caller]
    pub(crate) fn take(size: StackSize) -> (Loan, crate::sys::StackBounds) {
        match Pooled::take(size).map(|mut pooled| (*pooled.stack().bounds(), pooled)) {
            Ok((bounds, pooled)) => (Loan(Some(pooled)), bounds),
            Err(error) => panic!("cannot make a fiber with a stack of {} bytes: {error}", size.bytes()),
        }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some(pooled) = self.0.take() {
            let _ = SPARES.try_with(|spares| {
                let mut spares = spares.borrow_mut();
                if spares.len() < CACHED_STACKS {
                    spares.push(pooled);
                }
            });
        }
    }
}

/// For the end of a scope or call: gives the pool all of this thread's spares but one small one.
pub(super) fn return_spares() {
    let _ = SPARES.try_with(|spares| {
        let mut spares = spares.borrow_mut();
        let kept = spares.pop_if(|newest| newest.stack().size() <= StackSize::default());
        spares.clear();
        spares.extend(kept);
    });
}

/// As [`StackPool::call_on_stack`], for a thread that is no worker.
pub(crate) fn call_on_stack(size: StackSize, f: &mut dyn FnMut()) -> io::Result<()> {
    let mut pooled = Pooled::take(size)?;
    raw::call_on(pooled.stack(), f);
    drop(Loan(Some(pooled)));
    return_spares();
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::cell::OnceCell;
    use std::sync::mpsc;
    use std::thread;

    use super::*;
    use crate::base::Defer;

    /// Where the stack of a new loan is. Each test has a size of its own, so that no other takes its stacks.
    fn borrow(kib: usize) -> usize {
        Loan::take(StackSize::or_panic(kib << 10)).1.top
    }

    #[test]
    fn a_thread_keeps_its_last_stack_to_itself() {
        let own = borrow(68);
        assert_ne!(thread::spawn(|| borrow(68)).join().unwrap(), own);
        assert_eq!(borrow(68), own);
    }

    #[test]
    fn a_thread_keeps_many_stacks_during_a_scope_and_one_small_one_after_it() {
        let spares = || SPARES.with_borrow(Vec::len);
        let scope = crate::fiber::Owned::<()>::new();
        drop(Vec::from_iter((0..2 * CACHED_STACKS).map(|_| Loan::take(StackSize::or_panic(76 << 10)))));
        assert_eq!(spares(), CACHED_STACKS);
        drop(scope);
        assert_eq!(spares(), 1);
        call_on_stack(StackSize::default().saturating_double(), &mut || ()).unwrap();
        assert_eq!(spares(), 0);
    }

    #[test]
    fn a_thread_local_destructor_gets_a_stack_before_or_after_the_spare_has_gone() {
        thread_local!(static LAST: OnceCell<Defer<Box<dyn FnMut()>>> = const { OnceCell::new() });
        for has_spare_first in [false, true] {
            let (sender, calls) = mpsc::channel();
            let call = move || call_on_stack(StackSize::or_panic(72 << 10), &mut || sender.send(()).unwrap()).unwrap();
            let life = move || {
                if has_spare_first {
                    borrow(72);
                }
                LAST.with(|last| _ = last.set(Defer(Box::new(call))));
                borrow(72);
            };
            thread::spawn(life).join().unwrap();
            assert_eq!(calls.iter().count(), 1);
        }
    }
}
