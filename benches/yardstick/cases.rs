//! The cases. Every cache line is written before a send and checked after a receive, or a receiver
//! would copy from its own cache and nothing would cross between cores.

mod collectives;

use crate::timing::{Case, nanoseconds};
use anyhow::{Result, bail, ensure};
use async_mpi::Comm;
use futures::future::try_join_all;

const WINDOW: usize = 64;

/// Which calls carry the messages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    Slices,
    /// Slices, with operations that run at once written as `join!` or `join_all`.
    Joined,
    Buffers,
    Values,
    Requests,
}

pub struct Bench {
    pub world: Comm,
    rank: usize,
    next: usize,
    previous: usize,
    size: usize,
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
}

impl Bench {
    pub async fn measure(world: &Comm, name: &str, size: usize, style: Style) -> Result<f64> {
        let (rank, ranks) = (world.rank(), world.size());
        let bytes = size * if name == "stream" { WINDOW } else { ranks } + 64;
        let (next, previous) = ((rank + 1) % ranks, (rank + ranks - 1) % ranks);
        let bench = Self {
            world: world.clone(),
            rank,
            next,
            previous,
            size,
            outgoing: vec![0; bytes],
            incoming: vec![0; bytes],
        };
        match (name, style) {
            ("pingpong", Style::Buffers) => nanoseconds::<PingPong<Buffers>>(bench).await,
            ("pingpong", Style::Values) => nanoseconds::<PingPong<Values>>(bench).await,
            ("pingpong", Style::Requests) => nanoseconds::<PingPong<Requests>>(bench).await,
            ("pingpong", _) => nanoseconds::<PingPong<Slices>>(bench).await,
            ("stream", Style::Buffers) => nanoseconds::<Stream<Buffers>>(bench).await,
            ("stream", Style::Values) => nanoseconds::<Stream<Values>>(bench).await,
            ("stream", Style::Requests) => nanoseconds::<StreamOfRequests>(bench).await,
            ("stream", Style::Joined) => nanoseconds::<JoinedStream>(bench).await,
            ("stream", Style::Slices) => nanoseconds::<Stream<Slices>>(bench).await,
            ("shift", Style::Joined) => nanoseconds::<JoinedShift>(bench).await,
            ("shift", _) => nanoseconds::<Shift>(bench).await,
            ("ring", _) => nanoseconds::<Ring>(bench).await,
            ("backlog", _) => nanoseconds::<Backlog>(bench).await,
            ("barrier", _) => nanoseconds::<collectives::Barrier>(bench).await,
            ("broadcast", _) => nanoseconds::<collectives::Broadcast>(bench).await,
            ("allreduce", Style::Values) => nanoseconds::<collectives::AllReduceValue>(bench).await,
            ("allreduce", _) => nanoseconds::<collectives::AllReduce>(bench).await,
            ("allgather", _) => nanoseconds::<collectives::AllGather>(bench).await,
            ("alltoall", _) => nanoseconds::<collectives::AllToAll>(bench).await,
            ("split", _) => nanoseconds::<collectives::Split>(bench).await,
            ("spawn", _) => nanoseconds::<collectives::Spawn>(bench).await,
            _ => bail!("there is no case {name}"),
        }
    }

    async fn acknowledge(&self) -> Result<()> {
        match self.rank {
            0 => drop(self.world.recv_into::<u8>(1, 3, &mut []).await?),
            1 => self.world.send_slice::<u8>(0, 3, &[]).await?,
            _ => {}
        }
        Ok(())
    }

    fn consume_window(&self, round: usize) -> Result<()> {
        (0..WINDOW).try_for_each(|at| consume(&self.incoming[at * self.size..][..self.size], round + at))
    }
}

#[inline]
fn produce(buffer: &mut [u8], round: usize) -> &[u8] {
    buffer.iter_mut().step_by(64).for_each(|byte| *byte = round as u8);
    buffer
}

#[inline]
fn consume(buffer: &[u8], round: usize) -> Result<()> {
    ensure!(
        buffer.iter().step_by(64).fold(0, |differs, byte| differs | byte ^ round as u8) == 0,
        "a wrong result"
    );
    Ok(())
}

/// A way to move the `at`th message of a round.
trait Carrier {
    fn send(bench: &mut Bench, to: usize, at: usize, round: usize)
    -> impl Future<Output = Result<()>> + Send;
    fn receive(
        bench: &mut Bench,
        from: usize,
        at: usize,
        round: usize,
    ) -> impl Future<Output = Result<()>> + Send;
}

struct Slices;

impl Carrier for Slices {
    #[inline]
    async fn send(bench: &mut Bench, to: usize, at: usize, round: usize) -> Result<()> {
        let outgoing = produce(&mut bench.outgoing[at * bench.size..][..bench.size], round);
        Ok(bench.world.send_slice(to, 1, outgoing).await?)
    }

    #[inline]
    async fn receive(bench: &mut Bench, from: usize, at: usize, round: usize) -> Result<()> {
        let incoming = &mut bench.incoming[at * bench.size..][..bench.size];
        bench.world.recv_into(from, 1, incoming).await?;
        consume(incoming, round)
    }
}

struct Buffers;

impl Carrier for Buffers {
    async fn send(bench: &mut Bench, to: usize, _: usize, round: usize) -> Result<()> {
        let mut buffer = bench.world.buffer(bench.size)?;
        produce(&mut buffer, round);
        Ok(bench.world.send_buffer(to, 1, buffer).await?)
    }

    async fn receive(bench: &mut Bench, from: usize, _: usize, round: usize) -> Result<()> {
        consume(&bench.world.recv_buffer(from, 1).await?.0, round)
    }
}

