//! Reduction up the tree itself in ceil(log2 n) rounds, or in one round with the ranks that want the
//! result each evaluating the whole tree.

use super::forest::Forest;
use super::operand::{Operand, Side};
use super::{Call, direct};
use crate::Result;
use crate::codec::Encoding;

/// Leaves the result in rank 0's operand.
pub async fn climb(call: &Call, operand: &mut impl Operand) -> Result<()> {
    let ((rank, size), mut half) = (call.place(), 1);
    while rank & half == 0 && half < size {
        if rank + half < size {
            operand.absorb(call, &call.receive_any(rank + half).await?, Side::Right)?;
        }
        half *= 2;
    }
    if rank == 0 { Ok(()) } else { call.send(rank - half, operand.bytes()?).await }
}

/// Leaves the result in the operand of `root`, or of all ranks.
pub async fn direct(call: &Call, root: Option<usize>, operand: &mut impl Operand) -> Result<()> {
    let (rank, size) = call.place();
    if let Some(root) = root.filter(|&root| root != rank) {
        return call.send(root, operand.bytes()?).await;
    }
    let mine = Encoding::from_slice(operand.bytes()?);
    let evaluate = async {
        let mut forest = Forest::default();
        for from in 0..size {
            let bytes = if from == rank { mine.clone() } else { call.receive_any(from).await? };
            forest.add(call, operand, from..from + 1, bytes)?;
        }
        Ok(())
    };
    let listeners = call.others().take(if root.is_none() { size } else { 0 });
    let sending = direct::Sending::start(listeners.map(|to| call.send(to, &mine)))?;
    sending.and(evaluate).await
}
