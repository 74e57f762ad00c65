//! Barrier: by dissemination (Hensgen, Finkel and Manber, 1988) in ceil(log2 n) rounds of one message;
//! through rank 0 in two rounds, which needs only n - 1 links; or with all telling all in one.

use super::{Boxed, Call};
use crate::Result;
use crate::collective::Algorithm;

pub fn barrier(call: &Call, algorithm: Algorithm) -> Boxed<'_, ()> {
    Box::pin(async move {
        match algorithm {
            Algorithm::Star => {
                enter(call).await?;
                release(call).await
            }
            Algorithm::Direct => {
                tell_all(call).await?;
                hear_all(call).await
            }
            _ => disseminate(call).await,
        }
    })
}

#[inline]
pub async fn disseminate(call: &Call) -> Result<()> {
    let ((rank, size), mut distance) = (call.place(), 1);
    let wrap = |rank: usize| if rank < size { rank } else { rank - size };
    while distance < size {
        call.swap(Some(wrap(rank + distance)), &[], Some(wrap(rank + size - distance)), &mut []).await?;
        distance *= 2;
    }
    Ok(())
}

/// Finishes on rank 0 once all have called it.
pub async fn enter(call: &Call) -> Result<()> {
    if call.place().0 == 0 { hear_all(call).await } else { call.send(0, &[]).await }
}

/// Finishes once rank 0 has called it.
pub async fn release(call: &Call) -> Result<()> {
    if call.place().0 == 0 { tell_all(call).await } else { call.receive(0, &mut []).await }
}

async fn tell_all(call: &Call) -> Result<()> {
    for other in call.others() {
        call.send(other, &[]).await?;
    }
    Ok(())
}

pub async fn hear_all(call: &Call) -> Result<()> {
    for other in call.others() {
        call.receive(other, &mut []).await?;
    }
    Ok(())
}
