//! What a loop can make of its items.

use std::convert::Infallible;
use std::iter::{self, Product, Sum};
use std::marker::PhantomData;
use std::ops::ControlFlow;

use super::merge::Needs;
use super::plumbing::{Batch, Consumer, keep};

/// Implements [`Consumer`] with no state, from what it does with a run's items and with two outputs.
macro_rules! consumers {
    ($(impl[$($generics:tt)*] $consumer:ty: $item:ty => $output:ty {
        $needs:expr, |$this:pat_param, $before:pat_param, $items:pat_param| $consume:expr,
        |$same:pat_param, $left:pat_param, $right:pat_param| $merge:expr $(, $($extra:item)+)?
    })*) => {$(
        impl<$($generics)*> Consumer<$item> for $consumer {
            type Output = $output;
            type State = ();

            const NEEDS: Needs = $needs;

            #[inline]
            fn consume(&self, batch: Batch<'_, (), $output, impl Iterator<Item = $item>>) -> Option<$output> {
                let ($this, $before, $items) = (self, batch.before, batch.items);
                $consume
            }

            #[inline]
            fn merge(&self, $left: $output, $right: $output) -> $output {
                let $same = self;
                $merge
            }

            $($($extra)+)?
        }
    )*};
}

pub(super) struct ForEach<F>(pub(super) F);
pub(super) struct Count;
pub(super) struct FindMap<F>(pub(super) F);
/// `IS_FIXED` says that the grouping may matter.
pub(super) struct Reduce<F, const IS_FIXED: bool>(pub(super) F);

/// Collects each stretch of items in a `B` of its own.
pub(super) struct Gather<B>(pub(super) PhantomData<fn() -> B>);

consumers! {
    impl[T, F: Fn(T) + Sync] ForEach<F>: T => Infallible {
        Needs::NONE,
        |ForEach(f), _, items| {
            items.for_each(f);
            None
        },
        |_, left, _| left
    }

    impl[T] Count: T => usize {
        Needs::NONE,
        |_, before, items| Some(before.unwrap_or(0) + items.count()),
        |_, left, right| left + right
    }

    impl[T, R: Send, F: Fn(T) -> Option<R> + Sync] FindMap<F>: T => R {
        Needs { may_end_early: true, ..Needs::NONE },
        |FindMap(f), before, mut items| keep(before.or_else(|| items.find_map(f)), items),
        |_, left, right| keep(left, right),
        #[inline]
        fn is_final(_: &R) -> bool {
            true
        }
    }

    impl[T: Send, F: Fn(T, T) -> T + Sync, const IS_FIXED: bool] Reduce<F, IS_FIXED>: T => T {
        Needs::to_combine::<T>(IS_FIXED),
        |Reduce(op), before, mut items| {
            let first = before.or_else(|| items.next())?;
            Some(items.fold(first, op))
        },
        |Reduce(op), left, right| op(left, right)
    }



    impl[T, B: Default + Extend<T> + Send] Gather<B>: T => Vec<B> {
        Needs::NONE,
        |_, before, items| {
            let mut stretches = before.unwrap_or_default();
            // It is taken out, so that the compiler can keep it in registers.
            let mut last = stretches.pop().unwrap_or_default();
            items.for_each(|item| last.extend([item]));
            stretches.push(last);
            Some(stretches)
        },
        |_, mut left, mut right| {
            left.append(&mut right);
            left
        }
    }
}

/// Defines a consumer from one of std's two traits for totals, and its method.
macro_rules! total {
    ($name:ident, $trait:ident, $total:ident) => {
        pub(super) struct $name<S>(pub(super) PhantomData<fn() -> S>);

        consumers! {
            // A total that goes on takes its items one at a time, so that the grouping is that of one long call.
            impl[T, S: $trait<T> + $trait + Send] $name<S>: T => S {
                Needs::to_combine::<S>(true),
                |this, before, items| Some(match before {
                    None => items.$total(),
                    Some(all) => items.fold(all, |all, it| Consumer::<T>::merge(this, all, iter::once(it).$total())),
                }),
                |_, left, right| iter::once(left).chain(iter::once(right)).$total()
            }
        }
    };
}

total!(Add, Sum, sum);
total!(Multiply, Product, product);

/// What a closure of `try_for_each` may give.
pub trait Try: Send {
    const SUCCESS: Self;

    fn is_success(&self) -> bool;
}

macro_rules! tries {
    ($([$($generics:tt)*] $outcome:ty: $($success:ident)::+;)*) => {$(
        impl<$($generics)*> Try for $outcome {
            const SUCCESS: Self = $($success)::+(());

            #[inline]
            fn is_success(&self) -> bool {
                matches!(self, $($success)::+(()))
            }
        }
    )*};
}

tries! {
    [E: Send] Result<(), E>: Ok;
    [] Option<()>: Some;
    [B: Send] ControlFlow<B>: ControlFlow::Continue;
}
