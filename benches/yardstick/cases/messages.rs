//! The cases that time point-to-point calls.

use super::{Bench, Style, WINDOW, consume, consume_pieces, produce, produce_vec};
use crate::timing::{Case, case};
use anyhow::{Result, ensure};
use async_mpi::{Any, Comm, block_on};
use futures::future::try_join_all;

/// The threads or tasks of `threads`, and the round trips of each.
const LANES: u32 = 4;
const LANE_TRIPS: usize = 2000;

/// Ranks 0 and 1 take turns at `$send` and `$receive`.
macro_rules! pingpong {
    (|$bench:ident, $round:ident, $other:ident| $send:expr, $receive:expr) => {
        case!(2, |$bench, $round| for sender in (0..2).filter(|_| $bench.rank < 2) {
            let $other = 1 - $bench.rank;
            if $bench.rank == sender { $send.await? } else { consume($receive, $round)? }
        })
    };
}

/// Rank 0 sends a window of messages, which rank 1 receives and then acknowledges.
macro_rules! stream {
    (|$bench:ident, $round:ident| $send:expr, $receive:expr) => {
        case!(WINDOW, |$bench, $round| if $bench.rank == 0 {
            $send;
            $bench.world.recv_into::<u8>(1, 3, &mut []).await?;
        } else if $bench.rank == 1 {
            $receive;
            $bench.world.send_slice::<u8>(0, 3, &[]).await?;
        })
    };
}

pub fn named(name: &str, style: Style) -> Option<Case> {
    Some(match (name, style) {
        ("pingpong", style) => pingpong_in(style),
        ("ssend", _) => pingpong!(
            |b, round, other| b.world.ssend_slice(other, 1, produce(&mut b.outgoing[..b.size], round)),
            b.world.recv_into(other, 1, &mut b.incoming[..b.size]).await.map(|_| &b.incoming[..b.size])?
        ),
        ("probe", _) => pingpong!(
            |b, round, other| b.world.send_slice(other, 1, produce(&mut b.outgoing[..b.size], round)),
            &b.world.recv_vec(b.world.probe(other, 1).await?.source(), 1).await?.0
        ),
        ("stream", style) => stream_in(style),
        ("threads", Style::Tasks) => case!(2 * LANES as usize * LANE_TRIPS, |b, _round| {
            let lanes = (0..LANES).map(|lane| tokio::spawn(trips(b.world.clone(), lane, b.size)));
            try_join_all(lanes).await?.into_iter().collect::<Result<()>>()?
        }),
        ("threads", _) => case!(2 * LANES as usize * LANE_TRIPS, |b, _round| {
            let lanes = (0..LANES).map(|lane| trips(b.world.clone(), lane, b.size));
            let threads = Vec::from_iter(lanes.map(|trips| std::thread::spawn(|| block_on(trips))));
            threads.into_iter().try_for_each(|thread| thread.join().expect("no lane panics"))?
        }),
        ("shift", Style::Joined) => case!(|b, round| {
            let (outgoing, incoming) =
                (produce(&mut b.outgoing[..b.size], round + b.rank), &mut b.incoming[..b.size]);
            tokio::try_join!(
                b.world.recv_into(b.previous, 4, incoming),
                b.world.send_slice(b.next, 4, outgoing)
            )?;
            consume(incoming, round + b.previous)?
        }),
        ("shift", _) => case!(|b, round| {
            let (outgoing, incoming) =
                (produce(&mut b.outgoing[..b.size], round + b.rank), &mut b.incoming[..b.size]);
            b.world.send_recv_into(b.next, outgoing, b.previous, incoming, 4).await?;
            consume(incoming, round + b.previous)?
        }),
        ("ring", _) => case!(|b, round| ring(b, round).await?),
        ("farm", _) => case!(|b, _round| farm(b).await?),
        ("backlog", _) => case!(|b, round| backlog(b, round as u64).await?),
        _ => return None,
    })
}

fn pingpong_in(style: Style) -> Case {
    match style {
        Style::Buffers => pingpong!(
            |b, round, other| b.world.send_buffer(other, 1, produce_buffer(b, round)?),
            &b.world.recv_buffer(other, 1).await?.0
        ),
        Style::Values => pingpong!(
            |b, round, other| b.world.send(other, 1, produce(&mut b.outgoing[..b.size], round)),
            &b.world.recv::<Vec<u8>>(other, 1).await?.0
        ),
        Style::Requests => pingpong!(
            |b, round, other| b.world.isend_vec(other, 1, produce_vec(b.size, round)),
            &b.world.irecv_vec(other, 1).await?.0
        ),
        Style::Between => pingpong!(
            |b, round, _other| b.inter.as_ref().expect("it is made").send_slice(
                0,
                1,
                produce(&mut b.outgoing[..b.size], round)
            ),
            b.inter
                .as_ref()
                .expect("it is made")
                .recv_into(0, 1, &mut b.incoming[..b.size])
                .await
                .map(|_| &b.incoming[..b.size])?
        ),
        _ => pingpong!(
            |b, round, other| b.world.send_slice(other, 1, produce(&mut b.outgoing[..b.size], round)),
            b.world.recv_into(other, 1, &mut b.incoming[..b.size]).await.map(|_| &b.incoming[..b.size])?
        ),
    }
}

