//! Random scripts of sends, receives, drops and deliveries, run on real engines and on the model.
//!
//! At the end only futures that were woken are polled, and the background thread's work is done only
//! when it was called for, so a lost wake-up shows as a future that never finishes.

use super::model::{Demand, Fate, Letter, Model};
use super::rig::{engine, install, settle, worlds};
use super::wire::{Wire, WireLink};
use crate::engine::background::Shift;
use crate::engine::bell::Pace;
use crate::{Comm, ErrorKind, Result, Source, Status, Tag};
use futures::FutureExt;
use futures::future::BoxFuture;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

const RANKS: usize = 3;
const LONGEST: usize = 40_000;

#[derive(Clone, Copy, Debug)]
enum Way {
    Borrowed,
    Owned,
    Request,
    /// For a receive, a buffer that may be too small.
    Strict,
}

#[derive(Clone, Debug)]
enum Step {
    Send { from: usize, to: usize, tag: u32, len: usize, way: Way },
    Receive { joined: bool, at: usize, from: Option<usize>, tag: Option<u32>, way: Way },
    Deliver { from: usize, to: usize, bytes: usize },
    Poll(usize),
    Drop(usize),
    Forget(usize),
    Background(usize),
}

fn step() -> impl Strategy<Value = Step> {
    // Rank 0 gets most of the traffic, so that its queues grow.
    let (rank, target, tag) = (|| 0..RANKS, || prop_oneof![3 => Just(0), 1 => 0..RANKS], || 0..3u32);
    let way = || prop::sample::select(&[Way::Borrowed, Way::Owned, Way::Request, Way::Strict]);
    let len = prop_oneof![3 => 0..16usize, 2 => 0..1500usize, 2 => 0..9000usize, 1 => 0..LONGEST];
    prop_oneof![
        12 => (rank(), target(), tag(), len, way()).prop_map(|(from, to, tag, len, way)| Step::Send { from, to, tag, len, way }),
        12 => (any::<bool>(), target(), prop::option::of(rank()), prop::option::of(tag()), way())
            .prop_map(|(joined, at, from, tag, way)| Step::Receive { joined, at, from, tag, way }),
        30 => (rank(), target(), 1..12_000usize).prop_map(|(from, to, bytes)| Step::Deliver { from, to, bytes }),
        30 => any::<usize>().prop_map(Step::Poll),
        8 => any::<usize>().prop_map(Step::Drop),
        1 => any::<usize>().prop_map(Step::Forget),
        4 => rank().prop_map(Step::Background),
    ]
}

fn contents(letter: &Letter) -> Vec<u8> {
    (0..letter.len).map(|at| (at * 7 + at / 251 + letter.id * 31) as u8).collect()
}

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

enum Role {
    Send { letter: Letter, synchronous: bool },
    Receive { id: usize, at: usize },
}

type Received = Option<(Vec<u8>, Status)>;

struct Live {
    role: Role,
    future: BoxFuture<'static, Result<Received>>,
    woken: Arc<Flag>,
}

#[derive(Default)]
struct Rank {
    model: Model,
    /// By sender.
    wires: [Wire; RANKS],
    in_flight: [VecDeque<Letter>; RANKS],
    /// The one link with envelopes that the engine may not have read. Matching would depend on the
    /// order of reading if there were two.
    unread: Option<usize>,
    shift: Shift,
}

#[derive(Default)]
struct Run {
    live: Vec<Live>,
    worlds: Vec<Comm>,
    ranks: [Rank; RANKS],
    ids: usize,
    /// Messages that need not arrive, because one end was forgotten.
    doomed: HashSet<usize>,
    forgotten_receives: Vec<(usize, usize)>,
    ever_matched: HashSet<usize>,
}

impl Run {
    fn new() -> Self {
        let run = Self { worlds: worlds(RANKS), ..Self::default() };
        for (me, peer) in pairs() {
            install(
                &run.worlds[me],
                peer,
                WireLink::new(&run.ranks[peer].wires[me], &run.ranks[me].wires[peer]),
            );
        }
        run
    }

