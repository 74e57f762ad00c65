//! Reduction up the tree itself in ceil(log2 n) rounds, or in one round with the ranks that want the
//! result each evaluating the whole tree.

use super::forest::Forest;
use super::operand::{Operand, Side, meet};
use super::{Call, direct};
use crate::Result;
use crate::codec::Encoding;

/// Leaves the result in the root's operand. The root evaluates each subtree that it is in, and the first
/// rank each other one.
pub async fn climb(call: &Call, root: usize, operand: &mut dyn Operand) -> Result<()> {
    let ((rank, size), mut half) = (call.place(), 1);
    while half < size {
        let sibling = (rank ^ half) & !(half - 1);
        let has_root = |start: usize| (start..start + half).contains(&root);
        if has_root(sibling) || sibling < rank && rank != root {
            return call.send(if has_root(sibling) { root } else { sibling }, operand.bytes()?).await;
        } else if sibling < size {
            let side = if sibling < rank { Side::Left } else { Side::Right };
            meet(call, operand, None, sibling, Some(side)).await?;
        }
        half *= 2;
    }
    Ok(())
}

/// Leaves the result in the operand of `root`, or of all ranks.
pub async fn direct(call: &Call, root: Option<usize>, operand: &mut dyn Operand) -> Result<()> {
    let (rank, size) = call.place();
    if let Some(root) = root.filter(|&root| root != rank) {
        return call.send(root, operand.bytes()?).await;
    }
    let mine = Encoding::from(operand.bytes()?);
    let evaluate = async {
        let mut forest = Forest::default();
        for from in 0..size {
            let theirs = if from == rank { None } else { Some(call.receive_any(from).await?) };
            forest.add(call, operand, from..from + 1, theirs.as_ref().unwrap_or(&mine))?;
        }
        Ok(())
    };
    let listeners = call.others().take(if root.is_none() { size } else { 0 });
    let sending = direct::Sending::start(listeners.map(|to| call.send(to, &mine)))?;
    sending.and(evaluate).await
}
