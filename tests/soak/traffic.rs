//! Point-to-point messages through every interface, with operations given up along the way.

use crate::dice::{LONGEST, noise, payload};
use crate::tally::count;
use async_mpi::{Any, Bytes, Comm, Result, Source, Status, Tag};
use fastrand::Rng;
use futures::FutureExt;
use futures::future::try_join_all;
use std::collections::VecDeque;
use std::time::Duration;
use tokio::task::JoinSet;

const TAGS_PER_TASK: u32 = 3;

struct Message {
    tag: u32,
    bytes: Bytes,
}

/// One task on each rank, with tags of its own.
#[derive(Clone)]
struct Lane {
    comm: Comm,
    seed: u64,
    first_tag: u32,
    is_alone: bool,
    has_values: bool,
}

/// Every rank sends to every rank, itself included, from up to three tasks.
pub async fn exchange(comm: &Comm, mut dice: Rng) -> Result<()> {
    let (mut tasks, lanes) = (JoinSet::new(), dice.u32(1..=3));
    for lane in 0..lanes {
        let (seed, first_tag, has_values) = (dice.u64(..), lane * TAGS_PER_TASK, dice.u8(..3) == 0);
        let lane = Lane { comm: comm.clone(), seed, first_tag, is_alone: lanes == 1, has_values };
        tasks.spawn(lane.run());
    }
    while let Some(result) = tasks.join_next().await {
        if let Err(error) = result.expect("a task's check has failed") {
            tasks.shutdown().await;
            return Err(error);
        }
    }
    comm.barrier().await
}

/// Each rank's buffer goes all the way round, so ranks pass on memory that is another's.
pub async fn pass_buffers_round(comm: &Comm, mut dice: Rng) -> Result<()> {
    let (me, size) = (comm.rank(), comm.size());
    // Long enough to be shared.
    let len = dice.usize(4096..100_000);
    let contents = Vec::from_iter((0..size).map(|_| noise(&mut dice, len)));
    let mut buffer = comm.buffer(len)?;
    buffer.copy_from_slice(&contents[me]);
    for step in 1..=size {
        let (next, previous) = ((me + 1) % size, (me + size - 1) % size);
        (_, (buffer, _)) =
            tokio::try_join!(comm.send_buffer(next, 0, buffer), comm.recv_buffer::<u8>(previous, 0))?;
        assert!(*buffer == *contents[(me + size - step) % size]);
    }
    count("buffers passed round", 1);
    comm.barrier().await
}

/// Touches all of each ring and maps each rank's heap, which a short warm-up might not.
pub async fn fill_the_links(comm: &Comm) -> Result<()> {
    let (bytes, mut into) = (noise(&mut Rng::with_seed(0), LONGEST), vec![0; LONGEST]);
    for step in 1..comm.size() {
        let (to, from) =
            ((comm.rank() + step) % comm.size(), (comm.rank() + comm.size() - step) % comm.size());
        comm.send_recv_into(to, &bytes, from, &mut into, 0).await?;
        assert!(into == bytes);
    }
    pass_buffers_round(comm, Rng::with_seed(0)).await
}

/// Runs `future` to its end, or gives it up after one poll or a short time.
async fn impatiently<T>(dice: &mut Rng, future: impl Future<Output = T>) -> Option<T> {
    match dice.u8(..6) {
        0 => future.now_or_never(),
        1 => tokio::time::timeout(Duration::from_micros(dice.u64(..1500)), future).await.ok(),
        _ => Some(future.await),
    }
}

impl Lane {
    async fn run(self) -> Result<()> {
        // Each destination has a future of its own, so no order of receiving can deadlock.
        let sends = try_join_all((0..self.comm.size()).map(|to| self.send_all(to)));
        tokio::try_join!(sends, self.receive_all()).map(drop)
    }

    fn dice(&self, purpose: usize, from: usize, to: usize) -> Rng {
        Rng::with_seed(self.seed ^ (purpose << 16 | from << 8 | to) as u64).fork()
    }

    fn plan(&self, from: usize, to: usize) -> VecDeque<Message> {
        let mut dice = self.dice(0, from, to);
        let (most, longest) = [(4, LONGEST), (16, 100_000), (16, 100_000), (100, 200)][dice.usize(..4)];
        let message = |dice: &mut Rng| Message {
            tag: self.first_tag + dice.u32(..TAGS_PER_TASK),
            bytes: payload(dice, longest),
        };
        (0..dice.usize(..=most)).map(|_| message(&mut dice)).collect()
    }

