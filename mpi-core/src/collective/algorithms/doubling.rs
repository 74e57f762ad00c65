//! All-reduce by recursive doubling: ceil(log2 n) rounds, each with all the data.
//!
//! Each round joins two aligned blocks of ranks. Where the right block is short, its ranks serve the
//! left one's in turn.

use super::Call;
use super::operand::{Operand, Side};
use crate::Result;

#[inline]
pub async fn all_reduce(call: &Call, operand: &mut impl Operand) -> Result<()> {
    let (rank, size) = call.place();
    let mut half = 1;
    while half < size {
        let left = rank & !(2 * half - 1);
        let right = left + half;
        if right < size {
            let (on_right, bytes) = (half.min(size - right), operand.bytes()?);
            let (partner, to, side) = match rank - left {
                place if place >= half => (rank - half, Some(rank - half), Side::Left),
                place if place < on_right => (rank + half, Some(rank + half), Side::Right),
                place => (right + place % on_right, None, Side::Right),
            };
            let (theirs, _) = call.swap_any(to, bytes, Some(partner)).await?;
            let mut other = partner + on_right;
            while side == Side::Left && other < right {
                call.send(other, bytes).await?;
                other += on_right;
            }
            operand.absorb(call, &theirs, side)?;
        }
        half *= 2;
    }
    Ok(())
}
