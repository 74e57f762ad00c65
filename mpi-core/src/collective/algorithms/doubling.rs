//! All-reduce by recursive doubling: ceil(log2 n) rounds, each with all the data.
//!
//! Each round joins two aligned blocks of ranks. Where the right block is short, its ranks serve a few of
//! the left one's each, which pass its total on to the rest.

use super::operand::{Operand, Side, meet};
use super::{Boxed, Call};
use crate::Result;

/// How many ranks one rank serves.
const FAN_OUT: usize = 4;

#[inline]
pub async fn all_reduce(call: &Call, operand: &mut impl Operand) -> Result<()> {
    let (rank, size) = call.place();
    let mut half = 1;
    while half < size {
        let right = (rank & !(2 * half - 1)) + half;
        if right + half <= size {
            let side = if rank < right { Side::Right } else { Side::Left };
            meet(call, operand, Some(rank ^ half), rank ^ half, Some(side)).await?;
        } else if right < size {
            join_short_block(call, operand, right - half, right).await?;
        }
        half *= 2;
    }
    Ok(())
}

/// The left block's ranks stand in rows, with one column for each rank of the right block.
fn join_short_block<'a>(
    call: &'a Call,
    operand: &'a mut dyn Operand,
    left: usize,
    right: usize,
) -> Boxed<'a, ()> {
    Box::pin(async move {
        let (rank, size) = call.place();
        let columns = size - right;
        let (row, column) =
            if rank < right { ((rank - left) / columns, (rank - left) % columns) } else { (0, rank - right) };
        let in_row = move |row: usize| left + row * columns + column;
        let served = |first: usize| (first..first + FAN_OUT).map(in_row).filter(move |&other| other < right);
        let bytes = operand.bytes()?;
        if rank >= right {
            let (theirs, _) = call.swap_any(Some(in_row(0)), bytes, Some(in_row(0))).await?;
            for other in served(0).skip(1) {
                call.send(other, bytes).await?;
            }
            return operand.absorb(call, &theirs, Side::Left);
        }
        let from = (row / FAN_OUT).checked_sub(1).map_or(right + column, in_row);
        let (theirs, _) = call.swap_any((row == 0).then_some(from), bytes, Some(from)).await?;
        for other in served((row + 1) * FAN_OUT) {
            call.send(other, &theirs).await?;
        }
        operand.absorb(call, &theirs, Side::Right)
    })
}
