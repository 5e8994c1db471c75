//! The stand-ins for `tracked.rs`, which says what each is for.

pub(crate) fn are_tracked() -> bool {
    false
}

pub(crate) enum Inherited {}

impl Inherited {
    pub(crate) fn current() -> Option<Inherited> {
        None
    }

    pub(crate) fn run(&self, _: &mut dyn FnMut()) {
        match *self {}
    }
}

#[derive(Default)]
pub(crate) struct Innermost(());

impl Innermost {
    pub(crate) fn now() -> Innermost {
        Innermost(())
    }
}

pub(crate) struct Exited;

pub(crate) fn exit_inside(_: &Innermost) -> Exited {
    Exited
}

impl Exited {
    pub(crate) fn is_empty(&self) -> bool {
        true
    }

    pub(crate) fn enter_again(&mut self) {}
}
