//! Barrier by dissemination (Hensgen, Finkel and Manber, 1988): ceil(log2 n) rounds of one message.

use super::Call;
use crate::Result;

#[inline]
pub(super) async fn dissemination(call: &Call) -> Result<()> {
    let (rank, size) = call.place();
    let mut distance = 1;
    while distance < size {
        let wrap = |rank: usize| if rank < size { rank } else { rank - size };
        call.signal(wrap(rank + distance), wrap(rank + size - distance)).await?;
        distance *= 2;
    }
    Ok(())
}
