//! The task-local values of one strand.

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;

use crate::base::Id;

/// Each value with its key, oldest first.
#[derive(Default)]
pub(super) struct Locals(RefCell<Vec<(Id, Rc<dyn Any>)>>);

impl Locals {
    pub(super) fn get(&self, key: Id) -> Option<Rc<dyn Any>> {
        self.0.borrow().iter().find(|(held, _)| *held == key).map(|(_, value)| Rc::clone(value))
    }

    pub(super) fn push(&self, key: Id, value: Rc<dyn Any>) {
        self.0.borrow_mut().push((key, value));
    }

    pub(super) fn pop(&self) -> Option<Rc<dyn Any>> {
        self.0.borrow_mut().pop().map(|(_, value)| value)
    }

    pub(super) fn len(&self) -> usize {
        self.0.borrow().len()
    }

    pub(super) fn swap(&self, other: &Locals) {
        self.0.swap(&other.0);
    }
}