    fn take(&mut self, step: Step) {
        let pick = |choice: usize| choice.checked_rem(self.live.len());
        match step {
            Step::Send { from, to, tag, len, way } => self.send(from, to, tag, len, way),
            Step::Receive { joined, at, from, tag, way } => self.receive(joined, at, from, tag, way),
            Step::Deliver { from, to, bytes } => self.deliver(from, to, bytes),
            Step::Poll(choice) => pick(choice).into_iter().for_each(|at| self.poll(at)),
            Step::Drop(choice) => pick(choice).into_iter().for_each(|at| self.abandon(at, false)),
            Step::Forget(choice) => pick(choice).into_iter().for_each(|at| self.abandon(at, true)),
            Step::Background(rank) => self.background(rank),
        }
    }

    fn send(&mut self, from: usize, to: usize, tag: u32, len: usize, way: Way) {
        self.ids += 1;
        let (world, letter) = (self.worlds[from].clone(), Letter { id: self.ids, from, tag, len });
        self.ranks[to].in_flight[from].push_back(letter);
        let bytes = contents(&letter);
        let sending = async move {
            match way {
                Way::Borrowed => world.send_slice(to, tag, &bytes).await,
                Way::Owned => world.send_bytes(to, tag, bytes.into()).await,
                Way::Request => world.isend_vec(to, tag, bytes).await,
                Way::Strict => world.ssend_slice(to, tag, &bytes).await,
            }
        };
        self.launch(
            Role::Send { letter, synchronous: matches!(way, Way::Strict) },
            sending.map(|sent| sent.map(|()| None)).boxed(),
        );
    }

    /// `joined` makes a later operation before the first poll, as a `join!` would.
    fn receive(&mut self, joined: bool, at: usize, from: Option<usize>, tag: Option<u32>, way: Way) {
        self.ids += 1;
        let (world, room) =
            (self.worlds[at].clone(), if matches!(way, Way::Strict) { 1200 } else { LONGEST });
        self.ranks[at].model.post(self.ids, Demand { from, tag, room });
        let (from, tag) = (Source(from), Tag(tag));
        let receiving = async move {
            match way {
                Way::Borrowed | Way::Strict => {
                    let mut bytes = vec![0; room];
                    let receive = world.recv_into(from, tag, &mut bytes);
                    let _sibling = joined.then(|| world.probe(0, 0));
                    let status = receive.await?;
                    bytes.truncate(status.count::<u8>());
                    Ok((bytes, status))
                }
                Way::Owned => world.recv_vec(from, tag).await,
                Way::Request => world.irecv_vec(from, tag).await,
            }
        };
        self.launch(Role::Receive { id: self.ids, at }, receiving.map(|received| received.map(Some)).boxed());
    }

    fn launch(&mut self, role: Role, future: BoxFuture<'static, Result<Received>>) {
        self.live.push(Live { role, future, woken: Arc::default() });
        self.poll(self.live.len() - 1);
    }

    fn deliver(&mut self, from: usize, to: usize, bytes: usize) {
        if self.ranks[to].unread.is_some_and(|other| other != from) {
            self.catch_up(to);
        }
        let rank = &mut self.ranks[to];
        for _ in 0..rank.wires[from].deliver(bytes) {
            rank.model.arrive(rank.in_flight[from].pop_front().expect("an envelope that nobody sent"));
            rank.unread = Some(from);
        }
    }

    fn catch_up(&mut self, rank: usize) {
        if self.ranks[rank].unread.take().is_some() {
            settle(&self.worlds[rank]);
        }
    }

    fn note_matches(&mut self) {
        let fates = self.ranks.iter().flat_map(|rank| rank.model.fates.values());
        self.ever_matched.extend(
            fates.filter_map(|fate| if let Fate::Matched(_, letter) = fate { Some(letter.id) } else { None }),
        );
    }

    fn poll(&mut self, at: usize) {
        let live = &mut self.live[at];
        live.woken.0.store(false, Relaxed);
        let Poll::Ready(result) =
            live.future.poll_unpin(&mut Context::from_waker(&live.woken.clone().into()))
        else {
            return;
        };
        self.note_matches();
        match self.live.remove(at).role {
            Role::Send { letter, synchronous } => {
                result.unwrap();
                assert!(
                    !synchronous || self.ever_matched.contains(&letter.id),
                    "{letter:?} finished unreceived"
                );
            }
            Role::Receive { id, at } => match (self.ranks[at].model.fates.remove(&id), result) {
                (Some(Fate::Matched(_, letter)), Ok(Some((bytes, status)))) => {
                    assert_eq!(
                        (status.source(), status.tag(), bytes.len()),
                        (letter.from, letter.tag, letter.len)
                    );
                    assert!(bytes == contents(&letter), "{letter:?} has other contents");
                }
                (Some(Fate::TooSmall), Err(error)) => assert_eq!(error.kind(), ErrorKind::Truncated),
                (fate, result) => panic!(
                    "the model says {fate:?}, and the engine {:?}",
                    result.map(|got| got.map(|got| got.1))
                ),
            },
        }
    }

