//! Gather, scatter and all-to-all on many ranks, in ceil(log2 n) rounds of at most one message each way
//! (after Bruck and others, 1997). With a root, the routes form a binomial tree.
//!
//! A small piece takes one hop for each bit of the distance to its rank, in a bundle with others. A large
//! one goes straight, and only word of it is relayed, so no rank has to know another's lengths.

use super::{Boxed, Call, direct};
use crate::codec::Encoding;
use crate::{ErrorKind, Result};

/// Who has pieces for whom.
#[derive(Clone, Copy)]
pub enum Flow {
    ToRoot(usize),
    FromRoot(usize),
    AllToAll,
}

impl Flow {
    /// Beyond this a piece's extra hops cost more than a message of its own.
    pub fn largest_relayed(self) -> usize {
        if matches!(self, Self::AllToAll) { 256 } else { 4 << 10 }
    }

    /// Whether this rank sends, and whether it receives, in the round that covers `step` ranks.
    fn roles(self, call: &Call, step: usize) -> (bool, bool) {
        let (rank, size) = call.place();
        let is_child = |place: usize| place % (2 * step) == step;
        let is_parent = |place: usize| place.is_multiple_of(2 * step) && place + step < size;
        match self {
            Self::ToRoot(root) => {
                let place = (root + size - rank) % size;
                (is_child(place), is_parent(place))
            }
            Self::FromRoot(root) => {
                let place = (rank + size - root) % size;
                (is_parent(place), is_child(place))
            }
            Self::AllToAll => (true, true),
        }
    }
}

/// What precedes each piece in a bundle. Empty pieces are left out.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Slip {
    /// From its sender up to its receiver, around the ring of ranks.
    distance: u32,
    /// Zero for a piece that goes straight.
    len: u32,
}

/// Each piece's distance, and its bytes after their slip.
fn letters(mut bundle: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    std::iter::from_fn(move || {
        let slip: Slip = bytemuck::pod_read_unaligned(bundle.get(..size_of::<Slip>())?);
        Some((slip.distance as usize, bundle.split_off(..size_of::<Slip>() + slip.len as usize)?))
    })
}

/// Returns the bundle for this rank, and the pieces that it still has to send straight.
async fn relay<'a>(
    call: &Call,
    flow: Flow,
    pieces: impl Iterator<Item = (usize, &'a [u8])> + Send,
) -> Result<(Vec<u8>, Vec<(usize, &'a [u8])>)> {
    let ((rank, size), mut held, mut straight) = (call.place(), Vec::new(), Vec::new());
    for (to, piece) in pieces.filter(|(_, piece)| !piece.is_empty()) {
        let is_large = piece.len() > flow.largest_relayed();
        let relayed = if is_large { &[] } else { piece };
        let slip = Slip { distance: ((to + size - rank) % size) as u32, len: relayed.len() as u32 };
        held.extend_from_slice(bytemuck::bytes_of(&slip));
        held.extend_from_slice(relayed);
        straight.extend(is_large.then_some((to, piece)));
    }
    let rounds = size.next_power_of_two().ilog2();
    for round in 0..rounds {
        // The long hops are taken near the root, by few messages.
        let step = 1 << if matches!(flow, Flow::FromRoot(_)) { rounds - 1 - round } else { round };
        let (sends, receives) = flow.roles(call, step);
        let (mut leaving, mut staying) = (Vec::new(), Vec::new());
        for (distance, letter) in letters(&held) {
            if distance & step == 0 { &mut staying } else { &mut leaving }.extend_from_slice(letter);
        }
        held = staying;
        let to = sends.then_some((rank + step) % size);
        if receives {
            held.extend_from_slice(&call.swap_any(to, &leaving, Some((rank + size - step) % size)).await?.0);
        } else if let Some(to) = to {
            call.send(to, &leaving).await?;
        }
    }
    Ok((held, straight))
}

/// By sender: its piece, or `None` if that comes straight.
fn by_sender<'a>(call: &Call, bundle: &'a [u8]) -> Vec<Option<&'a [u8]>> {
    let (rank, size) = call.place();
    let mut pieces = vec![Some(&[][..]); size];
    for (distance, letter) in letters(bundle) {
        pieces[(rank + size - distance % size) % size] =
            Some(&letter[size_of::<Slip>()..]).filter(|piece| !piece.is_empty());
    }
    pieces
}

/// Like [`direct::exchange`].
pub fn exchange<'a>(
    call: &'a Call,
    flow: Flow,
    pieces: Vec<(usize, &'a [u8])>,
    places: Vec<(usize, &'a mut [u8])>,
) -> Boxed<'a, ()> {
    Box::pin(async move {
        let (bundle, straight) = relay(call, flow, pieces.into_iter()).await?;
        let (relayed, mut awaited) = (by_sender(call, &bundle), Vec::new());
        for (from, into) in places {
            match relayed[from] {
                None => awaited.push((from, into)),
                Some(piece) if piece.len() == into.len() => into.copy_from_slice(piece),
                Some(piece) => {
                    let (from, me) = (call.on.peer(from)?, call.on.engine.me());
                    let (from, me) = call.on.engine.with(|state| (state.who(from), state.who(me)));
                    let text = format!(
                        "{from} sent {} bytes in a collective, but {me} expected {}",
                        piece.len(),
                        into.len()
                    );
                    return Err(from.error(ErrorKind::CollectiveMismatch, text));
                }
            }
        }
        direct::exchange(call, straight.into_iter(), awaited.into_iter()).await
    })
}

/// Like [`exchange`], for pieces of any length. Returns those of `senders`.
pub async fn exchange_any<'a>(
    call: &Call,
    flow: Flow,
    pieces: impl Iterator<Item = (usize, &'a [u8])> + Send,
    senders: impl Iterator<Item = usize> + Send,
) -> Result<Vec<Encoding>> {
    let (bundle, straight) = relay(call, flow, pieces).await?;
    let receives = async {
        let (relayed, mut all) = (by_sender(call, &bundle), Vec::new());
        for from in senders {
            all.push(match relayed[from] {
                Some(piece) => Encoding::from(piece),
                None => call.receive_any(from).await?,
            });
        }
        Ok(all)
    };
    let sends = Vec::from_iter(straight.into_iter().map(|(to, piece)| call.send(to, piece)));
    direct::Sending::start(sends.into_iter())?.and(receives).await
}
