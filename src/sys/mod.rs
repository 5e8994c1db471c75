//! Everything that differs between processors and operating systems. Policy stays above this layer.
#![allow(unsafe_code)]

mod cpu_clock;
pub(crate) mod fork;
mod loader;
pub(crate) mod panic_count;
pub(crate) mod sanitizer;
mod stack;
mod switch;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

pub(crate) use cpu_clock::CpuClock;
pub(crate) use loader::stay_loaded;
pub(crate) use os::{
    DISCARD_KEEPS_GUARDS, Mapping, STACK_HEADER, affinity, discard_pages, fence, guard_stack, lower_thread_priority,
    own_parallelism, page_size, park, watch_for_overflow,
};
pub(crate) use stack::StackBounds;
pub(crate) use switch::{Context, check_shadow_stack};
#[cfg(unix)]
use unix as os;
#[cfg(any(target_os = "linux", target_os = "android"))]
pub(crate) use unix::guard_in_bulk;
#[cfg(windows)]
use windows as os;

/// Only Linux has a call for this, so no stack is done.
#[cfg(not(any(target_os = "linux", target_os = "android")))]
pub(crate) unsafe fn guard_in_bulk<'a>(_stacks: impl Iterator<Item = &'a StackBounds>) -> usize {
    0
}

/// Is called, inside the fault handler, with the address of a fault and a way to write to standard error. It ends the
/// process if the fault is a fiber's overflow.
pub(crate) type OnFault = fn(address: usize, write: &dyn Fn(&[u8]));