    async fn send_all(&self, to: usize) -> Result<()> {
        let (comm, mut requests) = (&self.comm, Vec::new());
        let mut dice = self.dice(1, comm.rank(), to);
        for Message { tag, bytes } in self.plan(comm.rank(), to) {
            let interface = dice.u8(..8);
            if interface < 2 {
                let request = match self.has_values {
                    true => comm.isend(to, tag, &bytes),
                    false => comm.isend_vec(to, tag, bytes.to_vec()),
                };
                let kept = (dice.u8(..4) > 0).then_some(request);
                count("dropped sends", kept.is_none().into());
                requests.extend(kept);
                continue;
            }
            let send = async {
                match (self.has_values, interface) {
                    (true, 2) => comm.ssend(to, tag, &bytes).await,
                    (true, _) => comm.send(to, tag, &bytes).await,
                    (false, 2) => comm.ssend_slice(to, tag, &bytes).await,
                    (false, 3) => comm.send_bytes(to, tag, bytes).await,
                    (false, 4 | 5) => comm.send_slice(to, tag, &bytes).await,
                    (false, _) => {
                        let mut buffer = comm.buffer(bytes.len())?;
                        buffer.copy_from_slice(&bytes);
                        comm.send_buffer(to, tag, buffer).await
                    }
                }
            };
            count("dropped sends", impatiently(&mut dice, send).await.transpose()?.is_none().into());
        }
        try_join_all(requests).await.map(drop)
    }

    async fn receive_all(&self) -> Result<()> {
        let me = self.comm.rank();
        let mut dice = self.dice(2, me, me);
        let mut due = Vec::from_iter((0..self.comm.size()).map(|from| self.plan(from, me)));
        loop {
            let senders = Vec::from_iter((0..due.len()).filter(|&from| !due[from].is_empty()));
            let Some(&sender) = dice.choice(&senders) else { return Ok(()) };
            let from = dice.bool().then_some(sender);
            let tag = (!self.is_alone || dice.bool()).then_some(due[sender][0].tag);
            // Of each sender's messages, MPI's order allows only the first that fits.
            let place = |source: usize| {
                let fits = |message: &Message| tag.is_none_or(|tag| tag == message.tag);
                due[source].iter().position(fits).filter(|_| from.is_none_or(|from| from == source))
            };
            let room =
                senders.iter().filter_map(|&source| Some(due[source][place(source)?].bytes.len())).max();
            let (source, tag) = (from.map_or(Any.into(), Source::from), tag.map_or(Any.into(), Tag::from));
            let receive = self.receive(dice.u8(..7), source, tag, room.unwrap());
            let Some((bytes, status)) = impatiently(&mut dice, receive).await.transpose()? else {
                count("dropped receives", 1);
                continue;
            };
            let place = place(status.source()).unwrap_or_else(|| panic!("{status:?} was not due"));
            let expected = due[status.source()].remove(place).unwrap();
            assert_eq!((status.tag(), bytes.len()), (expected.tag, expected.bytes.len()), "{status:?}");
            assert!(bytes == expected.bytes, "{status:?} has the wrong contents");
            count("messages", 1);
            count("bytes in messages", bytes.len());
        }
    }

    async fn receive(&self, interface: u8, from: Source, tag: Tag, room: usize) -> Result<(Bytes, Status)> {
        fn as_bytes((items, status): (impl Into<Bytes>, Status)) -> (Bytes, Status) {
            (items.into(), status)
        }
        let comm = &self.comm;
        match (self.has_values, interface) {
            (true, 0..3) => comm.irecv(from, tag).await,
            (true, _) => comm.recv(from, tag).await,
            (false, 0) => comm.irecv_vec::<u8>(from, tag).await.map(as_bytes),
            (false, 1) => comm.recv_vec::<u8>(from, tag).await.map(as_bytes),
            (false, 2) => comm.recv_buffer::<u8>(from, tag).await.map(as_bytes),
            (false, 3) => comm.recv_bytes(from, tag).await,
            (false, 4) => {
                let probed = comm.probe(from, tag).await?;
                let mut into = vec![0u8; probed.count::<u8>()];
                let status = comm.recv_into(probed.source(), probed.tag(), &mut into).await?;
                Ok((into.into(), status))
            }
            (false, _) => {
                let mut into = vec![0u8; room];
                let status = comm.recv_into(from, tag, &mut into).await?;
                into.truncate(status.count::<u8>());
                Ok((into.into(), status))
            }
        }
    }
}
