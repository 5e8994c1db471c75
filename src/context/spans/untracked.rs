//! The stand-ins for `tracked.rs`, which says what each is for.

#[inline(always)]
pub(crate) fn are_tracked() -> bool {
    false
}

pub(crate) enum Inherited {}

impl Inherited {
    #[inline(always)]
    pub(crate) fn current() -> Option<Inherited> {
        None
    }

    pub(crate) fn run(&self, _: &mut dyn FnMut()) {
        match *self {}
    }
}

pub(crate) type Innermost = Option<std::convert::Infallible>;

pub(crate) fn innermost() -> Innermost {
    None
}

pub(crate) type Exited = [(); 0];

pub(crate) fn exit_inside(_: &Innermost) -> Exited {
    []
}

pub(crate) fn enter_again(_: &mut Exited) {}
