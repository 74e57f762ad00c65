//! All-reduce of values by recursive doubling: ceil(log2 n) rounds.
//!
//! Each round joins two aligned blocks of ranks, which is the tree that splits at the largest power
//! of two below n. Where the right block is short, its ranks serve the left one's in turn.

use super::Call;
use crate::Result;
use crate::codec::encode;
use serde::Serialize;
use serde::de::DeserializeOwned;

#[inline]
pub(super) async fn recursive_doubling<T>(
    call: &Call,
    mut value: T,
    operator: impl Fn(T, T) -> T,
) -> Result<T>
where
    T: Serialize + DeserializeOwned,
{
    let (rank, size) = call.place();
    let mut half = 1;
    while half < size {
        let left = rank & !(2 * half - 1);
        let right = left + half;
        if right < size {
            let (on_right, encoding) = (half.min(size - right), encode(&value)?);
            value = if rank < right {
                let partner = right + (rank - left) % on_right;
                let to = (rank - left < on_right).then_some(partner);
                let theirs = call.swap_value(to, &encoding, partner).await?;
                operator(value, theirs)
            } else {
                let partner = rank - half;
                let theirs = call.swap_value(Some(partner), &encoding, partner).await?;
                for other in (partner + on_right..right).step_by(on_right) {
                    call.send_value::<T>(other, &encoding).await?;
                }
                operator(theirs, value)
            };
        }
        half *= 2;
    }
    Ok(value)
}
