//! Communicators that one rank has dropped while another still uses them.

use super::rig::{LOSSES, engine, install, settle, worlds};
use crate::engine::Wait;
use crate::engine::finalize::Finalize;
use crate::transport::MemoryLink;
use crate::{Comm, ErrorKind};
use futures::FutureExt;
use futures::future::join;
use std::pin::pin;
use std::time::{Duration, Instant};

fn pair() -> Vec<Comm> {
    let (worlds, (first, second)) = (worlds(2), MemoryLink::pair());
    install(&worlds[0], 1, first);
    install(&worlds[1], 0, second);
    worlds
}

fn run<T>(worlds: &[Comm], future: impl Future<Output = T>) -> T {
    let (mut future, began) = (pin!(future), Instant::now());
    loop {
        if let Some(output) = future.as_mut().now_or_never() {
            return output;
        }
        assert!(began.elapsed() < Duration::from_secs(20), "it hangs");
        worlds.iter().for_each(settle);
    }
}

fn duplicates(worlds: &[Comm]) -> (Comm, Comm) {
    let (first, second) = run(worlds, join(worlds[0].duplicate(), worlds[1].duplicate()));
    (first.unwrap(), second.unwrap())
}

#[test]
fn late_messages_hold_no_credit() {
    let worlds = pair();
    let (kept, _) = duplicates(&worlds);
    for len in [1, 100, 5000, 100_000].repeat(50) {
        run(&worlds, kept.send_slice(1, 0, &vec![0u8; len])).unwrap();
    }
    (0..4).for_each(|_| worlds.iter().for_each(settle));
    assert_eq!(engine(&worlds[1]).with(|state| state.peers.get(0).accounts[0].held), 0);
}

#[test]
fn a_collective_fails_once_a_rank_has_dropped_its_communicator() {
    let worlds = pair();
    let (kept, _) = duplicates(&worlds);
    for error in [run(&worlds, kept.barrier()).unwrap_err(), run(&worlds, kept.agree(true)).unwrap_err()] {
        assert_eq!((error.kind(), error.rank()), (ErrorKind::Poisoned, Some(1)), "{error}");
    }
}

#[test]
fn a_rank_that_leaves_passes_on_why_a_collective_has_failed() {
    let worlds = worlds(3);
    // Rank 2 never hears from rank 0 itself.
    for rank in [0, 2] {
        let (theirs, ours) = MemoryLink::pair();
        install(&worlds[rank], 1, theirs);
        install(&worlds[1], rank, ours);
    }
    drop(worlds[0].barrier());
    assert_eq!(run(&worlds, worlds[1].barrier()).unwrap_err().rank(), Some(0));
    run(&worlds, Wait::new(&*worlds[1].channel, Finalize)).unwrap();
    let error = run(&worlds, worlds[2].barrier()).unwrap_err();
    assert_eq!((error.kind(), error.rank()), (ErrorKind::Poisoned, Some(0)), "{error}");
}

#[test]
fn the_first_to_fail_does_not_blame_those_who_pass_it_on() {
    let worlds = pair();
    let (first, second) = duplicates(&worlds);
    drop((first.barrier(), first));
    run(&worlds, second.barrier()).unwrap_err();
    drop(second);
    (0..2).for_each(|_| worlds.iter().for_each(settle));
    assert_eq!(LOSSES.take(), [(1, 0)]);
}

#[test]
fn asking_whether_a_request_has_finished_moves_it_on() {
    let worlds = pair();
    let request = worlds[1].irecv::<u8>(0, 0);
    run(&worlds[..1], worlds[0].send(1, 0, &7u8)).unwrap();
    assert!((0..4).any(|_| request.is_finished()));
}

#[test]
fn failures_are_forgotten_with_their_communicators() {
    let worlds = pair();
    let counts = |rank| engine(&worlds[rank]).with(|state| (state.poisons.len(), state.revocations.len()));
    for _ in 0..10 {
        let (first, second) = duplicates(&worlds);
        drop((first.barrier(), first.shrink()));
        assert_eq!(run(&worlds, second.barrier()).unwrap_err().kind(), ErrorKind::Poisoned);
        drop(first);
        second.revoke();
    }
    worlds.iter().for_each(settle);
    assert_eq!([counts(0), counts(1)], [(0, 0); 2]);

    // Rank 1 never gets these.
    for context in 0..3000 {
        engine(&worlds[0]).with(|state| state.abandon(&worlds[0].channel.membership, context << 8));
        worlds.iter().for_each(settle);
    }
    assert!(counts(0) == (0, 0) && counts(1).0 + counts(1).1 <= 1024, "{:?}", counts(1));
}
