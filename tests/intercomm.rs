//! Intercommunicators: their collectives against a model, and ports between separate jobs.

#[macro_use]
mod common;

use anyhow::Result;
use async_mpi::transport::{ShmTransport, TcpTransport};
use async_mpi::{Any, Builder, Comm, ErrorKind, InterComm, Root, Universe, op};
use common::{numbers, pause, random};
use futures::FutureExt;
use futures::future::try_join_all;
use std::time::Duration;

fn joined(ranks: usize, piece: impl Fn(usize) -> Vec<u32>) -> Vec<u32> {
    (0..ranks).flat_map(piece).collect()
}

fn sums(ranks: usize, len: usize, side: usize) -> Vec<u32> {
    (0..len).map(|at| (0..ranks).map(|rank| (at * 31 + 100 * side + rank) as u32).sum()).collect()
}

/// `side` is 0 in one group and 1 in the other.
async fn everything(inter: &InterComm, side: usize) -> Result<()> {
    let (rank, size, remote, other) = (inter.rank(), inter.size(), inter.remote_size(), 1 - side);
    let (name, concatenate) =
        (|side: usize, rank: usize| format!("{side}.{rank} "), |a: String, b: String| a + &b);
    let theirs = Vec::from_iter((0..remote).map(|rank| name(other, rank)));
    inter.barrier().await?;
    assert_eq!(inter.all_gather(name(side, rank)).await?, theirs);
    assert_eq!(inter.all_reduce(name(side, rank), concatenate).await?, theirs.concat());
    assert_eq!(
        inter.all_to_all((0..remote).map(|to| (rank, to)).collect()).await?,
        Vec::from_iter((0..remote).map(|from| (from, rank)))
    );

    let roots = |of: usize| (0..if of == side { size } else { remote }).map(move |at| (of, at));
    for (of, at) in roots(0).chain(roots(1)) {
        let (is_far, is_me) = (of != side, of == side && at == rank);
        let root = if is_far {
            Root::Remote(at)
        } else if is_me {
            Root::Me
        } else {
            Root::Sibling
        };
        let mine = || is_far.then(|| name(side, rank));
        assert_eq!(inter.broadcast(root, is_me.then_some(at)).await?, is_far.then_some(at));
        assert_eq!(inter.scatter(root, is_me.then(|| theirs.clone())).await?, mine());
        assert_eq!(inter.gather(root, mine()).await?, is_me.then(|| theirs.clone()));
        assert_eq!(inter.reduce(root, mine(), concatenate).await?, is_me.then(|| theirs.concat()));
        for len in [0, 3, 9001] {
            let (own, mut into, mut all) =
                (numbers(len, 100 * side + rank), numbers(len, rank), vec![0; remote * len]);
            inter.broadcast_into(root, &mut into).await?;
            assert!(into == numbers(len, if is_far { at } else { rank }));
            inter.gather_into(root, &own, &mut all).await?;
            assert!(!is_me || all == joined(remote, |from| numbers(len, 100 * other + from)));
            inter.scatter_into(root, &all, &mut into).await?;
            assert!(!is_far || into == own);
            inter.reduce_into(root, &own, &mut into, op::sum).await?;
            assert!(!is_me || into == sums(remote, len, other));
        }
    }

    for len in [0, 3, 9001] {
        let (own, mut into, mut all) = (numbers(len, 100 * side + rank), vec![0; len], vec![0; remote * len]);
        inter.all_reduce_into(&own, &mut into, op::sum).await?;
        assert!(into == sums(remote, len, other));
        inter.all_gather_into(&own, &mut all).await?;
        assert!(all == joined(remote, |from| numbers(len, 100 * other + from)));
        inter.all_to_all_into(&joined(remote, |to| numbers(len, 10 * rank + to)), &mut all).await?;
        assert!(all == joined(remote, |from| numbers(len, 10 * from + rank)));
        let border = |rank: usize| len * rank / size;
        let counts = Vec::from_iter((0..size).map(|rank| border(rank + 1) - border(rank)));
        inter.reduce_scatter_into(&own, &counts, &mut into[..counts[rank]], op::sum).await?;
        assert!(into[..counts[rank]] == sums(remote, len, other)[border(rank)..border(rank + 1)]);
    }

    assert_eq!(inter.duplicate().await?.merge(side == 0).await?.rank(), rank + other * remote);
    let odd = inter.split(Some(rank % 2), size - rank).await?;
    assert_eq!(odd.is_some(), remote > rank % 2);
    if let Some(odd) = odd {
        assert_eq!(
            odd.all_gather(rank).await?,
            Vec::from_iter((0..remote).rev().filter(|theirs| theirs % 2 == rank % 2))
        );
        assert_eq!(odd.merge(true).await?.size(), odd.size() + odd.remote_size());
    }
    Ok(())
}

