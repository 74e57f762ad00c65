//! Broadcast: down a binomial tree in ceil(log2 n) rounds, straight from the root, or by scattering
//! shares that all then swap (van de Geijn), in which no rank sends more than twice the data.

use super::{Call, direct};
use crate::Result;
use crate::codec::Encoding;
use crate::collective::Algorithm;
use crate::collective::selection::Job;

/// Whom a rank hears from, and whom it tells.
#[inline]
fn relatives(
    call: &Call,
    root: usize,
    algorithm: Algorithm,
) -> (Option<usize>, impl Iterator<Item = usize> + Send) {
    let (rank, size) = call.place();
    let wrap = move |rank: usize| if rank < size { rank } else { rank - size };
    let (place, is_star) = (wrap(rank + size - root), algorithm == Algorithm::Star);
    let parent = (place > 0).then(|| if is_star { root } else { wrap(root + (place & (place - 1))) });
    let below = match place {
        0 if is_star => size,
        0 => size.next_power_of_two(),
        _ if is_star => 1,
        _ => 1 << place.trailing_zeros(),
    };
    let distances = std::iter::successors(Some(below), move |&far| {
        Some(if is_star { far - 1 } else { far / 2 }).filter(|&near| near > 0)
    });
    (
        parent,
        distances
            .skip(1)
            .filter(move |distance| place + distance < size)
            .map(move |distance| wrap(rank + distance)),
    )
}

/// All ranks know the length.
#[inline]
pub async fn sized(call: &Call, root: usize, bytes: &mut [u8]) -> Result<()> {
    let algorithm = call.select(Job::Broadcast, bytes.len());
    if algorithm == Algorithm::Shared {
        return Box::pin(by_shares(call, root, bytes)).await;
    }
    let (parent, children) = relatives(call, root, algorithm);
    if let Some(parent) = parent {
        call.receive(parent, bytes).await?;
    }
    for child in children {
        call.send(child, bytes).await?;
    }
    Ok(())
}

async fn by_shares(call: &Call, root: usize, bytes: &mut [u8]) -> Result<()> {
    let (rank, size) = call.place();
    let mut shares = direct::split_mut(bytes, direct::even_shares(bytes.len(), size));
    if rank == root {
        direct::exchange(call, |to| Some(&*shares[to]), []).await?;
        return direct::exchange(call, |_| Some(&*shares[root]), []).await;
    }
    let mine = std::mem::take(&mut shares[rank]);
    call.receive(root, mine).await?;
    direct::exchange(call, |to| (to != root).then_some(&*mine), shares.into_iter().enumerate()).await
}

/// Only the root knows the length.
#[inline]
pub async fn of_any_length(call: &Call, root: usize, mut bytes: Encoding) -> Result<Encoding> {
    let (parent, children) = relatives(call, root, call.select(Job::Broadcast, 0));
    if let Some(parent) = parent {
        bytes = call.receive_any(parent).await?;
    }
    for child in children {
        call.send(child, &bytes).await?;
    }
    Ok(bytes)
}
