//! Reduction to rank 0: up the tree itself in ceil(log2 n) rounds, or in one round with rank 0
//! evaluating the whole tree.

use super::Call;
use super::operand::{Operand, Side};
use crate::Result;
use crate::codec::Encoding;
use crate::collective::Algorithm;

/// Leaves the result in rank 0's operand.
pub async fn reduce(call: &Call, operand: &mut impl Operand, algorithm: Algorithm) -> Result<()> {
    let (rank, size) = call.place();
    if algorithm == Algorithm::Star {
        return if rank == 0 { evaluate(call, operand).await } else { call.send(0, operand.bytes()?).await };
    }
    let mut half = 1;
    while rank & half == 0 && half < size {
        if rank + half < size {
            operand.absorb(call, &call.receive_any(rank + half).await?, Side::Right)?;
        }
        half *= 2;
    }
    if rank == 0 { Ok(()) } else { call.send(rank - half, operand.bytes()?).await }
}

/// Takes the ranks in order, keeping the finished subtrees to their left like the digits of a counter.
async fn evaluate(call: &Call, operand: &mut impl Operand) -> Result<()> {
    let (size, mut subtrees) = (call.place().1, Vec::<Encoding>::new());
    for rank in 1..size {
        subtrees.push(Encoding::from_slice(operand.bytes()?));
        operand.replace(call, &call.receive_any(rank).await?)?;
        let joins = if rank + 1 == size { subtrees.len() } else { rank.trailing_ones() as usize };
        for left in subtrees.drain(subtrees.len() - joins..).rev() {
            operand.absorb(call, &left, Side::Left)?;
        }
    }
    Ok(())
}
