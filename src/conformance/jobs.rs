//! Checks of small jobs on the transport, with a thread for each rank.

use super::{Check, Make, pattern};
use crate::{Any, Builder, ErrorKind, Result, Universe, block_on};

pub(super) const CHECKS: &[Check] = &[
    ("all ranks can call each other at once, and swap messages of every size", all_swap),
    ("a burst arrives in order though its sender never calls again", burst),
    ("buffers can be passed on from rank to rank", buffers),
    ("a rank that ends in mid-message is an error that names it", death),
];

fn universes(make: &Make, ranks: usize) -> Vec<Universe> {
    Universe::local_with(ranks, |_| Builder { transports: vec![make()], ..Builder::default() }).unwrap()
}

fn run(make: &Make, ranks: usize, rank: impl AsyncFn(crate::Comm) -> Result<()> + Sync) {
    std::thread::scope(|scope| {
        for universe in universes(make, ranks) {
            scope.spawn(|| {
                block_on(async { rank(universe.world()).await.and(universe.finalize().await) }).unwrap()
            });
        }
    });
}

fn all_swap(make: &Make) {
    run(make, 4, async |world| {
        for len in [0, 1, 25, 1024, 1025, 70_000, 1_000_003, 5 << 20] {
            let (mine, mut theirs) = (pattern(len, world.rank()), vec![0; len]);
            for peer in (1..4).map(|distance| world.rank() ^ distance) {
                world.send_recv_into(peer, &mine, peer, &mut theirs, 0).await?;
                assert!(theirs == pattern(len, peer));
            }
        }
        Ok(())
    });
}

fn burst(make: &Make) {
    const MESSAGES: u32 = 5000;
    let universes = universes(make, 2);
    let (sender, receiver) = (universes[0].world(), universes[1].world());
    (0..MESSAGES).for_each(|number| block_on(sender.send_slice(1, number, &[number])).unwrap());
    (0..MESSAGES)
        .for_each(|number| assert_eq!(block_on(receiver.recv_vec::<u32>(0, Any)).unwrap().0, [number]));
}

fn buffers(make: &Make) {
    run(make, 3, async |world| {
        let (next, previous) = ((world.rank() + 1) % 3, (world.rank() + 2) % 3);
        let mut buffer = world.buffer::<u8>(100_000)?;
        buffer.copy_from_slice(&pattern(100_000, world.rank()));
        for hops in 1..=3 {
            ((), (buffer, _)) =
                tokio::try_join!(world.send_buffer(next, 0, buffer), world.recv_buffer(previous, 0))?;
            assert!(*buffer == pattern(100_000, (world.rank() + 3 - hops) % 3));
        }
        Ok(())
    });
}

fn death(make: &Make) {
    let mut universes = universes(make, 2);
    let (survivor, victim, items) = (universes[0].world(), universes[1].world(), vec![0u8; 64 << 20]);
    block_on(victim.send(0, 0, "last words")).unwrap();
    let mut unfinished = victim.send_slice(0, 1, &items);
    assert!(futures_util::FutureExt::now_or_never(&mut unfinished).is_none());
    block_on(survivor.probe(1, 1)).unwrap();
    universes.pop();
    assert_eq!(block_on(survivor.recv::<String>(1, 0)).unwrap().0, "last words");
    let error = block_on(survivor.recv_vec::<u8>(1, 1)).unwrap_err();
    assert_eq!((error.kind(), error.rank()), (ErrorKind::PeerFailed, Some(1)));
}