async fn two_parts(world: Comm, first: usize) -> Result<()> {
    let side = usize::from(world.rank() >= first);
    let part = world.split(side, 0).await?;
    let wildcard = world.irecv::<u8>(Any, Any);
    let inter =
        part.create_intercomm(part.size() - 1, &world, [world.size() - 1, first - 1][side], 0).await?;
    everything(&inter, side).await?;
    assert!(!wildcard.is_finished());
    Ok(inter.disconnect().await?)
}

#[async_mpi::test(ranks = 1, timeout = 120)]
async fn groups_of_many_sizes_agree_with_the_model(_: Comm) -> Result<()> {
    for (first, second) in [(1, 1), (1, 4), (3, 2), (5, 5)] {
        try_join_all(Universe::local(first + second)?.iter().map(|it| two_parts(it.world(), first))).await?;
    }
    Ok(())
}

on_both_transports! {
    3 => mistakes_are_errors_on_both_sides,
    2 => a_dropped_create_intercomm_can_be_tried_again,
    2 => a_failure_elsewhere_ends_the_wait_at_a_port,
}

async fn mistakes_are_errors_on_both_sides(world: Comm) -> Result<()> {
    let error = world.create_intercomm(0, &world, 0, 0).await.unwrap_err();
    assert!(error.to_string().contains("a member in common"), "{error}");
    let part = world.split(world.rank().min(1), 0).await?;
    let inter = part.create_intercomm(0, &world, 1 - world.rank().min(1), 0).await?;
    assert!(inter.send(2, 0, &0).await.unwrap_err().to_string().contains("remote group"));
    assert_eq!(
        inter.duplicate().await?.merge(world.rank() == 2).await.unwrap_err().kind(),
        ErrorKind::InvalidArgument
    );
    let both_wait = inter.broadcast::<u8>(Root::Remote(0), None).await;
    assert_eq!(both_wait.unwrap_err().kind(), ErrorKind::CollectiveMismatch);
    Ok(())
}

async fn a_dropped_create_intercomm_can_be_tried_again(world: Comm) -> Result<()> {
    for round in 0..200 {
        let mut polls = if world.rank() == 0 || round % 3 == 0 { random(6) } else { usize::MAX };
        let inter = loop {
            let mut attempt = Box::pin(world.alone()?.create_intercomm(0, &world, 1 - world.rank(), round));
            let mut met = None;
            while met.is_none() && polls > 0 {
                (met, polls) = ((&mut attempt).now_or_never(), polls - 1);
                pause().await;
            }
            drop(attempt);
            polls = usize::MAX;
            // The other side may have given up after this one was done.
            if let Some(Ok(inter)) = met
                && inter.barrier().await.is_ok()
            {
                break inter;
            }
        };
        assert_eq!(inter.all_gather(round).await?, [round]);
    }
    Ok(())
}

