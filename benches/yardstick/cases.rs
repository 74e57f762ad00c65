//! The cases. Every cache line is written before a send and checked after a receive, or a receiver
//! would copy from its own cache and nothing would cross between cores.

mod collectives;
mod messages;

use crate::timing::Batches;
use anyhow::{Context, Result, ensure};
use async_mpi::{Comm, InterComm};

const WINDOW: usize = 64;

/// Which calls carry the messages.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Style {
    #[default]
    Slices,
    /// Slices, with operations that run at once written as `join!` or `join_all`.
    Joined,
    /// Slices on an intercommunicator between even and odd ranks.
    Between,
    /// Slices, from spawned tasks where the case would start threads.
    Tasks,
    Buffers,
    Values,
    Requests,
}

pub struct Bench {
    pub world: Comm,
    inter: Option<InterComm>,
    rank: usize,
    ranks: usize,
    next: usize,
    previous: usize,
    size: usize,
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
}

impl Bench {
    pub async fn measure(
        world: &Comm,
        name: &str,
        size: usize,
        style: Style,
        batches: Batches,
    ) -> Result<f64> {
        let case = messages::named(name, style).or_else(|| collectives::named(name, style));
        let case = case.with_context(|| format!("there is no case {name}"))?;
        let (rank, ranks) = (world.rank(), world.size());
        let bytes = size * if name == "stream" { WINDOW } else { ranks } + 64;
        let inter = match style {
            Style::Between => {
                Some(world.split(rank % 2, 0).await?.create_intercomm(0, world, 1 - rank % 2, 0).await?)
            }
            _ => None,
        };
        let bench = Self {
            world: world.clone(),
            inter,
            rank,
            ranks,
            next: (rank + 1) % ranks,
            previous: (rank + ranks - 1) % ranks,
            size,
            outgoing: vec![0; bytes],
            incoming: vec![0; bytes],
        };
        case.nanoseconds(bench, batches).await
    }
}

#[inline]
fn produce(buffer: &mut [u8], mark: usize) -> &[u8] {
    buffer.iter_mut().step_by(64).for_each(|byte| *byte = mark as u8);
    buffer
}

fn produce_vec(size: usize, mark: usize) -> Vec<u8> {
    let mut items = vec![0; size];
    produce(&mut items, mark);
    items
}

#[inline]
fn consume(buffer: &[u8], mark: usize) -> Result<()> {
    ensure!(
        buffer.iter().step_by(64).fold(0, |differs, byte| differs | byte ^ mark as u8) == 0,
        "a wrong result"
    );
    Ok(())
}

/// `count` pieces of `size` bytes, whose marks count up from `mark`.
#[inline]
fn consume_pieces(buffer: &[u8], size: usize, count: usize, mark: usize) -> Result<()> {
    (0..count).try_for_each(|at| consume(&buffer[at * size..][..size], mark + at))
}
