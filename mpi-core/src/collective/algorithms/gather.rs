//! All-gather: with all telling all in one round, or by gathering at rank 0 for a broadcast, in one round
//! or up a binomial tree in ceil(log2 n).

use super::{Call, direct};
use crate::Result;
use crate::buffer::{bytes_of, bytes_of_mut};
use crate::collective::counts::Others;
use crate::collective::{Algorithm, Counts};
use bytemuck::Pod;

#[inline]
pub async fn direct(call: &Call, mine: &[u8], mut places: Others<'_, &mut [u8]>) -> Result<()> {
    if !call.has_one_other() {
        return Box::pin(direct::spread(call, call.parcel(mine), places)).await;
    }
    let (other, into) = places.next().unzip();
    call.swap(other, mine, other, into.unwrap_or_default()).await
}

/// This rank's items are in their place in `all`.
pub async fn to_rank_0<T: Pod + Send + Sync>(
    call: &Call,
    all: &mut [T],
    counts: Counts<'_>,
    algorithm: Algorithm,
) -> Result<()> {
    let (rank, size) = call.place();
    if algorithm == Algorithm::Star {
        let (mine, places) = counts.places(call, all);
        return match rank {
            0 => direct::exchange(call, std::iter::empty(), places).await,
            _ => call.send(0, bytes_of(mine)).await,
        };
    }
    let (start, mut half) = (|rank: usize| counts.before(rank.min(size)), 1);
    while rank & half == 0 && half < size {
        if rank + half < size {
            call.receive(rank + half, bytes_of_mut(&mut all[start(rank + half)..start(rank + 2 * half)]))
                .await?;
        }
        half *= 2;
    }
    if rank == 0 {
        Ok(())
    } else {
        call.send(rank - half, bytes_of(&all[start(rank)..start(rank + half)])).await
    }
}
