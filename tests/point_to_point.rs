//! Sending and receiving between real processes.

#[macro_use]
mod common;

use anyhow::Result;
use async_mpi::{Any, Buffer, Bytes, Comm, ErrorKind};
use common::numbers;
use futures::future::try_join_all;
use futures::{FutureExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use std::time::Duration;
use tokio::time::{sleep, timeout};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Shape {
    Circle { radius: f64 },
    Path { points: Vec<(i32, i32)>, name: Option<String> },
}

on_both_transports! {
    2 => values_arrive_with_their_status,
    3 => values_with_long_arrays_arrive_and_can_be_put_back,
    2 => slices_vectors_and_buffers_match_each_other_at_every_size,
    2 => bytes_are_slices_of_u8,
    4 => wildcards_keep_each_senders_order_across_sizes,
    2 => a_probe_describes_a_message_and_leaves_it,
    2 => a_probe_passes_over_a_message_that_an_earlier_receive_gets,
    3 => receives_from_anyone_hear_a_quiet_rank_beside_a_flood,
    3 => send_recv_shifts_along_a_line_with_open_ends,
    2 => a_synchronous_send_waits_for_its_receive,
    1 => a_rank_can_send_itself_any_amount_before_it_receives,
    2 => two_ranks_that_both_send_first_do_not_deadlock,
    2 => the_wrong_type_names_both_sides_and_leaves_the_message,
    2 => a_rank_outside_the_communicator_is_an_error,
    3 => a_stream_gives_every_value_and_ends_with_its_senders,
    2 => a_dropped_send_arrives_whole_even_after_its_sender_has_finished,
    2 => receives_dropped_at_any_point_take_nothing,
    2 => futures_that_are_not_polled_hold_up_only_their_own_messages,
    2 => requests_finish_while_both_ranks_compute,
    2 => a_dropped_send_recv_takes_nothing,
    2 => a_late_poll_of_a_sleeping_receive_strands_no_frame,
    2 => a_finished_request_that_is_dropped_takes_nothing,
    2 => many_tasks_and_threads_share_a_communicator,
    3 => an_operation_that_needs_a_finished_rank_names_it,
}

async fn values_with_long_arrays_arrive_and_can_be_put_back(world: Comm) -> Result<()> {
    type Value = (String, Vec<u32>, Option<Option<()>>, Vec<Vec<u32>>);
    for len in [0, 1023, 1024, 32_760, 700_001] {
        let value: Value = ("é".repeat(len / 3), numbers(len, 1), Some(None), vec![numbers(len / 2, 2); 3]);
        if world.rank() == 0 {
            tokio::try_join!(world.send(1, 0, &value), world.ssend(2, 0, &value))?;
        } else {
            assert_eq!(world.recv::<String>(0, 0).await.unwrap_err().kind(), ErrorKind::TypeMismatch);
            let request = world.irecv::<Value>(0, 0);
            while !request.is_finished() {
                sleep(Duration::from_millis(1)).await;
            }
            drop(request);
            assert!(world.recv::<Value>(0, 0).await?.0 == value);
        }
        assert!(world.broadcast(1, (world.rank() == 1).then(|| value.clone())).await? == value);
        assert!(world.all_gather(value.clone()).await?.iter().all(|theirs| *theirs == value));
    }
    Ok(())
}

async fn values_arrive_with_their_status(world: Comm) -> Result<()> {
    let path = Shape::Path { points: (0..50_000).map(|x| (x, -x)).collect(), name: Some("long".into()) };
    if world.rank() == 0 {
        world.send(1, 7, &Shape::Circle { radius: 0.1 }).await?;
        world.send(1, u32::MAX, &path).await?;
        world.send(1, 0, "borrowed").await?;
    } else {
        assert_eq!(world.recv::<String>(0, 0).await?.0, "borrowed");
        assert_eq!(world.recv::<Shape>(Any, Any).await?.0, Shape::Circle { radius: 0.1 });
        let (shape, status) = world.recv::<Shape>(0, Any).await?;
        assert_eq!((shape, status.source(), status.tag()), (path, 0, u32::MAX));
    }
    Ok(())
}

async fn slices_vectors_and_buffers_match_each_other_at_every_size(world: Comm) -> Result<()> {
    for len in [0, 1, 2, 3, 6, 7, 255, 257, 4095, 4097, 131_071, 131_073, 700_001, 3_500_000] {
        let items = numbers(len, len);
        for (sent_as, received_as) in (0..9).map(|pair| (pair / 3, pair % 3)) {
            match (world.rank(), sent_as, received_as) {
                (0, 0, _) => world.send_slice(1, 0, &items).await?,
                (0, 1, _) => world.isend_vec(1, 0, items.clone()).await?,
                (0, _, _) => {
                    let mut buffer = world.buffer(len)?;
                    buffer.copy_from_slice(&items);
                    world.send_buffer(1, 0, buffer).await?;
                }
                (_, _, 0) => {
                    let mut into = vec![0u32; len + 1];
                    assert_eq!(world.recv_into(0, 0, &mut into).await?.count::<u32>(), len);
                    assert!(into[..len] == items && into[len] == 0);
                }
                (_, _, 1) => assert!(world.irecv_vec::<u32>(0, 0).await?.0 == items),
                _ => assert!(*world.recv_buffer::<u32>(0, 0).await?.0 == items),
            }
        }
    }
    Ok(())
}

async fn bytes_are_slices_of_u8(world: Comm) -> Result<()> {
    if world.rank() == 0 {
        world.send_bytes(1, 0, Bytes::from_static(b"static")).await?;
        let mut buffer: Buffer<u8> = world.buffer(100_000)?;
        buffer.fill(9);
        world.send_buffer(1, 0, buffer).await?;
    } else {
        assert_eq!(world.recv_vec::<u8>(0, 0).await?.0, b"static");
        assert!(world.recv_bytes(0, 0).await?.0 == vec![9; 100_000]);
    }
    Ok(())
}

async fn wildcards_keep_each_senders_order_across_sizes(world: Comm) -> Result<()> {
    let len = |number: usize| [1, 700_000, 3, 5000][number % 4];
    if world.rank() == 0 {
        let mut next = [0; 4];
        for _ in 0..3 * 12 {
            let (items, status) = world.recv_vec::<u32>(Any, Any).await?;
            let number = &mut next[status.source()];
            assert!(status.tag() as usize == *number && items == numbers(len(*number), status.source()));
            *number += 1;
        }
    } else {
        let all: Vec<_> = (0..12).map(|number| numbers(len(number), world.rank())).collect();
        try_join_all((0..).zip(&all).map(|(tag, items)| world.send_slice(0, tag, items))).await?;
    }
    Ok(())
}

async fn a_probe_describes_a_message_and_leaves_it(world: Comm) -> Result<()> {
    if world.rank() == 0 {
        world.barrier().await?;
        world.send_slice(1, 5, &vec![1.5f64; 600_000]).await?;
    } else {
        assert_eq!(world.try_probe(Any, Any)?, None);
        world.barrier().await?;
        let status = world.probe(Any, Any).await?;
        assert_eq!((status.source(), status.tag(), status.count::<f64>()), (0, 5, 600_000));
        assert_eq!(world.try_probe(0, 5)?, Some(status));
        assert_eq!(world.recv_vec::<f64>(0, 5).await?.1, status);
    }
    Ok(())
}

async fn a_probe_passes_over_a_message_that_an_earlier_receive_gets(world: Comm) -> Result<()> {
    for _ in 0..200 {
        if world.rank() == 0 {
            world.recv::<()>(1, 1).await?;
            world.send_slice(1, 0, &[1u8]).await?;
            world.ssend_slice(1, 0, &[2u8, 2]).await?;
        } else {
            let earlier = world.irecv_vec::<u8>(0, 0);
            world.send(0, 1, &()).await?;
            assert_eq!(world.probe(0, 0).await?.count::<u8>(), 2);
            assert_eq!((world.recv_vec::<u8>(0, 0).await?.0, earlier.await?.0), (vec![2, 2], vec![1]));
        }
    }
    Ok(())
}

async fn receives_from_anyone_hear_a_quiet_rank_beside_a_flood(world: Comm) -> Result<()> {
    const QUIET_MESSAGES: usize = 50;
    match world.rank() {
        0 => {
            let mut next = [0, 0, 0];
            while next[2] < QUIET_MESSAGES {
                let (number, status) = world.recv::<usize>(Any, 0).await?;
                assert_eq!(number, next[status.source()]);
                next[status.source()] += 1;
            }
            world.send(1, 1, &()).await?;
            while world.recv::<usize>(1, Any).await?.1.tag() == 0 {}
        }
        1 => {
            let (stop, mut number) = (world.irecv::<()>(0, 1), 0usize);
            while !stop.is_finished() {
                world.send(0, 0, &number).await?;
                number += 1;
            }
            stop.await?;
            world.send(0, 1, &number).await?;
        }
        _ => {
            for number in 0..QUIET_MESSAGES {
                world.ssend(0, 0, &number).await?;
            }
        }
    }
    Ok(())
}

async fn send_recv_shifts_along_a_line_with_open_ends(world: Comm) -> Result<()> {
    let (rank, size) = (world.rank(), world.size());
    for len in [1, 2_000_000] {
        let mut into = vec![0; len];
        let next = (rank + 1 < size).then_some(rank + 1);
        let status =
            world.send_recv_into(next, &numbers(len, rank), rank.checked_sub(1), &mut into, 3).await?;
        assert_eq!(status.map(|status| status.source()), rank.checked_sub(1));
        assert!(into == if rank == 0 { vec![0; len] } else { numbers(len, rank - 1) });
    }
    Ok(())
}

async fn a_synchronous_send_waits_for_its_receive(world: Comm) -> Result<()> {
    if world.rank() == 0 {
        let mut sending = world.ssend(1, 0, &1u8);
        assert!(timeout(Duration::from_millis(100), &mut sending).await.is_err());
        world.send(1, 1, &()).await?;
        sending.await?;
    } else {
        world.recv::<()>(0, 1).await?;
        assert_eq!(world.recv::<u8>(0, 0).await?.0, 1);
    }
    Ok(())
}

async fn a_rank_can_send_itself_any_amount_before_it_receives(world: Comm) -> Result<()> {
    let items = numbers(20 << 20, 0);
    world.send_slice(0, 1, &items).await?;
    world.send(0, 2, &"small").await?;
    assert_eq!(world.recv::<String>(Any, 2).await?.0, "small");
    assert!(world.recv_vec::<u32>(0, Any).await?.0 == items);
    Ok(())
}

async fn two_ranks_that_both_send_first_do_not_deadlock(world: Comm) -> Result<()> {
    let (peer, items) = (1 - world.rank(), numbers(4 << 20, 0));
    world.send_slice(peer, 0, &items).await?;
    assert!(world.recv_vec::<u32>(peer, 0).await?.0 == items);
    Ok(())
}

async fn the_wrong_type_names_both_sides_and_leaves_the_message(world: Comm) -> Result<()> {
    if world.rank() == 0 {
        world.send_slice(1, 0, &[1i32, 2]).await?;
        world.send(1, 1, &3i32).await?;
        world.send(1, 2, "text").await?;
    } else {
        let slice = world.recv_into(0, 0, &mut [0f64; 2]).await.unwrap_err();
        let value = world.recv::<f64>(0, 1).await.unwrap_err();
        for error in [slice, value] {
            assert_eq!((error.kind(), error.rank()), (ErrorKind::TypeMismatch, Some(0)));
            assert!(
                ["`i32`", "`f64`", "rank 0", "rank 1"].iter().all(|part| error.to_string().contains(part)),
                "{error}"
            );
        }
        assert_eq!(world.recv::<Vec<bool>>(0, 2).await.unwrap_err().kind(), ErrorKind::TypeMismatch);
        assert_eq!(world.recv_into(0, 0, &mut [0i32]).await.unwrap_err().kind(), ErrorKind::Truncated);
        assert_eq!(world.recv_vec::<i32>(0, Any).await?.0, [1, 2]);
        assert_eq!(world.recv::<i32>(0, Any).await?.0, 3);
        assert_eq!(world.recv::<String>(0, Any).await?.0, "text");
    }
    Ok(())
}

async fn a_rank_outside_the_communicator_is_an_error(world: Comm) -> Result<()> {
    assert_eq!(world.send(2, 0, &0).await.unwrap_err().kind(), ErrorKind::InvalidArgument);
    assert_eq!(world.recv::<u8>(usize::MAX, 0).await.unwrap_err().kind(), ErrorKind::InvalidArgument);
    Ok(())
}

async fn a_stream_gives_every_value_and_ends_with_its_senders(world: Comm) -> Result<()> {
    if world.rank() == 0 {
        let mut all: Vec<u32> =
            world.incoming::<u32>(Any, 4).map_ok(|(number, _)| number).try_collect().await?;
        all.sort_unstable();
        assert_eq!(all, Vec::from_iter(100..300));
    } else {
        for number in 0..100u32 {
            world.send(0, 4, &(world.rank() as u32 * 100 + number)).await?;
        }
    }
    Ok(())
}

async fn a_dropped_send_arrives_whole_even_after_its_sender_has_finished(world: Comm) -> Result<()> {
    let mut items = numbers(20 << 20, 1);
    if world.rank() == 0 {
        assert!(world.send_slice(1, 0, &items).now_or_never().is_none());
        items.fill(0);
    } else {
        assert_eq!(world.recv::<()>(0, 1).await.unwrap_err().kind(), ErrorKind::PeerFinished);
        assert!(world.recv_vec::<u32>(0, 0).await?.0 == items);
    }
    Ok(())
}

async fn receives_dropped_at_any_point_take_nothing(world: Comm) -> Result<()> {
    let items = numbers(4 << 20, 2);
    if world.rank() == 0 {
        for _ in 0..4 {
            world.send_slice(1, 0, &items).await?;
        }
    } else {
        for polls in [1, 2, 3, 5] {
            world.probe(0, 0).await?;
            let mut into = vec![0u32; items.len()];
            let mut receive = world.recv_into(0, 0, &mut into);
            let finished = (0..polls).any(|_| (&mut receive).now_or_never().is_some());
            drop(receive);
            assert!(if finished { into } else { world.recv_vec(0, 0).await?.0 } == items);
        }
    }
    Ok(())
}

async fn futures_that_are_not_polled_hold_up_only_their_own_messages(world: Comm) -> Result<()> {
    let (peer, items, mut into) = (1 - world.rank(), numbers(2 << 20, 3), vec![0u32; 2 << 20]);
    world.barrier().await?;
    let mut both = world.send_recv_into(peer, &items, peer, &mut into, 0).fuse();
    let mut finished = (0..2).find_map(|_| (&mut both).now_or_never());
    let mut other = vec![0u32; 300_000];
    world.send_recv_into(peer, &items[..300_000], peer, &mut other, 1).await?;
    assert!(other == items[..300_000]);
    if finished.is_none() {
        finished = Some((&mut both).await);
    }
    drop(both);
    assert!(finished.is_some_and(|finished| finished.is_ok()) && into == items);
    Ok(())
}

async fn requests_finish_while_both_ranks_compute(world: Comm) -> Result<()> {
    let items = numbers(16 << 20, 4);
    // The test's deadline ends this wait if nothing moves.
    fn compute_until(finished: impl Fn() -> bool) {
        while !finished() {
            std::hint::spin_loop();
        }
    }
    if world.rank() == 0 {
        let request = world.isend_vec(1, 0, items);
        compute_until(|| request.is_finished());
        request.await?;
    } else {
        let request = world.irecv_vec::<u32>(0, 0);
        compute_until(|| request.is_finished());
        assert!(request.await?.0 == items);
    }
    let sum = world.start(world.all_reduce(1, async_mpi::op::sum));
    compute_until(|| sum.is_finished());
    assert_eq!(sum.await?, 2);
    Ok(())
}

async fn a_dropped_send_recv_takes_nothing(world: Comm) -> Result<()> {
    if world.rank() == 0 {
        let (items, mut into) = (numbers(20 << 20, 0), [0]);
        world.probe(1, 0).await?;
        assert!(
            timeout(Duration::from_millis(50), world.send_recv_into(1, &items, 1, &mut into, 0))
                .await
                .is_err()
        );
        assert_eq!(world.recv_vec::<u32>(1, 0).await?.0, [5]);
    } else {
        world.send_slice(0, 0, &[5u32]).await?;
    }
    Ok(world.barrier().await?)
}

async fn a_late_poll_of_a_sleeping_receive_strands_no_frame(world: Comm) -> Result<()> {
    for _ in 0..30 {
        if world.rank() == 0 {
            // Polled over and over, though its link has gone to sleep.
            let mut first = world.recv::<()>(1, 1);
            while (&mut first).now_or_never().is_none() {}
            world.recv::<()>(Any, 2).await?;
        } else {
            sleep(Duration::from_millis(10)).await;
            world.send(0, 1, &()).await?;
            world.send(0, 2, &()).await?;
        }
        world.barrier().await?;
    }
    Ok(())
}

async fn a_finished_request_that_is_dropped_takes_nothing(world: Comm) -> Result<()> {
    if world.rank() == 0 {
        try_join_all([world.isend(1, 0, "first"), world.isend(1, 0, "second")]).await?;
    } else {
        let request = world.irecv::<String>(0, 0);
        while !request.is_finished() {
            sleep(Duration::from_millis(1)).await;
        }
        drop(request);
        assert_eq!(world.recv::<String>(0, 0).await?.0, "first");
        assert_eq!(world.irecv::<String>(0, 0).await?.0, "second");
    }
    Ok(())
}

async fn many_tasks_and_threads_share_a_communicator(world: Comm) -> Result<()> {
    let converse = |tag: u32| {
        let (world, peer) = (world.clone(), 1 - world.rank());
        async move {
            for round in 0..300 {
                let items = numbers([1, 300, 40_000][round % 3], round + tag as usize);
                let ((heard, _), ()) =
                    tokio::try_join!(world.recv_vec::<u32>(peer, tag), world.send_slice(peer, tag, &items))?;
                assert!(heard == items);
            }
            anyhow::Ok(())
        }
    };
    let on_thread = |talk| tokio::task::spawn_blocking(|| async_mpi::block_on(talk));
    let all = (0..6).map(|tag| if tag < 4 { tokio::spawn(converse(tag)) } else { on_thread(converse(tag)) });
    try_join_all(all).await?.into_iter().collect::<Result<()>>()?;
    Ok(())
}

async fn an_operation_that_needs_a_finished_rank_names_it(world: Comm) -> Result<()> {
    if world.rank() == 0 {
        let error = world.recv::<u8>(1, 0).await.unwrap_err();
        assert_eq!((error.kind(), error.rank()), (ErrorKind::PeerFinished, Some(1)));
        assert_eq!(world.send(1, 0, &0).await.unwrap_err().kind(), ErrorKind::PeerFinished);
        sleep(Duration::from_millis(200)).await;
        let error = world.ssend(2, 0, &0).await.unwrap_err();
        assert_eq!((error.kind(), error.rank()), (ErrorKind::PeerFinished, Some(2)));
        assert_eq!(world.recv::<u8>(Any, 0).await.unwrap_err().kind(), ErrorKind::PeerFinished);
    }
    Ok(())
}

#[async_mpi::test(ranks = 3, transport = "shm")]
async fn a_buffer_stays_shared_from_hand_to_hand_and_outlives_its_maker(world: Comm) -> Result<()> {
    match world.rank() {
        0 => {
            let (_earlier, mut buffer) = (world.buffer::<u8>(2048)?, world.buffer(1 << 20)?);
            buffer.copy_from_slice(&numbers(1 << 20, 0));
            world.send(2, 2, &(buffer.as_ptr().addr() % 4096)).await?;
            world.send_buffer(1, 0, buffer).await?;
        }
        1 => {
            let (buffer, _) = world.recv_buffer::<u32>(0, 0).await?;
            world.recv::<()>(0, 1).await.unwrap_err();
            world.send_buffer(2, 0, buffer).await?;
        }
        _ => {
            let (buffer, _) = world.recv_buffer::<u32>(1, 0).await?;
            assert!(buffer.is_shared() && *buffer == numbers(1 << 20, 0));
            // A copy would be somewhere else in a heap of this rank's own.
            assert_eq!(buffer.as_ptr().addr() % 4096, world.recv::<usize>(0, 2).await?.0);
        }
    }
    Ok(())
}
