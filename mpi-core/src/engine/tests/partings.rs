//! Two overlapping disconnects between three jobs, in every order in which their ranks can enter and their
//! frames can arrive.

use super::rig::{engine, install, settle, worlds};
use super::wire::{Wire, WireLink};
use crate::comm::Group;
use crate::{Comm, InterComm};
use bytes::Bytes;
use futures::future::{LocalBoxFuture, poll_fn};
use std::cell::Cell;
use std::collections::HashSet;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

/// Disconnect `d` is between job 0 and job `others[d]`.
#[derive(Clone, Copy, Debug)]
struct Setting {
    others: [usize; 2],
    /// Job 0 awaits both at once, rather than in turn.
    joined: bool,
}

#[derive(Clone, Copy, Debug)]
enum Event {
    /// One side of a disconnect may enter it.
    Enter(usize, usize),
    /// The next frame, or the end, of one direction of a link.
    Arrive(usize, usize),
}

#[derive(Default)]
struct Side {
    may_enter: Cell<bool>,
    entered: Cell<bool>,
    returned: Cell<bool>,
}

fn connect(world: &Comm, other: &Comm, context: u64, is_first: bool) -> (InterComm, usize) {
    let members = [(engine(other).credentials().me, Bytes::new(), None)];
    let remote = Group::of(engine(world).with(|state| state.introduce(&members)).unwrap().into_iter());
    let peer = remote.peer(0).unwrap();
    let inter = InterComm::new(world.channel.engine.clone(), context, world.group(), remote, is_first);
    engine(world).with(|state| state.untie(peer, false));
    (inter, peer as usize)
}

async fn part(inter: InterComm, side: &Side, other: &Side) {
    poll_fn(|_| if side.may_enter.get() { Poll::Ready(()) } else { Poll::Pending }).await;
    side.entered.set(true);
    inter.disconnect().await.unwrap();
    assert!(other.entered.get(), "a disconnect has returned before the other side entered it");
    side.returned.set(true);
}

/// Returns the state after `events`, and the events that can follow.
fn replay(Setting { others, joined }: Setting, events: &[Event]) -> (Vec<usize>, Vec<Event>) {
    let (sides, wires) = (<[[Side; 2]; 2]>::default(), <[[Wire; 2]; 3]>::default());
    let jobs = [(); 3].map(|()| worlds(1).remove(0));
    // Claims come by the clock, so a run with them could not be repeated.
    jobs.iter()
        .for_each(|job| engine(job).with(|state| state.limits.claim_every = Duration::from_secs(3600)));
    let (mut parents, mut running) = (Vec::new(), Vec::<Option<LocalBoxFuture<()>>>::new());
    for (at, (&other, [parent, child])) in others.iter().zip(&sides).enumerate() {
        let (context, [down, up]) = (100 * (at as u64 + 1), &wires[other]);
        let (ours, theirs) =
            (connect(&jobs[0], &jobs[other], context, true), connect(&jobs[other], &jobs[0], context, false));
        if !others[..at].contains(&other) {
            install(&jobs[0], ours.1, WireLink::new(down, up));
            install(&jobs[other], theirs.1, WireLink::new(up, down));
        }
        parents.push(part(ours.0, parent, child));
        running.push(Some(Box::pin(part(theirs.0, child, parent))));
    }
    if joined {
        running.extend(parents.into_iter().map(|parent| Some(Box::pin(parent) as LocalBoxFuture<()>)));
    } else {
        running.push(Some(Box::pin(async {
            for parent in parents {
                parent.await;
            }
        })));
    }

    let mut arrived = [[0; 2]; 3];
    for &event in events {
        match event {
            Event::Enter(at, side) => sides[at][side].may_enter.set(true),
            Event::Arrive(link, way) => {
                wires[link][way].deliver_next();
                arrived[link][way] += 1;
            }
        }
        for _ in 0..4 {
            jobs.iter().for_each(settle);
            for future in &mut running {
                future.take_if(|it| it.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready());
            }
        }
    }

    let pairs = |count| (0..count).flat_map(|first| [(first, 0), (first, 1)]);
    let entering = pairs(2)
        .filter(|&(at, side)| !sides[at][side].may_enter.get())
        .map(|(at, side)| Event::Enter(at, side));
    let arriving = pairs(3)
        .filter(|&(link, way)| wires[link][way].has_next())
        .map(|(link, way)| Event::Arrive(link, way));
    let next = Vec::from_iter(entering.chain(arriving));
    if next.is_empty() {
        assert!(running.iter().all(Option::is_none), "a disconnect hangs after {events:?}");
        assert!(
            others.iter().all(|&link| wires[link].iter().all(Wire::is_closed)),
            "a link is left after {events:?}"
        );
    }
    let progress =
        |side: &Side| [&side.may_enter, &side.entered, &side.returned].map(|flag| flag.get().into());
    let sent = wires.iter().flatten().map(|wire| wire.has_next().into());
    (
        sides.iter().flatten().flat_map(progress).chain(arrived.into_iter().flatten()).chain(sent).collect(),
        next,
    )
}

/// Orders that lead to one state are followed from there once.
fn explore(setting: Setting) -> usize {
    let (mut seen, mut open) = (HashSet::new(), vec![Vec::new()]);
    while let Some(events) = open.pop() {
        let (state, next) = replay(setting, &events);
        if seen.insert(state) {
            open.extend(next.into_iter().map(|event| [&events[..], &[event]].concat()));
        }
    }
    seen.len()
}

#[test]
fn no_disconnect_releases_another() {
    for (others, joined) in [([1, 2], false), ([1, 2], true), ([1, 1], true)] {
        let states = explore(Setting { others, joined });
        println!("{states} states with jobs {others:?}, joined: {joined}");
        assert!(states > 50);
    }
}

#[test]
fn a_link_is_not_released_while_a_call_for_it_is_under_way() {
    let [world, other] = [(); 2].map(|()| worlds(1).remove(0));
    let (inter, peer) = connect(&world, &other, 1 << 40, true);
    engine(&world).with(|state| _ = state.meet(peer as u32));
    // The other's call has crossed this rank's, and made the link.
    let (link, _theirs) = crate::transport::MemoryLink::pair();
    install(&world, peer, link);
    drop(inter);
    engine(&world).with(|state| {
        assert!(state.foreigners.is_untied(peer as u32) && !state.foreigners.is_releasing(peer as u32));
        state.end_call(peer as u32);
        assert!(state.foreigners.is_releasing(peer as u32));
    });
}
