//! Everything that differs between processors and operating systems. Policy stays above this layer.
#![allow(unsafe_code)]

mod cpu_clock;
pub(crate) mod fork;
mod loader;
#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod os;
pub(crate) mod panic_count;
pub(crate) mod sanitizer;
mod stack;
mod switch;

pub(crate) use cpu_clock::CpuClock;
pub(crate) use loader::stay_loaded;
pub(crate) use os::{
    DISCARD_KEEPS_GUARDS, Mapping, affinity, discard_pages, fence, guard_in_bulk, guard_stack, lower_thread_priority,
    own_parallelism, page_size, park, watch_for_overflow,
};
pub(crate) use stack::StackBounds;
pub(crate) use switch::shadow_stack::check_shadow_stack;
pub(crate) use switch::{Context, prepare};

/// Is called, inside the fault handler, with the address of a fault and a way to write to standard error. It ends the
/// process if the fault is a fiber's overflow.
pub(crate) type OnFault = fn(address: usize, write: &dyn Fn(&[u8]));
