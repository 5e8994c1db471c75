//! What one strand keeps for itself: its task-local values, and the number by which a `Monitor` knows it.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::base::Id;

#[derive(Default)]
pub(super) struct Locals {
    /// Each value with its key, oldest first.
    values: RefCell<Vec<(Id, Rc<dyn Any>)>>,
    /// Zero until somebody asks for it.
    serial: Cell<u64>,
}

impl Locals {
    #[inline]
    pub(super) fn get(&self, key: Id) -> Option<Rc<dyn Any>> {
        self.values.borrow().iter().find(|(held, _)| *held == key).map(|(_, value)| Rc::clone(value))
    }

    pub(super) fn push(&self, key: Id, value: Rc<dyn Any>) {
        self.values.borrow_mut().push((key, value));
    }

    pub(super) fn pop(&self) -> Option<Rc<dyn Any>> {
        self.values.borrow_mut().pop().map(|(_, value)| value)
    }

    pub(super) fn len(&self) -> usize {
        self.values.borrow().len()
    }

    pub(super) fn serial(&self) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        if self.serial.get() == 0 {
            self.serial.set(NEXT.fetch_add(1, Relaxed));
        }
        self.serial.get()
    }

    /// Moves the values and the number of `other` here.
    pub(super) fn take_over(&self, other: &Locals) {
        self.values.swap(&other.values);
        self.serial.set(other.serial.get());
    }

    /// Frees the table, which is empty.
    pub(super) fn shrink(&self) {
        self.values.borrow_mut().shrink_to_fit();
    }
}
