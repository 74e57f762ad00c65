//! Where a communicator's ranks run. All of them work it out alike, from each other's cards.

use super::{Channel, Group, Membership};
use crate::collective::Board;
use crate::engine::{Engine, Place};
use hashbrown::HashMap;
use std::sync::Arc;

#[derive(Default)]
pub(crate) struct Layout {
    /// Some member's host has more ranks than cores.
    pub crowded: bool,
    /// All members can hand each other shared blocks.
    pub shares_memory: bool,
    /// Some member records its messages for a trace.
    recorded: bool,
    /// `None` if there is one host, or one rank on each.
    pub hosts: Option<Hosts>,
}

pub(crate) struct Hosts {
    /// Each host's ranks, rising. The first of them is its leader.
    pub ranks: Vec<Vec<usize>>,
    /// By rank: its host, and its place there.
    pub places: Vec<(usize, usize)>,
    /// How often the host changes from one rank to the next.
    pub borders: usize,
    /// The ranks of this host.
    pub local: Arc<Channel>,
    /// The leaders, if this rank is one.
    pub leaders: Option<Arc<Channel>>,
}

impl Layout {
    pub fn of(engine: &Engine, membership: &Arc<Membership>, group: &Group, rank: usize) -> Self {
        let places = || group.peers().map(|peer| Place::on_card(engine.card_of(group, peer)));
        let here = engine.host();
        let (mut crowded, mut shares_memory, mut one_host, mut recorded) = (false, true, true, false);
        for place in places() {
            crowded |= place.is_crowded();
            shares_memory &= place.has_heap();
            recorded |= place.is_recorded();
            one_host &= place.host == here;
        }
        let hosts = (!one_host).then(|| Hosts::of(places().map(|place| place.host), membership, group, rank));
        Self { crowded, shares_memory: shares_memory && one_host, recorded, hosts: hosts.flatten() }
    }

    /// Between two ranks a message is as fast as a post, and a trace shows only messages.
    pub fn suits_board(&self, size: usize) -> bool {
        self.shares_memory && !self.recorded && (3..=Board::MOST_RANKS).contains(&size)
    }
}

impl Hosts {
    fn of(
        hosts: impl Iterator<Item = u64>,
        membership: &Arc<Membership>,
        group: &Group,
        me: usize,
    ) -> Option<Self> {
        let (mut numbers, mut ranks, mut places) = (HashMap::new(), Vec::<Vec<usize>>::new(), Vec::new());
        for (rank, host) in hosts.enumerate() {
            let host = *numbers.entry(host).or_insert(ranks.len());
            ranks.resize_with(numbers.len(), Vec::new);
            places.push((host, ranks[host].len()));
            ranks[host].push(rank);
        }
        if ranks.len() == places.len() {
            return None;
        }
        let view = |ranks: &[usize]| Channel::view(membership, group.pick(ranks.iter().copied()), None);
        let (host, place) = places[me];
        Some(Self {
            borders: places.windows(2).filter(|two| two[0].0 != two[1].0).count(),
            local: view(&ranks[host]),
            leaders: (place == 0).then(|| view(&Vec::from_iter(ranks.iter().map(|ranks| ranks[0])))),
            ranks,
            places,
        })
    }
}