struct Values;

impl Carrier for Values {
    async fn send(bench: &mut Bench, to: usize, _: usize, round: usize) -> Result<()> {
        Ok(bench.world.send(to, 1, produce(&mut bench.outgoing[..bench.size], round)).await?)
    }

    async fn receive(bench: &mut Bench, from: usize, _: usize, round: usize) -> Result<()> {
        consume(&bench.world.recv::<Vec<u8>>(from, 1).await?.0, round)
    }
}

struct Requests;

fn produce_vec(size: usize, round: usize) -> Vec<u8> {
    let mut items = vec![0; size];
    produce(&mut items, round);
    items
}

impl Carrier for Requests {
    async fn send(bench: &mut Bench, to: usize, _: usize, round: usize) -> Result<()> {
        Ok(bench.world.isend_vec(to, 1, produce_vec(bench.size, round)).await?)
    }

    async fn receive(bench: &mut Bench, from: usize, _: usize, round: usize) -> Result<()> {
        consume(&bench.world.irecv_vec(from, 1).await?.0, round)
    }
}

struct PingPong<C>(C);

impl<C: Carrier> Case for PingPong<C> {
    const OPERATIONS: usize = 2;

    async fn round(bench: &mut Bench, round: usize) -> Result<()> {
        for sender in 0..2 {
            if bench.rank == sender {
                C::send(bench, 1 - sender, 0, round).await?;
            } else if bench.rank < 2 {
                C::receive(bench, sender, 0, round).await?;
            }
        }
        Ok(())
    }
}

struct Stream<C>(C);

impl<C: Carrier> Case for Stream<C> {
    const OPERATIONS: usize = WINDOW;

    async fn round(bench: &mut Bench, round: usize) -> Result<()> {
        for at in 0..WINDOW {
            match bench.rank {
                0 => C::send(bench, 1, at, round + at).await?,
                1 => C::receive(bench, 0, at, round + at).await?,
                _ => {}
            }
        }
        bench.acknowledge().await
    }
}

struct JoinedStream;

impl Case for JoinedStream {
    const OPERATIONS: usize = WINDOW;

    async fn round(bench: &mut Bench, round: usize) -> Result<()> {
        let world = &bench.world;
        if bench.rank == 0 {
            let messages = bench.outgoing.chunks_mut(bench.size).take(WINDOW).enumerate();
            try_join_all(messages.map(|(at, message)| world.send_slice(1, 2, produce(message, round + at))))
                .await?;
        } else if bench.rank == 1 {
            try_join_all(
                bench.incoming.chunks_mut(bench.size).take(WINDOW).map(|into| world.recv_into(0, 2, into)),
            )
            .await?;
            bench.consume_window(round)?;
        }
        bench.acknowledge().await
    }
}

struct StreamOfRequests;

impl Case for StreamOfRequests {
    const OPERATIONS: usize = WINDOW;

    async fn round(bench: &mut Bench, round: usize) -> Result<()> {
        let world = &bench.world;
        if bench.rank == 0 {
            let sends: Vec<_> =
                (0..WINDOW).map(|at| world.isend_vec(1, 2, produce_vec(bench.size, round + at))).collect();
            for send in sends {
                send.await?;
            }
        } else if bench.rank == 1 {
            let receives: Vec<_> = (0..WINDOW).map(|_| world.irecv_vec(0, 2)).collect();
            for (at, receive) in receives.into_iter().enumerate() {
                consume(&receive.await?.0, round + at)?;
            }
        }
        bench.acknowledge().await
    }
}

struct Shift;

impl Case for Shift {
    async fn round(bench: &mut Bench, round: usize) -> Result<()> {
        let outgoing = produce(&mut bench.outgoing[..bench.size], round + bench.rank);
        let incoming = &mut bench.incoming[..bench.size];
        bench.world.send_recv_into(bench.next, outgoing, bench.previous, incoming, 4).await?;
        consume(incoming, round + bench.previous)
    }
}

struct JoinedShift;

impl Case for JoinedShift {
    async fn round(bench: &mut Bench, round: usize) -> Result<()> {
        let outgoing = produce(&mut bench.outgoing[..bench.size], round + bench.rank);
        let incoming = &mut bench.incoming[..bench.size];
        let world = &bench.world;
        tokio::try_join!(
            world.recv_into(bench.previous, 4, incoming),
            world.send_slice(bench.next, 4, outgoing)
        )?;
        consume(incoming, round + bench.previous)
    }
}

struct Ring;

impl Case for Ring {
    async fn round(bench: &mut Bench, round: usize) -> Result<()> {
        let token = &mut bench.incoming[..bench.size];
        if bench.rank == 0 {
            bench.world.send_slice(bench.next, 5, produce(token, round)).await?;
        }
        bench.world.recv_into(bench.previous, 5, token).await?;
        consume(token, round)?;
        if bench.rank != 0 {
            bench.world.send_slice(bench.next, 5, token).await?;
        }
        Ok(())
    }
}

struct Backlog;

impl Case for Backlog {
    async fn round(bench: &mut Bench, round: usize) -> Result<()> {
        let (world, tags) = (&bench.world, 0..bench.size as u32);
        if bench.rank == 0 {
            for tag in tags.clone() {
                world.send_slice(1, tag, &[round as u64 + u64::from(tag)]).await?;
            }
        }
        world.barrier().await?;
        if bench.rank == 1 {
            for tag in tags.rev() {
                let mut value = [0u64];
                world.recv_into(0, tag, &mut value).await?;
                ensure!(value == [round as u64 + u64::from(tag)], "a wrong result");
            }
        }
        Ok(world.barrier().await?)
    }
}
