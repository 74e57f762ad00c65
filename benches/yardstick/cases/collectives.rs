//! The cases that time one collective call. The root changes with every round.

use super::{Bench, Style, consume, consume_pieces, produce, produce_vec};
use crate::timing::{Case, case};
use anyhow::{Result, ensure};
use async_mpi::{Command, op};

pub fn named(name: &str, style: Style) -> Option<Case> {
    moving(name, style).or_else(|| reducing(name, style)).or_else(|| regrouping(name))
}

fn moving(name: &str, style: Style) -> Option<Case> {
    Some(match (name, style) {
        ("barrier", Style::Requests) => case!(|b, _round| b.world.start(b.world.barrier()).await?),
        ("barrier", _) => case!(|b, _round| b.world.barrier().await?),
        ("broadcast", Style::Values) => case!(|b, round| {
            let mine = (b.rank == round % b.ranks).then(|| produce_vec(b.size, round));
            consume(&b.world.broadcast(round % b.ranks, mine).await?, round)?
        }),
        ("broadcast", _) => case!(|b, round| {
            let (root, items) = (round % b.ranks, &mut b.incoming[..b.size]);
            if b.rank == root {
                produce(items, round);
            }
            b.world.broadcast_into(root, items).await?;
            consume(items, round)?
        }),
        ("gather", _) => case!(|b, round| {
            let (root, all) = (round % b.ranks, &mut b.incoming[..b.size * b.ranks]);
            b.world.gather_into(root, produce(&mut b.outgoing[..b.size], round + b.rank), all).await?;
            consume_pieces(all, b.size, if b.rank == root { b.ranks } else { 0 }, round)?
        }),
        ("scatter", _) => case!(|b, round| {
            let (root, all) = (round % b.ranks, &mut b.outgoing[..b.size * b.ranks]);
            for to in (0..b.ranks).filter(|_| b.rank == root) {
                produce(&mut all[to * b.size..][..b.size], round + to);
            }
            b.world.scatter_into(root, all, &mut b.incoming[..b.size]).await?;
            consume(&b.incoming[..b.size], round + b.rank)?
        }),
        ("allgather", _) => case!(|b, round| {
            let all = &mut b.incoming[..b.size * b.ranks];
            b.world.all_gather_into(produce(&mut b.outgoing[..b.size], round + b.rank), all).await?;
            consume_pieces(all, b.size, b.ranks, round)?
        }),
        ("allgathervec", _) => case!(|b, round| {
            let (all, _) = b.world.all_gather_vec(produce(&mut b.outgoing[..b.size], round + b.rank)).await?;
            consume_pieces(&all, b.size, b.ranks, round)?
        }),
        ("alltoall", _) => case!(|b, round| {
            let all = b.produce_for_all(round);
            b.world.all_to_all_into(&b.outgoing[..all], &mut b.incoming[..all]).await?;
            consume_pieces(&b.incoming, b.size, b.ranks, round + 3 * b.rank)?
        }),
        ("alltoallvec", _) => case!(|b, round| {
            let (all, counts) = (b.produce_for_all(round), vec![b.size; b.ranks]);
            let (theirs, _) = b.world.all_to_all_vec(&b.outgoing[..all], &counts).await?;
            consume_pieces(&theirs, b.size, b.ranks, round + 3 * b.rank)?
        }),
        _ => return None,
    })
}

/// `$call` reduces `$terms` into `$sums`, which then hold the terms of the `$first` ranks, if any.
macro_rules! reduction {
    (|$b:ident, $round:ident, $terms:ident, $sums:ident| $call:expr, $first:expr) => {
        case!(|$b, $round| {
            let $terms = produce_terms(&mut $b.outgoing[..$b.size / 8 * 8], $round + $b.rank);
            let $sums = bytemuck::cast_slice_mut(&mut $b.incoming[..$b.size / 8 * 8]);
            $call.await?;
            consume_sums($sums, $round, $first)?
        })
    };
}

fn reducing(name: &str, style: Style) -> Option<Case> {
    Some(match (name, style) {
        ("allreduce", Style::Values) => case!(|b, round| {
            consume_sums(&[b.world.all_reduce((round + b.rank) as f64, op::sum).await?], round, b.ranks)?
        }),
        ("allreduce", _) => {
            reduction!(|b, round, terms, sums| b.world.all_reduce_into(terms, sums, op::sum), b.ranks)
        }
        ("reduce", _) => reduction!(
            |b, round, terms, sums| b.world.reduce_into(round % b.ranks, terms, sums, op::sum),
            if b.rank == round % b.ranks { b.ranks } else { 0 }
        ),
        ("scan", _) => {
            reduction!(|b, round, terms, sums| b.world.scan_into(terms, sums, op::sum), b.rank + 1)
        }
        ("exclusivescan", _) => {
            reduction!(|b, round, terms, sums| b.world.exclusive_scan_into(terms, sums, op::sum), b.rank)
        }
        ("reducescatter", _) => case!(|b, round| {
            let (each, counts) = (b.size / 8 * 8, vec![b.size / 8; b.ranks]);
            for to in 0..b.ranks {
                produce_terms(&mut b.outgoing[to * each..][..each], round + b.rank);
            }
            let terms = bytemuck::cast_slice(&b.outgoing[..each * b.ranks]);
            let sums = bytemuck::cast_slice_mut(&mut b.incoming[..each]);
            b.world.reduce_scatter_into(terms, &counts, sums, op::sum).await?;
            consume_sums(sums, round, b.ranks)?
        }),
        _ => return None,
    })
}

fn regrouping(name: &str) -> Option<Case> {
    Some(match name {
        "split" => case!(|b, _round| {
            ensure!(
                b.world.split(0, b.ranks - b.rank).await?.rank() == b.ranks - 1 - b.rank,
                "a wrong result"
            )
        }),
        "duplicate" => {
            case!(|b, _round| ensure!(b.world.duplicate().await?.rank() == b.rank, "a wrong result"))
        }
        "spawn" => case!(|b, _round| {
            let children = b.world.spawn(0, Command::current(), b.size).await?;
            children.barrier().await?;
            children.disconnect().await?
        }),
        _ => return None,
    })
}

impl Bench {
    /// Returns the length of all pieces together.
    #[inline]
    fn produce_for_all(&mut self, round: usize) -> usize {
        for to in 0..self.ranks {
            produce(&mut self.outgoing[to * self.size..][..self.size], round + self.rank + 3 * to);
        }
        self.size * self.ranks
    }
}

#[inline]
fn produce_terms(bytes: &mut [u8], term: usize) -> &[f64] {
    let terms = bytemuck::cast_slice_mut(bytes);
    terms.iter_mut().step_by(8).for_each(|each| *each = term as f64);
    terms
}

#[inline]
fn consume_sums(sums: &[f64], round: usize, first: usize) -> Result<()> {
    let sum = (round * first + first * first.saturating_sub(1) / 2) as f64;
    ensure!(
        first == 0 || !sums.iter().step_by(8).fold(false, |differs, &got| differs | (got != sum)),
        "a wrong result"
    );
    Ok(())
}
