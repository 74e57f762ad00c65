//! Waiting costs no processor time, and floods cost no more than a fixed amount of memory.

#[macro_use]
mod common;

use anyhow::Result;
use async_mpi::{Any, Comm};
use futures::FutureExt;
use rustix::time::{ClockId, clock_gettime};
use std::time::{Duration, Instant};
use tokio::time::{interval, sleep};

fn processor_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap()
}

/// Without the program's code, of which a debug build has over 10 MiB.
fn peak_mebibytes() -> usize {
    (common::kibibytes("VmHWM") - common::kibibytes("RssFile")) / 1024
}

on_both_transports! {
    4 => waiting_ranks_sleep,
    16 => a_receive_that_a_timer_restarts_does_not_spin,
    2 => a_flood_slows_its_sender_and_keeps_its_order,
    2 => a_later_message_gets_past_a_sender_that_is_out_of_credit,
    2 => a_backlog_beyond_the_senders_credit_is_received_in_reverse,
    2 => failed_collectives_leave_nothing_behind,
    2 => dropped_receives_leave_nothing_behind,
    2 => buffers_that_go_one_way_come_back_to_their_heap,
}

async fn waiting_ranks_sleep(world: Comm) -> Result<()> {
    world.barrier().await?;
    let (before, began) = (processor_time(), Instant::now());
    match world.rank() {
        0 => {
            sleep(Duration::from_secs(2)).await;
            for (to, tag) in [(1, 0), (2, 0), (2, 1), (3, 0), (3, 1)] {
                world.send(to, tag, &()).await?;
            }
        }
        1 => drop(world.recv::<()>(Any, Any).await?),
        2 => drop(tokio::try_join!(world.recv::<()>(0, 0), world.irecv::<()>(0, 1))?),
        _ => drop(tokio::try_join!(world.recv::<()>(0, 0), world.recv::<()>(0, 1))?),
    }
    assert!(processor_time() - before < began.elapsed() / 100, "{:?} used", processor_time() - before);
    Ok(())
}

async fn a_receive_that_a_timer_restarts_does_not_spin(world: Comm) -> Result<()> {
    // The links are made first, and the ranks may spin while that goes on.
    world.send_recv_into((world.rank() + 15) % 16, &[0u8], (world.rank() + 1) % 16, &mut [0], 1).await?;
    world.barrier().await?;
    let (before, began, mut timer) = (processor_time(), Instant::now(), interval(Duration::from_millis(10)));
    for _ in 0..100 {
        tokio::select! {
            received = world.recv::<()>((world.rank() + 1) % 16, 0) => panic!("{received:?}"),
            _ = timer.tick() => {}
        }
    }
    // Unoptimised, the timer alone takes 1%.
    assert!(processor_time() - before < began.elapsed() / 20, "{:?} used", processor_time() - before);
    world.barrier().await?;
    Ok(())
}

async fn a_flood_slows_its_sender_and_keeps_its_order(world: Comm) -> Result<()> {
    // Kept whole, these would take 150 MiB.
    const MESSAGES: u64 = 300_000;
    if world.rank() == 0 {
        world.recv::<()>(1, 1).await?;
        world.send(1, 1, &()).await?;
        for number in 0..MESSAGES {
            world.send_slice(1, 0, &[number; 32]).await?;
        }
    } else {
        // A receive that has its message, and is late to take it, does not make this rank a waiting one.
        let mut late = world.recv::<()>(0, 1);
        assert!((&mut late).now_or_never().is_none());
        world.send(0, 1, &()).await?;
        sleep(Duration::from_secs(2)).await;
        late.await?;
        for number in 0..MESSAGES {
            let mut into = [0u64; 32];
            world.recv_into(0, 0, &mut into).await?;
            assert_eq!(into[31], number);
        }
    }
    assert!(peak_mebibytes() < 32, "{} MiB", peak_mebibytes());
    Ok(())
}

async fn a_later_message_gets_past_a_sender_that_is_out_of_credit(world: Comm) -> Result<()> {
    if world.rank() == 0 {
        let mut sent = 0u32;
        while tokio::time::timeout(Duration::from_millis(500), world.send_slice(1, 0, &[0u8; 10_000]))
            .await
            .is_ok()
        {
            sent += 1;
        }
        // The send that timed out is committed too.
        world.send(1, 1, &(sent + 1)).await?;
    } else {
        let (sent, _) = world.recv::<u32>(0, 1).await?;
        assert!(peak_mebibytes() < 64, "{} MiB", peak_mebibytes());
        for _ in 0..sent {
            world.recv_into(0, 0, &mut [0u8; 10_000]).await?;
        }
    }
    Ok(())
}

async fn a_backlog_beyond_the_senders_credit_is_received_in_reverse(world: Comm) -> Result<()> {
    let tags = 0..200_000u32;
    for tag in tags.clone().filter(|_| world.rank() == 0) {
        world.send(1, tag, &tag).await?;
    }
    world.barrier().await?;
    for tag in tags.rev().filter(|_| world.rank() == 1) {
        assert_eq!(world.recv::<u32>(Any, tag).await?.0, tag);
    }
    Ok(())
}

async fn dropped_receives_leave_nothing_behind(world: Comm) -> Result<()> {
    for tag in 0..200_000 {
        // A later operation that has been made keeps the first from spinning.
        let (receive, _later) = (world.recv::<u8>(1 - world.rank(), tag), world.probe(Any, Any));
        assert!(receive.now_or_never().is_none());
    }
    assert!(peak_mebibytes() < 16, "{} MiB", peak_mebibytes());
    world.barrier().await?;
    Ok(())
}

async fn buffers_that_go_one_way_come_back_to_their_heap(world: Comm) -> Result<()> {
    for _ in 0..2000 {
        if world.rank() == 0 {
            world.send_buffer(1, 0, world.buffer::<u8>(256 << 10)?).await?;
        } else {
            world.recv_buffer::<u8>(0, 0).await?;
        }
    }
    assert!(peak_mebibytes() < 48, "{} MiB", peak_mebibytes());
    Ok(())
}

async fn failed_collectives_leave_nothing_behind(world: Comm) -> Result<()> {
    let mut items = vec![0u8; 1 << 20];
    for _ in 0..100 {
        let comm = world.duplicate().await?;
        let broadcast = comm.broadcast_into(0, &mut items);
        if world.rank() == 0 {
            // It may hear of the failure before it has finished.
            drop(broadcast.await);
            // An abandoned send goes on in the background. This one leaves after it, so that the
            // test measures what stays behind and not what is still on its way.
            world.ssend(1, 0, &()).await?;
        } else {
            drop(broadcast);
            world.recv::<()>(0, 0).await?;
        }
    }
    world.barrier().await?;
    assert!(peak_mebibytes() < 24, "{} MiB", peak_mebibytes());
    Ok(())
}
