//! rayon's indexed iterators as ours, through the `plumbing` that it offers for the purpose.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use rayon::iter::IndexedParallelIterator as RayonIterator;
use rayon::iter::plumbing::{Producer as RayonProducer, ProducerCallback};

use super::driver::Plan;
use super::plumbing::{Consumer, Producer, sources};
use crate::base::{SpinLock, impl_debug};
use crate::sync::Mutex;

/// The items of one of rayon's indexed iterators, and so of any crate that makes such, as ndarray does. It needs the
/// feature `rayon`.
///
/// The closures of its adaptors run as part of the items, on marline's workers, and may wait. This starts no thread of
/// rayon's, though an adaptor that runs a loop of its own does, as `skip` does. A `with_min_len` is respected. Each
/// item costs a call that is not inlined.
///
/// ```
/// use marline::parallel::{from_rayon, map};
/// use rayon::prelude::*;
///
/// let rises = [1, 4, 9, 16].par_windows(2).map(|pair| pair[1] - pair[0]).rev();
/// assert_eq!(map(from_rayon(rises), |rise| rise * 10), [70, 50, 30]);
/// ```
///
/// # Panics
/// A loop over the result panics if the iterator has more or fewer items than it reports.
pub fn from_rayon<I: RayonIterator>(iter: I) -> FromRayon<I> {
    FromRayon { len: iter.len(), iter: SpinLock::new(Some(iter)), cutter: AtomicPtr::default() }
}

/// rayon lends a producer, of a type that has no name, only to a callback. So the loop runs inside that.
pub struct FromRayon<I: RayonIterator> {
    len: usize,
    iter: SpinLock<Option<I>>,
    /// Points to a `&dyn Cutter` during `open`.
    cutter: AtomicPtr<()>,
}

impl_debug!([I: RayonIterator] FromRayon<I>, |it| { len: it.len } ..);

trait Cutter<T>: Sync {
    fn cut(&self, start: usize, end: usize) -> Box<dyn Iterator<Item = T> + '_>;
}

/// What is left of a producer, as pieces with their ends, by their starts.
impl<P: RayonProducer> Cutter<P::Item> for Mutex<BTreeMap<usize, (usize, P)>> {
    fn cut(&self, start: usize, end: usize) -> Box<dyn Iterator<Item = P::Item> + '_> {
        let mut pieces = self.lock();
        // A split that has panicked has lost its piece, and is about to cancel the loop.
        let first = pieces.range(..=start).next_back().filter(|(_, piece)| piece.0 >= end).map(|(&first, _)| first);
        let Some((first, (last, mut piece))) = first.and_then(|first| pieces.remove_entry(&first)) else {
            crate::context::cancel::throw()
        };
        if end < last {
            let (wanted, after) = piece.split_at(end - first);
            pieces.insert(end, (last, after));
            piece = wanted;
        }
        if first < start {
            let (before, wanted) = piece.split_at(start - first);
            pieces.insert(first, (start, before));
            piece = wanted;
        }
        drop(pieces);
        Box::new(piece.into_iter())
    }
}

impl<I: RayonIterator> FromRayon<I> {
    fn cutter(&self) -> *const &dyn Cutter<I::Item> {
        self.cutter.load(Relaxed).cast()
    }
}

const TOO_MANY: &str = "a rayon iterator has more items than it reports";

sources! {
    impl[I: RayonIterator] FromRayon<I> => I::Item {
        |it| it.len,
        |start, end| {
            // SAFETY: the items are made and dropped during `open`, and the cutter lasts until that returns.
            exactly(end - start, unsafe { *it.cutter() }.cut(start, end))
        },
        fn open(&self, plan: Plan<'_>, run_loop: &mut dyn FnMut(Plan<'_>)) {
            let iter = self.iter.lock().take().expect("an iterator is in one loop");
            iter.with_producer(Open { source: self, plan, run_loop });
        }
    }
}

/// The `items`, which panic if there are not `len` of them.
fn exactly<T>(len: usize, mut items: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
    (0..len).map(move |index| {
        let item = items.next().expect("a rayon iterator has fewer items than it reports");
        assert!(index + 1 < len || items.next().is_none(), "{TOO_MANY}");
        item
    })
}

struct Open<'a, 'b, I: RayonIterator> {
    source: &'a FromRayon<I>,
    plan: Plan<'b>,
    run_loop: &'a mut dyn FnMut(Plan<'_>),
}

impl<I: RayonIterator> ProducerCallback<I::Item> for Open<'_, '_, I> {
    type Output = ();

    fn callback<P: RayonProducer<Item = I::Item>>(self, producer: P) {
        if self.source.len == 0 {
            assert!(producer.into_iter().next().is_none(), "{TOO_MANY}");
            return (self.run_loop)(self.plan);
        }
        let min_len = self.plan.min_len.max(producer.min_len());
        let pieces = Mutex::new(BTreeMap::from([(0, (self.source.len, producer))]));
        let cutter: &dyn Cutter<I::Item> = &pieces;
        self.source.cutter.store((&raw const cutter).cast_mut().cast(), Relaxed);
        (self.run_loop)(Plan { min_len, ..self.plan });
    }
}
