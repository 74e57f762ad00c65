//! Small parts on one host, through the communicator's [board](crate::collective::board): one round, in which
//! a rank writes once and sends nothing. Barrier, all-reduce, all-gather and all-to-all are this.
//!
//! A rank that waits for long asks for a message instead, so sleeping, failures and diagnoses are those of any
//! receive. Each function returns false, on all ranks, if the call is left to another algorithm.

use super::direct::{self, Sending};
use super::forest::Forest;
use super::operand::Operand;
use super::{Boxed, Call, barrier};
use crate::Result;
use crate::codec::{Encoding, Stored};
use crate::collective::board::{LONGEST_POST, Post, Round, Scratch, Slots};
use crate::collective::{Algorithm, Parcel, mismatch};
use crate::datatype::Named;
use crate::engine::let_awaiter_come;
use crate::raw::{Words, copy};

pub fn barrier(call: &Call, round: Round) -> Boxed<'_, bool> {
    Box::pin(swap(call, round, &[], None, |_, _| Ok(())))
}

/// `all` has a piece of `mine`'s length for each rank. With no `mine`, this rank's is there already.
pub fn all_gather<'a>(
    call: &'a Call,
    round: Round,
    mine: Option<&'a [u8]>,
    all: &'a mut [u8],
) -> Boxed<'a, bool> {
    Box::pin(async move {
        let ((rank, size), mut in_place) = (call.place(), Encoding::new());
        let each = all.len() / size;
        in_place.extend_from_slice_copy(if mine.is_none() { &all[rank * each..][..each] } else { &[] });
        let place = |from, piece: &[u8]| place(call, &mut all[from * each..][..each], piece);
        swap(call, round, mine.unwrap_or(&in_place), None, place).await
    })
}

pub fn all_to_all<'a>(call: &'a Call, round: Round, pieces: &'a [u8], all: &'a mut [u8]) -> Boxed<'a, bool> {
    let each = all.len() / call.place().1;
    Box::pin(swap(call, round, pieces, Some(each), move |from, piece| {
        place(call, &mut all[from * each..][..each], piece)
    }))
}

fn place(call: &Call, into: &mut [u8], piece: &[u8]) -> Result<()> {
    call.check_piece(piece.len(), into.len()).map(|()| copy(into, piece))
}

/// An encoded value is never empty, so an empty part stands for one that is too long.
fn unless_long(encoding: &[u8], longest: usize) -> &[u8] {
    if encoding.len() <= longest { encoding } else { &[] }
}

/// Adds every other rank's encoded value to `others`.
pub fn all_gather_any<'a>(
    call: &'a Call,
    round: Round,
    mine: &'a [u8],
    others: &'a mut Vec<Stored>,
) -> Boxed<'a, bool> {
    Box::pin(async move {
        let mut all_fit = true;
        let keep = |from, part: &[u8]| {
            all_fit &= !part.is_empty();
            others.extend((from != call.place().0).then(|| Encoding::from(part).into()));
            Ok(())
        };
        Ok(swap(call, round, unless_long(mine, LONGEST_POST), None, keep).await? && all_fit)
    })
}

/// Every rank evaluates the whole tree. With `terms`, it does so on its piece of those, which is as long as
/// the operand.
pub fn reduce<'a>(
    call: &'a Call,
    round: Round,
    terms: Option<&'a [u8]>,
    operand: &'a mut dyn Operand,
) -> Boxed<'a, bool> {
    Box::pin(async move {
        let own = Encoding::from(operand.bytes()?);
        let (mine, each) = terms
            .map_or((unless_long(&own, call.longest_posted_term()), None), |terms| (terms, Some(own.len())));
        let (mut forest, mut all_fit, mut is_spoilt) = (Forest::default(), mine.len() >= own.len(), false);
        let add = |from, part: &[u8]| {
            all_fit &= !part.is_empty() || own.is_empty();
            is_spoilt |= all_fit;
            if all_fit { forest.add(call, operand, from..from + 1, part) } else { Ok(()) }
        };
        let is_done = swap(call, round, mine, each, add).await?;
        if !all_fit && is_spoilt {
            operand.replace(call, &own)?;
        }
        Ok(is_done && all_fit)
    })
}

