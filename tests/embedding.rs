//! The library inside a program that has its own `main` and its own executor, or none.

use async_mpi::transport::{MemoryTransport, ShmTransport, TcpTransport};
use async_mpi::{Any, Buffer, Comm, Error, ErrorKind, Request, Result, Universe, block_on, op};
use futures::future::try_join_all;

#[test]
fn handles_and_futures_cross_threads() {
    fn shared<T: Send + Sync + 'static>() {}
    fn spawnable(_: impl Future + Send + 'static) {}
    fn sendable(_: impl Future + Send) {}
    shared::<(Comm, Universe, Error, Buffer<f64>, Request<String>)>();
    let universe = Universe::local(1).unwrap().remove(0);
    let world = universe.world();
    spawnable(world.send(0, 0, &String::new()));
    spawnable(world.recv::<String>(Any, Any));
    spawnable(world.recv_buffer::<u8>(0, 0));
    spawnable(world.all_reduce(1.0, |a: f64, b| a.max(b)));
    sendable(world.send_recv_into(0, &[0u8], None, &mut [0], 0));
    spawnable(universe.finalize());
    spawnable(Universe::init());
}

#[async_mpi::test(ranks = 1)]
async fn one_job_can_mix_all_three_transports(_: Comm) -> Result<()> {
    let memory = MemoryTransport::default();
    let universes = Universe::local_with(4, |rank| match rank {
        0 | 1 => Universe::builder()
            .transport(memory.clone())
            .transport(ShmTransport::default())
            .transport(TcpTransport::default()),
        2 => Universe::builder().transport(ShmTransport::default()).transport(TcpTransport::default()),
        _ => Universe::builder().transport(TcpTransport::default()),
    })?;
    let rank = async |universe: Universe| {
        let world = universe.world();
        for peer in (1..4).map(|distance| world.rank() ^ distance) {
            let mut buffer = world.buffer(100_000)?;
            buffer.fill(world.rank());
            let ((), (heard, _)) =
                tokio::try_join!(world.send_buffer(peer, 0, buffer), world.recv_buffer::<usize>(peer, 0))?;
            assert!(heard.iter().all(|&item| item == peer));
        }
        assert_eq!(world.all_reduce(world.rank(), op::sum).await?, 6);
        universe.finalize().await
    };
    try_join_all(universes.into_iter().map(rank)).await.map(drop)
}

#[async_mpi::test(ranks = 1)]
async fn ranks_with_no_transport_in_common_are_told_so(_: Comm) -> Result<()> {
    let builder = |rank| match rank {
        0 => Universe::builder().transport(ShmTransport::default()),
        _ => Universe::builder().transport(TcpTransport::default()),
    };
    let universes = Universe::local_with(2, builder)?;
    let error = universes[0].world().send(1, 0, &0).await.unwrap_err();
    assert!(
        error.rank() == Some(1) && error.to_string().contains("tcp") && error.to_string().contains("shm"),
        "{error}"
    );
    Ok(())
}

#[async_mpi::test(ranks = 1)]
async fn finalize_does_not_wait_for_the_other_ranks_code(_: Comm) -> Result<()> {
    let mut universes = Universe::local(2)?;
    let (leaving, staying) = (universes[1].world(), universes[0].world());
    let (sending, waiting) = (leaving.isend_vec(0, 0, vec![1u8; 8 << 20]), leaving.irecv::<u8>(0, 0));
    block_on(universes.remove(1).finalize())?;
    sending.await?;
    assert_eq!(waiting.await.unwrap_err().kind(), ErrorKind::Finalized);
    assert_eq!(leaving.send(0, 0, &0).await.unwrap_err().kind(), ErrorKind::Finalized);
    assert_eq!(staying.recv_vec::<u8>(1, 0).await?.0.len(), 8 << 20);
    Ok(())
}

#[async_mpi::test(ranks = 1)]
async fn jobs_leave_no_descriptor_thread_or_mapping(_: Comm) -> Result<()> {
    let count = |path| std::fs::read_dir(path).unwrap().count();
    let held = || {
        (count("/proc/self/fd"), std::fs::read_to_string("/proc/self/maps").unwrap().matches("memfd").count())
    };
    let (before, threads) = (held(), count("/proc/self/task"));
    for _ in 0..20 {
        let universes = Universe::local_with(3, |_| Universe::builder())?;
        let rank = async |universe: Universe| {
            drop(universe.world().buffer::<u8>(1 << 20)?);
            universe.world().barrier().await?;
            universe.finalize().await
        };
        try_join_all(universes.into_iter().map(rank)).await?;
    }
    // The test's deadline ends this wait if something is left.
    while held() != before || count("/proc/self/task") > threads {
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    Ok(())
}

#[async_mpi::test(ranks = 1)]
async fn a_started_future_may_wait_on_timers_and_may_panic(world: Comm) -> Result<()> {
    let nap = || tokio::time::sleep(std::time::Duration::from_millis(5));
    let napping = nap();
    assert_eq!(world.start(futures::FutureExt::map(napping, |()| Ok(7))).await?, 7);
    let doomed = world.start::<()>(async move {
        nap().await;
        panic!("on purpose")
    });
    assert!(tokio::spawn(doomed).await.unwrap_err().is_panic());
    Ok(())
}

#[async_mpi::test(ranks = 3)]
#[should_panic(expected = "rank 1 on")]
async fn a_test_fails_when_one_rank_does(world: Comm) -> Result<()> {
    assert_ne!(world.rank(), 1);
    world.barrier().await
}

#[async_mpi::test(ranks = 2, timeout = 1)]
#[should_panic(expected = "time limit")]
async fn a_test_that_hangs_fails_at_its_deadline(world: Comm) -> Result<()> {
    world.recv::<u8>(1 - world.rank(), 0).await.map(drop)
}

#[async_mpi::test(ranks = 1)]
async fn a_request_outlives_its_universe(_: Comm) -> Result<()> {
    let (universe, (fire, fired)) = (Universe::local(1)?.remove(0), tokio::sync::oneshot::channel());
    let request = universe.world().start(async { Ok(fired.await) });
    universe.finalize().await?;
    let firing = async {
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        fire.send(3)
    };
    assert_eq!(tokio::join!(tokio::spawn(request), firing).0.unwrap()?, Ok(3));
    Ok(())
}

#[async_mpi::test(ranks = 1)]
async fn finalize_copes_with_a_send_to_a_rank_that_has_died(_: Comm) -> Result<()> {
    let mut universes = Universe::local(2)?;
    let world = universes[0].world();
    let mut sending = world.send_bytes(1, 0, vec![0; 60 << 20].into());
    assert!(futures::FutureExt::now_or_never(&mut sending).is_none());
    universes[1].world().probe(0, 0).await?;
    universes.pop();
    world.recv::<()>(1, 0).await.unwrap_err();
    let (finalized, sent) = tokio::join!(universes.remove(0).finalize(), sending);
    assert_eq!(sent.unwrap_err().kind(), ErrorKind::PeerFailed);
    finalized
}

#[async_mpi::test(ranks = 1)]
async fn the_owner_of_sent_bytes_may_use_the_library_as_it_is_dropped(world: Comm) -> Result<()> {
    struct Owner(Vec<u8>, Comm);
    impl AsRef<[u8]> for Owner {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    impl Drop for Owner {
        fn drop(&mut self) {
            drop(self.1.isend(0, 1, "dropped"));
        }
    }
    world.send_bytes(0, 0, async_mpi::Bytes::from_owner(Owner(vec![0; 1 << 20], world.clone()))).await?;
    assert_eq!(world.recv::<String>(0, 1).await?.0, "dropped");
    Ok(())
}