    fn abandon(&mut self, at: usize, forget: bool) {
        let Live { role, future, .. } = self.live.remove(at);
        match role {
            Role::Send { letter, .. } if forget => drop(self.doomed.insert(letter.id)),
            Role::Send { .. } => {}
            Role::Receive { id, at } if forget => self.forgotten_receives.push((at, id)),
            Role::Receive { id, at } => {
                self.catch_up(at);
                self.note_matches();
                self.ranks[at].model.cancel(id);
            }
        }
        if forget { std::mem::forget(future) } else { drop(future) }
    }

    fn background(&mut self, rank: usize) {
        let engine = engine(&self.worlds[rank]);
        let woken_links = engine.bell.listen(&Context::from_waker(Waker::noop())).woken_links;
        self.ranks[rank].shift.attend(engine, &woken_links, engine.bell.pace() != Pace::Asleep, false);
    }

    /// Whether the model says that a live future has to finish.
    fn is_due(&self, live: &Live) -> bool {
        match live.role {
            Role::Send { letter, .. } => !self.forgotten_receives.iter().any(
                |(at, id)| matches!(self.ranks[*at].model.fates.get(id), Some(Fate::Matched(_, held)) if *held == letter),
            ),
            Role::Receive { id, at } => match self.ranks[at].model.fates.get(&id) {
                Some(Fate::Matched(_, letter)) => !self.doomed.contains(&letter.id),
                fate => fate.is_some(),
            },
        }
    }

    /// Receives all that is left, and waits for everything that has to finish.
    fn finish(&mut self) {
        let deadline = Instant::now() + Duration::from_secs(20);
        let is_quiet =
            |rank: &Rank| rank.in_flight.iter().all(VecDeque::is_empty) && rank.model.unexpected.is_empty();
        while !self.ranks.iter().all(|rank| is_quiet(rank) && rank.wires.iter().all(Wire::is_empty))
            || self.live.iter().any(|live| self.is_due(live))
        {
            assert!(Instant::now() < deadline, "a future or a message is stuck");
            pairs().for_each(|(from, to)| self.deliver(from, to, usize::MAX));
            for rank in 0..RANKS {
                if !self.ranks[rank].model.unexpected.is_empty() {
                    self.receive(false, rank, None, None, Way::Borrowed);
                }
                self.background(rank);
            }
            for at in (0..self.live.len())
                .rev()
                .filter(|&at| self.live[at].woken.0.load(Relaxed))
                .collect::<Vec<_>>()
            {
                self.poll(at);
            }
        }
        self.live.clear();
        if self.doomed.is_empty() && self.forgotten_receives.is_empty() {
            self.worlds.iter().for_each(assert_nothing_is_held);
        }
    }
}

fn pairs() -> impl Iterator<Item = (usize, usize)> {
    (0..RANKS * RANKS).map(|pair| (pair / RANKS, pair % RANKS))
}

fn assert_nothing_is_held(world: &Comm) {
    engine(world).with(|state| {
        assert!(state.mailbox.arrivals.len() + state.transfers.len() == 0 && state.waiters.is_empty());
        assert!(state.large_offers.is_empty());
        (0..RANKS as u32).for_each(|peer| assert_eq!(state.peers.get(peer).accounts[0].held, 0));
    });
}

#[test]
fn the_engine_matches_as_the_model_does() {
    let config =
        Config { cases: 1000, failure_persistence: None, max_shrink_time: 30_000, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let outcome = runner.run(&prop::collection::vec(step(), 1..250), |steps| {
        let mut run = Run::new();
        steps.into_iter().for_each(|step| run.take(step));
        run.finish();
        Ok(())
    });
    outcome.unwrap();
}
