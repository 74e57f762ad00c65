//! Barrier: by dissemination (Hensgen, Finkel and Manber, 1988) in ceil(log2 n) rounds of one message,
//! or through rank 0 in two rounds, which needs only n - 1 links.

use super::Call;
use crate::Result;
use crate::collective::Algorithm;
use crate::collective::selection::Job;

#[inline]
pub async fn barrier(call: &Call) -> Result<()> {
    let (rank, size) = call.place();
    if call.select(Job::Barrier, 0) != Algorithm::Star {
        let (mut distance, wrap) = (1, |rank: usize| if rank < size { rank } else { rank - size });
        while distance < size {
            call.swap(Some(wrap(rank + distance)), &[], Some(wrap(rank + size - distance)), &mut []).await?;
            distance *= 2;
        }
    } else if rank == 0 {
        for other in 1..size {
            call.receive(other, &mut []).await?;
        }
        for other in 1..size {
            call.send(other, &[]).await?;
        }
    } else {
        call.swap(Some(0), &[], Some(0), &mut []).await?;
    }
    Ok(())
}