/// Gives `hear` each rank's part, in order: its `mine`, or with `each` the piece of that for this rank.
async fn swap(
    call: &Call,
    round: Round,
    mine: &[u8],
    each: Option<usize>,
    mut hear: impl FnMut(usize, &[u8]) -> Result<()> + Send,
) -> Result<bool> {
    if round.sets_up() {
        return set_up(call).await.map(|()| false);
    }
    let (rank, size) = call.place();
    let part = |to: usize, len| each.map_or(0..len, |each| to * each..(to + 1) * each);
    call.on.engine.with(|state| state.check_label(&call.on, call.label()))?;
    let slots = call.board().slots(call.place());
    let askers = slots.map_or(!0, |slots| slots.post(round, call.label(), mine));
    let askers = call.others().take(if askers == 0 { 0 } else { size }).filter(|to| askers >> to & 1 == 1);
    let sending = Sending::start(askers.map(|to| call.send(to, &mine[part(to, mine.len())])))?;
    let slots = slots.filter(|_| round.may_have_posts());
    let hear_all = async {
        if let Some(slots) = slots {
            let_awaiter_come().await;
            // Every head is loaded in each look, so that their cache misses overlap.
            let all_posted = || (0..size).fold(true, |all, from| all & slots.is_posted(round, from));
            call.on.look_out(call.source, || all_posted() || slots.has_diversion(round)).await?;
        }
        let (mut floor, mut scratch) = (round.own_mark(), Scratch::new());
        for from in 0..size {
            if from == rank {
                hear(from, &mine[part(rank, mine.len())])?;
            } else if let Some(post) = slots.and_then(|slots| slots.read_or_ask(round, from))
                // Otherwise the ranks' calls have differed before, which a receive finds out.
                && post.sequence() == call.sequence()
            {
                compare(call, from, &post, each.map(|_| mine.len()))?;
                floor = floor.min(post.mark());
                hear(from, post.read(part(rank, post.len()), &mut scratch))?;
            } else {
                let message = receive(call, from).await?;
                slots.inspect(|slots| slots.unask(round, from));
                floor = 0;
                hear(from, &message)?;
            }
        }
        if round.follows_messages {
            // One that a mismatch has left over has to be found now, and no post makes a rank read its links.
            call.on.engine.with(|state| state.sweep(None));
        }
        call.note_floor(floor);
        Ok(true)
    };
    sending.and(hear_all).await
}

fn receive(call: &Call, from: usize) -> Boxed<'_, Encoding> {
    Box::pin(call.receive_any(from))
}

/// `len` is what the post's length has to be, where its reader would not notice another.
#[inline]
fn compare(call: &Call, from: usize, post: &Post<'_>, len: Option<usize>) -> Result<()> {
    let (ours, theirs) = (call.label(), (post.signature(), post.datatype()));
    let has_length = len.is_none_or(|len| len == post.len());
    if theirs == (ours.signature, ours.datatype.id) && has_length {
        return Ok(());
    }
    let their_type = Named { id: theirs.1, name: &post.type_name() };
    if theirs.0 == ours.signature && has_length && their_type.suits(ours.datatype.named(), post.len()) {
        return Ok(());
    }
    let (from, me) = (call.on.peer(from)?, call.on.engine.me());
    let (from, me) = call.on.engine.with(|state| (state.who(from), state.who(me)));
    Err(mismatch((from, theirs.0, their_type), (me, ours.signature, ours.datatype.named())))
}

/// A rank that gets no block, or only a copy, never shows the others a mark. Then all go on with messages.
fn set_up(call: &Call) -> Boxed<'_, ()> {
    Box::pin(async move {
        let (rank, size) = call.place();
        let len = Slots::bytes_for(size);
        let block = if rank == 0 {
            let mut block = call.on.engine.heap.as_ref().and_then(|heap| heap.allocate(len));
            block.iter_mut().for_each(|block| block.bytes_mut().fill(0));
            let (zeros, theirs) = (vec![0; len], block.as_ref().and_then(|block| block.share()));
            direct::spread(call, Parcel::new(&zeros, theirs), Vec::new()).await?;
            block
        } else {
            call.receive_buffer(0, len).await?.into_block().ok()
        };
        // Nobody writes to it while another may still be looking at its bytes.
        barrier::barrier(call, Algorithm::Star).await?;
        block.and_then(Words::new).into_iter().for_each(|memory| call.board().install(memory, call.place()));
        Ok(())
    })
}
