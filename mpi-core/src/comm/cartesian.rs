//! Ranks on a grid.

use super::{Comm, Strided};
use crate::buffer::zeroed_vec;
use crate::collective::Sending;
use crate::{Error, ErrorKind, Result};
use bytemuck::Pod;
use futures::TryFutureExt;
use std::borrow::Cow;
use std::ops::{Deref, Range};
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

/// A communicator whose ranks form a grid, in row-major order. It derefs to [`Comm`].
#[derive(Clone, Debug)]
pub struct CartComm<const N: usize> {
    comm: Comm,
    /// For halos, so that they cannot meet the user's receives.
    private: Comm,
    /// Each exchange has a tag of its own, so that several can be under way.
    exchanges: Arc<AtomicU32>,
    dims: [usize; N],
    periodic: [bool; N],
}

impl Comm {
    /// Arranges the ranks in a grid. Dimensions given as 0 are chosen to be as even as possible,
    /// largest first. It is a collective, and the ranks keep their numbers.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn cartesian<const N: usize>(
        &self,
        dims: [usize; N],
        periodic: [bool; N],
    ) -> impl Future<Output = Result<CartComm<N>>> + Send + use<N> {
        let (dims, comm, private) = (balance(dims, self.size()), self.duplicate(), self.duplicate());
        async move {
            Ok(CartComm {
                comm: comm.await?,
                private: private.await?,
                exchanges: Arc::default(),
                dims: dims?,
                periodic,
            })
        }
    }
}

fn balance<const N: usize>(mut dims: [usize; N], size: usize) -> Result<[usize; N]> {
    /// The falling factors of `product`, none above `most`, with the smallest first one.
    fn factors(product: usize, count: usize, most: usize) -> Option<Vec<usize>> {
        let Some(rest) = count.checked_sub(1) else { return (product == 1).then(Vec::new) };
        let mut firsts = (1..=most.min(product)).filter(|&first| product.is_multiple_of(first));
        firsts.find_map(|first| Some([vec![first], factors(product / first, rest, first)?].concat()))
    }
    let given = dims.iter().filter(|&&dim| dim > 0).fold(1usize, |product, &dim| product.saturating_mul(dim));
    let open = dims.iter().filter(|&&dim| dim == 0).count();
    let Some(chosen) = factors(size / given, open, size).filter(|_| size.is_multiple_of(given)) else {
        return Err(Error::new(
            ErrorKind::InvalidArgument,
            format!("{size} ranks do not fill a grid of {dims:?}"),
        ));
    };
    dims.iter_mut().filter(|dim| **dim == 0).zip(chosen).for_each(|(dim, chosen)| *dim = chosen);
    Ok(dims)
}

impl<const N: usize> CartComm<N> {
    /// The number of ranks along each dimension.
    pub fn dims(&self) -> [usize; N] {
        self.dims
    }

    /// This rank's place.
    pub fn coords(&self) -> [usize; N] {
        self.coords_of(self.rank())
    }

    /// A rank's place.
    pub fn coords_of(&self, rank: usize) -> [usize; N] {
        std::array::from_fn(|dim| rank / self.dims[dim + 1..].iter().product::<usize>() % self.dims[dim])
    }

    /// The rank at a place, if that is on the grid.
    pub fn rank_at(&self, coords: [usize; N]) -> Option<usize> {
        coords.iter().zip(self.dims).try_fold(0, |rank, (&at, dim)| (at < dim).then(|| rank * dim + at))
    }

    /// The rank `steps` further along `dim`, or `None` beyond an edge that is not periodic.
    pub fn neighbour(&self, dim: usize, steps: isize) -> Option<usize> {
        let mut coords = self.coords();
        let at = *coords.get(dim)? as i128 + steps as i128;
        coords[dim] =
            usize::try_from(if self.periodic[dim] { at.rem_euclid(self.dims[dim] as i128) } else { at })
                .ok()?;
        self.rank_at(coords)
    }

    /// Fills the ghost cells of a row-major array from the neighbours' edges, corners included.
    ///
    /// `shape` counts `width` ghost cells on every side. Those beyond an open edge are left alone.
    /// Every rank makes the same exchanges in the same order. If one is dropped unfinished, the
    /// neighbours' go on waiting.
    #[track_caller]
    pub fn exchange_halo<T: Pod + Send>(
        &self,
        field: &mut [T],
        shape: [usize; N],
        width: usize,
    ) -> impl Future<Output = Result<()>> {
        self.exchange(RowMajor { items: field, shape }, width, self.next_tag(), Location::caller())
    }

    pub(super) fn next_tag(&self) -> u32 {
        self.exchanges.fetch_add(1, Ordering::Relaxed)
    }

