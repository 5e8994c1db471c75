//! The traits of [parallel iterators](crate::parallel). `use marline::prelude::*` takes the place of
//! `use rayon::prelude::*`.

#[doc(no_inline)]
pub use crate::parallel::{
    FromParallelIterator, IndexedParallelIterator, IntoParallelIterator, IntoParallelRefIterator,
    IntoParallelRefMutIterator, ParallelBridge, ParallelIterator, ParallelSlice, ParallelSliceMut,
};
