//! What the running code is to a scheduler, which decides whether it may wait for all of that scheduler's tasks.

use std::ops::ControlFlow::{Break, Continue};

use super::header::Header;
use crate::base::Id;
use crate::context;
use crate::runtime::Runtime;

/// In the order of how closely the caller is bound to the scheduler.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum CallerKind {
    Outsider,
    /// One of its main tasks, outside any `join`.
    MainTask,
    /// Other work that must end before its threads can, such as a side of a `join` or a thread hook.
    OtherWork,
    /// One of its ordinary tasks, or work that one is waiting for.
    Task,
}

pub(crate) fn caller_kind(runtime: &Runtime) -> CallerKind {
    context::with_current(|caller| {
        let (mut kind, strand) = (CallerKind::Outsider, Id::of(caller.strand_root()));
        caller.walk_up(|region| {
            if region.env().scheduler == Some(runtime.erased()) {
                kind = kind.max(match region.env().task.map(Header::of) {
                    Some(task) if !task.state.is_main() => CallerKind::Task,
                    Some(main) if main.region_id() == Some(strand) => CallerKind::MainTask,
                    _ => CallerKind::OtherWork,
                });
            }
            if kind == CallerKind::Task { Break(()) } else { Continue(()) }
        });
        kind
    })
}