fn stream_in(style: Style) -> Case {
    match style {
        Style::Buffers => stream!(
            |b, round| for at in 0..WINDOW {
                b.world.send_buffer(1, 2, produce_buffer(b, round + at)?).await?;
            },
            for at in 0..WINDOW {
                consume(&b.world.recv_buffer(0, 2).await?.0, round + at)?;
            }
        ),
        Style::Values => stream!(
            |b, round| for at in 0..WINDOW {
                b.world.send(1, 2, produce(&mut b.outgoing[..b.size], round + at)).await?;
            },
            for at in 0..WINDOW {
                consume(&b.world.recv::<Vec<u8>>(0, 2).await?.0, round + at)?;
            }
        ),
        Style::Requests => stream!(
            |b, round| for send in
                Vec::from_iter((0..WINDOW).map(|at| b.world.isend_vec(1, 2, produce_vec(b.size, round + at))))
            {
                send.await?;
            },
            for (at, receive) in Vec::from_iter((0..WINDOW).map(|at| (at, b.world.irecv_vec(0, 2)))) {
                consume(&receive.await?.0, round + at)?;
            }
        ),
        Style::Joined => stream!(
            |b, round| {
                let messages = window(&mut b.outgoing, b.size).enumerate();
                try_join_all(
                    messages.map(|(at, message)| b.world.send_slice(1, 2, produce(message, round + at))),
                )
                .await?
            },
            {
                try_join_all(window(&mut b.incoming, b.size).map(|into| b.world.recv_into(0, 2, into)))
                    .await?;
                consume_pieces(&b.incoming, b.size, WINDOW, round)?
            }
        ),
        _ => stream!(
            |b, round| for (at, message) in window(&mut b.outgoing, b.size).enumerate() {
                b.world.send_slice(1, 2, produce(message, round + at)).await?;
            },
            for (at, into) in window(&mut b.incoming, b.size).enumerate() {
                b.world.recv_into(0, 2, into).await?;
                consume(into, round + at)?;
            }
        ),
    }
}

#[inline]
fn window(mut rest: &mut [u8], size: usize) -> impl Iterator<Item = &mut [u8]> {
    (0..WINDOW).map(move |_| rest.split_off_mut(..size).expect("there is room for a window"))
}

#[inline]
fn produce_buffer(b: &Bench, mark: usize) -> Result<async_mpi::Buffer<u8>> {
    let mut buffer = b.world.buffer(b.size)?;
    produce(&mut buffer, mark);
    Ok(buffer)
}

async fn trips(world: Comm, lane: u32, size: usize) -> Result<()> {
    let (rank, mut outgoing, mut incoming) = (world.rank(), vec![0; size], vec![0; size]);
    for hop in (0..2 * LANE_TRIPS).filter(|_| rank < 2) {
        if hop % 2 == rank {
            world.send_slice(1 - rank, lane, produce(&mut outgoing, hop)).await?;
        } else {
            world.recv_into(1 - rank, lane, &mut incoming).await?;
            consume(&incoming, hop)?;
        }
    }
    Ok(())
}

async fn ring(b: &mut Bench, round: usize) -> Result<()> {
    let token = &mut b.incoming[..b.size];
    if b.rank == 0 {
        b.world.send_slice(b.next, 5, produce(token, round)).await?;
    }
    b.world.recv_into(b.previous, 5, token).await?;
    consume(token, round)?;
    if b.rank != 0 {
        b.world.send_slice(b.next, 5, token).await?;
    }
    Ok(())
}

async fn farm(b: &mut Bench) -> Result<()> {
    if b.rank > 0 {
        b.world.send_slice(0, 6, produce(&mut b.outgoing[..b.size], b.rank)).await?;
        return Ok(b.world.recv_into::<u8>(0, 7, &mut []).await.map(drop)?);
    }
    for _ in 1..b.ranks {
        let from = b.world.recv_into(Any, 6, &mut b.incoming[..b.size]).await?.source();
        consume(&b.incoming[..b.size], from)?;
        b.world.send_slice::<u8>(from, 7, &[]).await?;
    }
    Ok(())
}

async fn backlog(b: &mut Bench, round: u64) -> Result<()> {
    let (world, tags) = (&b.world, 0..b.size as u32);
    if b.rank == 0 {
        for tag in tags.clone() {
            world.send_slice(1, tag, &[round + u64::from(tag)]).await?;
        }
    }
    world.barrier().await?;
    if b.rank == 1 {
        for tag in tags.rev() {
            let mut value = [0u64];
            world.recv_into(0, tag, &mut value).await?;
            ensure!(value == [round + u64::from(tag)], "a wrong result");
        }
    }
    Ok(world.barrier().await?)
}
