//! Scan by recursive doubling: ceil(log2 n) rounds, each with all the data.
//!
//! Ranks swap the totals of their blocks. A rank's prefix is then the tree over the ranks up to it.

use super::Call;
use super::operand::{Operand, Side};
use crate::Result;
use crate::codec::Encoding;

/// Leaves the prefix in the operand, except on rank 0 of an exclusive scan.
pub async fn scan(call: &Call, operand: &mut dyn Operand, inclusive: bool) -> Result<()> {
    let (rank, size) = call.place();
    // The totals of the blocks to the left, nearest first.
    let mut parts = Vec::new();
    if inclusive {
        parts.push(Encoding::from(operand.bytes()?));
    }
    let mut half = 1;
    while half < size {
        let partner = rank ^ half;
        // A total that takes in the last rank is on nobody's left.
        let is_needed = rank | (2 * half - 1) < size - 1;
        if is_needed || partner < rank {
            let (theirs, _) =
                call.swap_any(is_needed.then_some(partner), operand.bytes()?, Some(partner)).await?;
            if is_needed {
                operand.absorb(call, &theirs, if partner < rank { Side::Left } else { Side::Right })?;
            }
            parts.extend((partner < rank).then_some(theirs));
        } else if partner < size {
            call.send(partner, operand.bytes()?).await?;
        }
        half *= 2;
    }
    let Some((nearest, farther)) = parts.split_first() else { return Ok(()) };
    operand.replace(call, nearest)?;
    farther.iter().try_for_each(|part| operand.absorb(call, part, Side::Left))
}
