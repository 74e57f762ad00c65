//! Barrier by dissemination (Hensgen, Finkel and Manber, 1988): ceil(log2 n) rounds of one message.

use super::Call;
use crate::Result;

#[inline]
pub(super) async fn dissemination(call: &Call) -> Result<()> {
    let (rank, size) = call.place();
    let mut distance = 1;
    while distance < size {
        let wrap = |rank: usize| if rank < size { rank } else { rank - size };
        call.signal(Some(wrap(rank + distance)), Some(wrap(rank + size - distance))).await?;
        distance *= 2;
    }
    Ok(())
}

/// All report to rank 0, which then releases them: two rounds, and only n - 1 links.
pub(super) async fn star(call: &Call) -> Result<()> {
    let (rank, size) = call.place();
    if rank != 0 {
        return call.signal(Some(0), Some(0)).await;
    }
    for other in 1..size {
        call.signal(None, Some(other)).await?;
    }
    for other in 1..size {
        call.signal(Some(other), None).await?;
    }
    Ok(())
}