    pub(super) async fn exchange<T: Pod + Send>(
        &self,
        mut field: impl Field<T>,
        width: usize,
        tag: u32,
        source: &'static Location<'static>,
    ) -> Result<()> {
        let lengths = field.lengths()?;
        let Some(&shape) =
            lengths.first_chunk::<N>().filter(|shape| shape.iter().all(|&len| len / 3 >= width))
        else {
            let text =
                format!("an array of {lengths:?} has no inside of {N} dimensions at least {width} wide");
            return Err(Error::new(ErrorKind::InvalidArgument, text));
        };
        let items: usize = lengths.iter().product();
        for (dim, len) in shape.into_iter().enumerate().filter(|_| width > 0) {
            let (before, after) = (self.neighbour(dim, -1), self.neighbour(dim, 1));
            let edge =
                |to: Option<usize>, at| to.map_or(Ok(Cow::default()), |_| field.pack(dim, at..at + width));
            let edges = [(after, edge(after, len - 2 * width)?), (before, edge(before, width)?)];
            // Both edges leave before either is waited for, so a dimension takes one hop.
            let sends = edges.iter().filter(|(to, _)| to.is_some());
            let sending = Sending::start(sends.map(|(to, edge)| {
                self.private.send_recv_at(*to, edge, None, &mut [], tag, source).map_ok(drop)
            }))?;
            let count = items / len * width;
            let receives = async {
                let first = self.receive_edge::<T>(before, count, tag, source).await?;
                Ok([(0, first), (len - width, self.receive_edge(after, count, tag, source).await?)])
            };
            for (at, ghosts) in sending.and(receives).await? {
                ghosts.inspect(|ghosts| field.unpack(dim, at..at + width, ghosts));
            }
        }
        Ok(())
    }

    async fn receive_edge<T: Pod + Send>(
        &self,
        from: Option<usize>,
        count: usize,
        tag: u32,
        source: &'static Location<'static>,
    ) -> Result<Option<Vec<T>>> {
        let Some(from) = from else { return Ok(None) };
        let mut edge = zeroed_vec(count)?;
        let theirs = self.private.recv_at(from.into(), tag.into(), &mut edge, source).await?.count::<T>();
        let text = || format!("a neighbour's edge has {theirs} items, and this rank's {count}");
        (theirs == count).then_some(Some(edge)).ok_or_else(|| Error::new(ErrorKind::InvalidArgument, text()))
    }
}

/// An array that has ghost cells. Its `layers` along a dimension are packed in row-major order.
pub(super) trait Field<T: Pod> {
    fn lengths(&self) -> Result<&[usize]>;
    fn pack(&self, dim: usize, layers: Range<usize>) -> Result<Cow<'_, [T]>>;
    fn unpack(&mut self, dim: usize, layers: Range<usize>, packed: &[T]);
}

struct RowMajor<'a, T, const N: usize> {
    items: &'a mut [T],
    shape: [usize; N],
}

impl<T, const N: usize> RowMajor<'_, T, N> {
    /// Where the layers start, and how they go on.
    fn face(&self, dim: usize, layers: Range<usize>) -> (usize, Strided) {
        let (count, inner) =
            (self.shape[..dim].iter().product(), self.shape[dim + 1..].iter().product::<usize>());
        (
            layers.start * inner,
            Strided { count, block: layers.len() * inner, stride: self.shape[dim] * inner },
        )
    }
}

impl<T: Pod, const N: usize> Field<T> for RowMajor<'_, T, N> {
    fn lengths(&self) -> Result<&[usize]> {
        if self.shape.iter().try_fold(1usize, |items, &len| items.checked_mul(len)) == Some(self.items.len())
        {
            return Ok(&self.shape);
        }
        let text = format!("{} items are no array of {:?}", self.items.len(), self.shape);
        Err(Error::new(ErrorKind::InvalidArgument, text))
    }

    fn pack(&self, dim: usize, layers: Range<usize>) -> Result<Cow<'_, [T]>> {
        let (start, face) = self.face(dim, layers);
        let items = &self.items[start..];
        if face.count == 1 { Ok(items[..face.block].into()) } else { face.pack(items).map(Cow::Owned) }
    }

    fn unpack(&mut self, dim: usize, layers: Range<usize>, packed: &[T]) {
        let (start, face) = self.face(dim, layers);
        face.unpack(packed, &mut self.items[start..]);
    }
}

impl<const N: usize> Deref for CartComm<N> {
    type Target = Comm;

    fn deref(&self) -> &Comm {
        &self.comm
    }
}

#[cfg(test)]
mod tests {
    use super::balance;

    #[test]
    fn open_dimensions_are_as_even_as_possible() {
        assert_eq!(balance([0, 0], 72).unwrap(), [9, 8]);
        assert_eq!(balance([0, 0, 0], 7).unwrap(), [7, 1, 1]);
        assert_eq!(balance([0, 3, 0], 36).unwrap(), [4, 3, 3]);
        assert!(balance([4, 0], 6).is_err() && balance([2, 2], 8).is_err() && balance([8], 4).is_err());
    }
}
