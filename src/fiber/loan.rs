//! The stacks that belong to no scheduler: those of fiber scopes and computations, and of a thread that is no worker.
//!
//! They come from one pool. Each thread keeps the last that it used, so code that needs one at a time takes no lock.

use std::cell::Cell;
use std::io;

use super::{Stack, StackPool, StackSize, raw};
use crate::base::tuning::STACKS_KEPT_FOR_LOANS;
use crate::sys::fork::{self, PerProcess};

static POOL: PerProcess<StackPool> = PerProcess::new(|| StackPool::new(Some(STACKS_KEPT_FOR_LOANS)));

// A thread that has a stack here has been prepared to run fibers.
thread_local!(static SPARE: Cell<Option<Pooled>> = const { Cell::new(None) });

/// A stack that goes back to the pool when it is dropped.
struct Pooled {
    /// `None` only once this is being dropped.
    stack: Option<Stack>,
    generation: u32,
}

impl Pooled {
    fn take(size: StackSize) -> io::Result<Pooled> {
        if let Ok(Some(mut spare)) = SPARE.try_with(Cell::take)
            && spare.stack().size() == size
        {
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

/// A stack, or by default none. When this is dropped the stack becomes its thread's spare, or goes back to the pool if
/// the thread is ending.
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
            let _ = SPARE.try_with(|spare| spare.set(Some(pooled)));
        }
    }
}

/// As [`StackPool::call_on_stack`], for a thread that is no worker.
pub(crate) fn call_on_stack(size: StackSize, f: &mut dyn FnMut()) -> io::Result<()> {
    let mut pooled = Pooled::take(size)?;
    raw::call_on(pooled.stack(), f);
    drop(Loan(Some(pooled)));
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
