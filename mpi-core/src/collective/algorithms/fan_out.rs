//! Scan with the least work that the tree allows, over the blocks of a Fenwick tree (1994). Each rank sends
//! one block's total, to as many ranks as that block has, and gets one total for each bit of its rank. Nobody
//! waits for a later rank, and a total that many need is in one shared block.

use super::Call;
use super::direct;
use super::operand::{Operand, Side, meet};
use crate::Result;

/// What [`scan`] comes to on two ranks, where a block would only add a copy.
pub async fn between_two(call: &Call, operand: &mut dyn Operand, inclusive: bool) -> Result<()> {
    match call.place().0 {
        0 => call.send(1, operand.bytes()?).await,
        _ => meet(call, operand, None, 0, inclusive.then_some(Side::Left)).await,
    }
}

/// Leaves the prefix in the operand, except on rank 0 of an exclusive scan.
pub async fn scan(call: &Call, operand: &mut dyn Operand, inclusive: bool) -> Result<()> {
    let (rank, size) = call.place();
    let bits = (0..usize::BITS - rank.leading_zeros()).filter(|bit| rank >> bit & 1 == 1);
    // The last rank of each block to the left, nearest first.
    let (mut senders, mut parts) = (bits.map(|bit| (rank >> bit << bit) - 1), Vec::new());
    let readers = rank + 1..size.min(rank + 1 + (1 << rank.trailing_ones()));
    if !readers.is_empty() {
        for from in senders.by_ref().take(rank.trailing_ones() as usize) {
            let part = call.receive_stored(from).await?;
            operand.absorb(call, &part, Side::Left)?;
            parts.extend((!inclusive).then_some(part));
        }
        let total = call.parcel(operand.bytes()?);
        let sends =
            readers.clone().zip(total.copies(readers.len())).map(|(to, total)| call.send_parcel(to, total));
        direct::Sending::start(sends)?.and(async { Ok(()) }).await?;
    }
    let mut has_prefix = inclusive;
    let mut add = |part: &[u8]| match std::mem::replace(&mut has_prefix, true) {
        true => operand.absorb(call, part, Side::Left),
        false => operand.replace(call, part),
    };
    parts.into_iter().try_for_each(|part| add(&part))?;
    for from in senders {
        add(&call.receive_stored(from).await?)?;
    }
    Ok(())
}
