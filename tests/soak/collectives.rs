//! Collectives against their serial definitions.

use crate::dice::{length, noise, payload};
use crate::tally::count_once;
use async_mpi::{Bytes, Comm, ErrorKind, Result, op};
use fastrand::Rng;
use futures::FutureExt;

const LONGEST: usize = 1 << 20;

pub async fn several(comm: &Comm, mut dice: Rng) -> Result<()> {
    for _ in 0..dice.usize(1..12) {
        let (own, dice, is_request) = (comm.clone(), dice.fork(), dice.u8(..4) == 0);
        let call = async move { one(&own, dice, LONGEST).await };
        if is_request {
            comm.start(call).await?
        } else {
            call.await?
        }
        count_once(comm, "collectives", 1);
    }
    Ok(())
}

/// One rank gives a collective up. Each of the others has to get the right answer or an error.
pub async fn drop_one(world: &Comm, mut dice: Rng) -> Result<()> {
    let (comm, quitter) = (world.duplicate().await?, dice.usize(..world.size()));
    let call = one(&comm, dice, LONGEST);
    let outcome = if comm.rank() == quitter { call.now_or_never() } else { Some(call.await) };
    let was_dropped = world.broadcast(quitter, Some(outcome.is_none())).await?;
    for result in outcome.into_iter().chain([comm.barrier().await]) {
        match result {
            Err(error) if was_dropped && error.kind() == ErrorKind::Poisoned => {}
            other => other?,
        }
    }
    count_once(world, "dropped collectives", was_dropped.into());
    Ok(())
}

async fn one(comm: &Comm, mut dice: Rng, longest: usize) -> Result<()> {
    let (me, size) = (comm.rank(), comm.size());
    let root = dice.usize(..size);
    let pieces = Vec::from_iter((0..size).map(|_| payload(&mut dice, longest)));
    match dice.u8(..10) {
        0 => comm.barrier().await?,
        1 => assert!(comm.broadcast(root, (me == root).then(|| pieces[0].clone())).await? == pieces[0]),
        2 => {
            let mut items = if me == root { pieces[0].to_vec() } else { vec![0; pieces[0].len()] };
            comm.broadcast_into(root, &mut items).await?;
            assert!(items == pieces[0]);
        }
        3 => assert!(comm.scatter(root, (me == root).then(|| pieces.clone())).await? == pieces[me]),
        4 => assert!(comm.gather(root, pieces[me].clone()).await? == (me == root).then_some(pieces)),
        5 => {
            let (items, counts) = comm.all_gather_vec(&pieces[me]).await?;
            assert!(items == pieces.concat() && counts.into_iter().eq(pieces.iter().map(Bytes::len)));
        }
        6 => {
            let len = length(&mut dice, longest / size);
            let rows = Vec::from_iter((0..size).map(|_| noise(&mut dice, len * size)));
            let mut into = vec![0; len * size];
            comm.all_to_all_into(&rows[me], &mut into).await?;
            assert!(into == Vec::from_iter(rows.iter().map(|row| &row[me * len..][..len])).concat());
        }
        7 => {
            let mut sums = Vec::from_iter((0..length(&mut dice, longest / 32)).map(|at| at * (me + 1)));
            comm.all_reduce_in_place(&mut sums, op::sum).await?;
            assert!(sums.iter().enumerate().all(|(at, &sum)| sum == at * size * (size + 1) / 2));
        }
        // Joining does not commute, so these show the order of ranks.
        8 => assert!(comm.scan(vec![pieces[me].clone()], join).await? == pieces[..=me]),
        _ => assert!(comm.all_reduce(vec![pieces[me].clone()], join).await? == pieces),
    }
    Ok(())
}

fn join(left: Vec<Bytes>, right: Vec<Bytes>) -> Vec<Bytes> {
    [left, right].concat()
}
