//! The collections that a loop can go over.

use std::ops::Range;

use super::owned::Owned;
use super::part::{Part, SliceMut};

/// What a parallel loop can go over. The items are those that a `for` loop would get. The trait is sealed.
///
/// | Collection | Item |
/// |---|---|
/// | `Range<usize>` | `usize` |
/// | `&[T]`, `&[T; N]`, `&Vec<T>` | `&T` |
/// | `&mut [T]`, `&mut [T; N]`, `&mut Vec<T>` | `&mut T` |
/// | `Vec<T>` | `T` |
/// | [`chunks`](super::chunks), [`chunks_mut`](super::chunks_mut) | `&[T]`, `&mut [T]` |
/// | [`zip`](super::zip), [`enumerate`](super::enumerate) | pairs |
/// | `from_rayon`, with the feature `rayon` | those of an indexed iterator of rayon's |
///
/// Collect any other iterator into a `Vec` first, or use [`stream`](super::stream).
///
/// ```
/// fn longest<'a>(words: impl marline::parallel::Items<Item = &'a String>) -> Option<usize> {
///     marline::parallel::map_reduce(words, String::len, usize::max)
/// }
/// assert_eq!(longest(&vec!["a".to_owned(), "abc".to_owned()]), Some(3));
/// ```
#[diagnostic::on_unimplemented(note = "use a `Range<usize>`, a slice or a `Vec`; collect any other iterator first")]
pub trait Items: Sealed {}

impl<I: Sealed> Items for I {}

pub trait Sealed: IntoIterator {
    /// Gives the items to `user`. They cannot be returned, since a part may borrow from this call.
    fn with_part<U: PartUser<Self::Item>>(self, user: U) -> U::Output;
}

/// A closure that is generic over the type of a part.
pub trait PartUser<Item> {
    type Output;

    fn call<P: Part<Item = Item>>(self, part: P) -> Self::Output;
}

/// Implements [`Sealed`] for collections that a function turns into their parts.
macro_rules! converts {
    ($([$($generics:tt)*] $collection:ty => $convert:expr;)*) => {$(
        impl<$($generics)*> Sealed for $collection {
            #[inline]
            fn with_part<U: PartUser<Self::Item>>(self, user: U) -> U::Output {
                user.call($convert(self))
            }
        }
    )*};
}

converts! {
    [] Range<usize> => std::convert::identity;
    ['a, T: Sync] &'a [T] => std::convert::identity;
    ['a, T: Sync] &'a Vec<T> => Vec::as_slice;
    ['a, T: Sync, const N: usize] &'a [T; N] => <[T; N]>::as_slice;
    ['a, T: Send] &'a mut [T] => SliceMut::new;
    ['a, T: Send] &'a mut Vec<T> => SliceMut::<T>::new;
    ['a, T: Send, const N: usize] &'a mut [T; N] => SliceMut::<T>::new;
}

impl<T: Send> Sealed for Vec<T> {
    fn with_part<U: PartUser<T>>(mut self, user: U) -> U::Output {
        user.call(Owned::drain(&mut self))
    }
}