async fn a_failure_elsewhere_ends_the_wait_at_a_port(world: Comm) -> Result<()> {
    let port = world.open_port()?;
    let silent = world.broadcast(1, Some(port.to_string())).await?;
    for (accepts, revokes) in [(true, true), (true, false), (false, true), (false, false)] {
        let comm = world.duplicate().await?;
        let waiting =
            if accepts { comm.accept(0, Some(&port)).boxed() } else { comm.connect(0, &silent).boxed() };
        if world.rank() == 0 {
            let expected = if revokes { ErrorKind::Revoked } else { ErrorKind::Poisoned };
            assert_eq!(waiting.await.unwrap_err().kind(), expected);
        } else {
            tokio::time::sleep(Duration::from_millis(20)).await;
            revokes.then(|| comm.revoke());
        }
    }
    Ok(world.barrier().await?)
}

#[async_mpi::test(ranks = 1)]
async fn parts_of_a_local_job_meet_at_a_port(_: Comm) -> Result<()> {
    let job = Universe::local(2)?;
    let (server, client) = (job[0].world().alone()?, job[1].world().alone()?);
    let port = server.open_port()?;
    let (here, there) =
        tokio::try_join!(server.accept(0, Some(&port)), client.connect(0, &port.to_string()))?;
    tokio::try_join!(everything(&here, 0), everything(&there, 1))?;
    Ok(())
}

/// Jobs in one process have secrets and transports of their own, as separately started ones do.
async fn separate_jobs_meet(builder: fn(usize) -> Builder) -> Result<()> {
    let jobs = [2, 3, 1].map(|ranks| Universe::local_with(ranks, builder).unwrap());
    let [servers, clients, late] = jobs.each_ref().map(|job| Vec::from_iter(job.iter().map(Universe::world)));
    let port = servers[1].open_port()?;
    let text = port.to_string();

    let impatient = late[0].duplicate().await?;
    assert!(tokio::time::timeout(Duration::from_millis(100), impatient.connect(0, &text)).await.is_err());
    tokio::time::sleep(Duration::from_millis(200)).await;
    for _ in 0..3 {
        let serve = async |world: &Comm| {
            let inter = world.accept(1, (world.rank() == 1).then_some(&port)).await?;
            everything(&inter, 0).await?;
            anyhow::Ok(inter.disconnect().await?)
        };
        let call = async |world: &Comm| {
            let inter = world.connect(2, &format!(" {text}\r\n")).await?;
            assert!(inter.kill(0).is_err());
            everything(&inter, 1).await?;
            anyhow::Ok(inter.disconnect().await?)
        };
        tokio::try_join!(try_join_all(servers.iter().map(serve)), try_join_all(clients.iter().map(call)))?;
    }

    let mut forged = text.clone().into_bytes();
    let at = forged.len() - 8;
    forged[at] = if forged[at] == b'A' { b'B' } else { b'A' };
    for bad in ["", "async-mpi-port:!", &text[..text.len() / 2], std::str::from_utf8(&forged)?] {
        assert!(late[0].connect(0, bad).await.is_err());
    }
    let (waiting, ()) = tokio::join!(late[0].connect(0, &text), async {
        tokio::time::sleep(Duration::from_millis(100)).await;
        drop(port);
    });
    for closed in [waiting, late[0].connect(0, &text).await] {
        assert!(closed.unwrap_err().to_string().contains("the port is closed"));
    }
    try_join_all(jobs.into_iter().flatten().map(Universe::finalize)).await?;
    Ok(())
}

#[async_mpi::test(ranks = 1)]
async fn separate_jobs_meet_in_shared_memory(_: Comm) -> Result<()> {
    separate_jobs_meet(|_| Universe::builder().transport(ShmTransport::default())).await
}

#[async_mpi::test(ranks = 1)]
async fn separate_jobs_meet_over_tcp(_: Comm) -> Result<()> {
    separate_jobs_meet(|_| Universe::builder().transport(TcpTransport::default())).await
}
