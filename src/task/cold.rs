//! The parts of a task that most never need, made on first use.

use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use super::TaskId;
use crate::fiber::StackSize;
use crate::wait::{Readiness, WaitQueue};

#[derive(Default)]
pub(super) struct Joiners {
    pub(super) finished: bool,
    pub(super) waker: Option<Waker>,
}

impl Readiness for Joiners {
    fn is_ready(&self, _: usize, _: &dyn Fn(usize) -> bool) -> bool {
        self.finished
    }
}

#[derive(Default)]
pub(super) struct ColdFields {
    pub(super) id: OnceLock<TaskId>,
    pub(super) name: Option<Arc<str>>,
    pub(super) stack_size: Option<StackSize>,
    pub(super) joiners: WaitQueue<Joiners>,
}

/// Null, an owned [`ColdFields`], or a borrowed name that is tagged with `BORROWED`.
#[derive(Default)]
pub(super) struct ColdSlot(AtomicPtr<ColdFields>);

const BORROWED: usize = 1;

fn tagged(name: &String) -> *mut ColdFields {
    ptr::from_ref(name).cast_mut().map_addr(|address| address | BORROWED).cast()
}

impl ColdSlot {
    pub(super) fn new(name: Option<Arc<str>>, stack_size: Option<StackSize>) -> ColdSlot {
        ColdSlot(AtomicPtr::new(Box::into_raw(Box::new(ColdFields { name, stack_size, ..ColdFields::default() }))))
    }

    /// # Safety
    /// After the name has gone, the slot is only dropped, unless `get` was called in time.
    pub(super) unsafe fn borrowing(name: &String) -> ColdSlot {
        ColdSlot(AtomicPtr::new(tagged(name)))
    }

    /// Swaps one borrowed name for another. False if the `ColdFields` has been made.
    ///
    /// # Safety
    /// As for [`ColdSlot::borrowing`], for both names.
    pub(super) unsafe fn rename(&self, name: &String) -> bool {
        let word = self.0.load(Relaxed);
        word.addr() & BORROWED != 0 && self.0.compare_exchange(word, tagged(name), AcqRel, Relaxed).is_ok()
    }

    /// The word, and what it refers to.
    #[inline(always)]
    fn load(&self) -> (*mut ColdFields, Option<&ColdFields>, Option<&String>) {
        let word = self.0.load(Acquire);
        // SAFETY: once made, the fields stay until the slot is dropped. For a name, see the contract of `borrowing`.
        unsafe {
            if word.addr() & BORROWED == 0 {
                (word, word.as_ref(), None)
            } else {
                (word, None, word.byte_sub(BORROWED).cast::<String>().as_ref())
            }
        }
    }

    pub(super) fn if_made(&self) -> Option<&ColdFields> {
        self.load().1
    }

    /// It does not allocate.
    pub(super) fn name(&self) -> Option<&str> {
        let (_, cold, borrowed) = self.load();
        cold.and_then(|cold| cold.name.as_deref()).or(borrowed.map(String::as_str))
    }

    /// Makes the fields if need be, with a copy of a borrowed name.
    pub(super) fn get(&self) -> &ColdFields {
        loop {
            let (word, cold, borrowed) = self.load();
            if let Some(cold) = cold {
                return cold;
            }
            let mut made = ColdSlot::new(borrowed.map(|name| name.as_str().into()), None);
            if self.0.compare_exchange(word, *made.0.get_mut(), AcqRel, Relaxed).is_ok() {
                std::mem::forget(made);
            }
        }
    }
}

impl Drop for ColdSlot {
    #[inline(always)]
    fn drop(&mut self) {
        let word = *self.0.get_mut();
        if !word.is_null() && word.addr() & BORROWED == 0 {
            // SAFETY: the slot owns the box.
            drop(unsafe { Box::from_raw(word) });
        }
    }
}
