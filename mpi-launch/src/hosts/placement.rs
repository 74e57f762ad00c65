//! Which rank goes to which host.

use super::{Host, Hosts, MOST_SLOTS};
use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

/// The order in which hosts get ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    /// A host's slots are filled before the next host's, and its ranks are consecutive.
    #[default]
    BySlot,
    /// Each host gets one rank in turn.
    ByNode,
}

/// How to place ranks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Policy {
    /// The order in which hosts get ranks.
    pub order: Order,
    /// Replaces every host's number of slots.
    pub ranks_per_host: Option<usize>,
    /// Whether a host may get more ranks than the slots that it was said to have.
    pub oversubscribe: bool,
}

/// What one program of a job asks for.
#[derive(Clone, Debug, Default)]
pub struct Demand {
    /// Its ranks. With `None` it gets one for each slot that is left.
    pub ranks: Option<usize>,
    /// The indices of the hosts that it may use. With `None` it may use all.
    pub among: Option<Vec<usize>>,
    /// For those of them whose slots it shares with other programs, how many are its own.
    pub own_slots: HashMap<usize, usize>,
}

impl Demand {
    /// So many ranks, anywhere.
    pub fn of(ranks: usize) -> Self {
        Self { ranks: Some(ranks), ..Self::default() }
    }
}

/// Where the ranks of a job go. They are numbered through its programs, from first to last.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    /// For each rank, an index into the [`Hosts`].
    pub host_of_rank: Vec<usize>,
    /// For each program, how many ranks it has.
    pub ranks_of_program: Vec<usize>,
}

impl Placement {
    /// The ranks of each of `hosts` hosts, in ascending order. Some hosts may have none.
    pub fn ranks_by_host(&self, hosts: usize) -> Vec<Vec<usize>> {
        let mut ranks = vec![Vec::new(); hosts];
        self.host_of_rank.iter().enumerate().for_each(|(rank, &host)| ranks[host].push(rank));
        ranks
    }
}

impl Hosts {
    /// Places a new job.
    pub fn place(&self, programs: &[Demand], policy: Policy) -> Result<Placement, String> {
        self.place_beside(&vec![0; self.len()], programs, policy)
    }

    /// Places a job, such as a spawned one, on hosts that already run `running` ranks each. Free slots
    /// are taken first. Beyond them, each rank goes to the host with the fewest ranks for each slot.
    ///
    /// # Panics
    /// Unless `running` has a number for each host, and the hosts of each [`Demand`] are in range.
    pub fn place_beside(
        &self,
        running: &[usize],
        programs: &[Demand],
        policy: Policy,
    ) -> Result<Placement, String> {
        assert_eq!(running.len(), self.len());
        let asked = programs.iter().flat_map(|program| program.ranks).fold(0, usize::saturating_add);
        if programs.is_empty() || programs.iter().any(|program| program.ranks == Some(0)) {
            return Err("a program needs at least one rank".into());
        } else if asked > MOST_SLOTS {
            return Err(too_many(asked));
        }
        let room = |(host, &taken)| Room::on(host, taken, policy);
        let mut rooms = self.iter().zip(running).map(room).collect::<Result<Vec<_>, _>>()?;
        let all = Vec::from_iter(0..self.len());
        let mut placed = vec![Vec::new(); programs.len()];
        // Those that are tied to hosts choose first.
        for (program, placed) in programs.iter().zip(&mut placed) {
            if let Some(among) = &program.among {
                // Meanwhile the other programs' slots are out of sight.
                let hide = |(&host, &own): (&usize, &usize)| {
                    let room: &mut Room = &mut rooms[host];
                    let visible = room.slots.min(room.taken.saturating_add(own)).max(1);
                    (host, std::mem::replace(&mut room.slots, visible))
                };
                let whole = Vec::from_iter(program.own_slots.iter().map(hide));
                let ranks = program.ranks.unwrap_or_else(|| free_slots(&rooms, among));
                *placed = take(&mut rooms, among, ranks, policy)?;
                whole.into_iter().for_each(|(host, slots)| rooms[host].slots = slots);
            }
        }
        let untied = || programs.iter().filter(|program| program.among.is_none());
        let counted: usize = untied().flat_map(|program| program.ranks).sum();
        let rest = match untied().filter(|program| program.ranks.is_none()).count() {
            0 => 0,
            1 => free_slots(&rooms, &all).saturating_sub(counted).max(1),
            _ => return Err("of several programs, all but one need a number of ranks (-n)".into()),
        };
        if untied().next().is_some() {
            let mut hosts = take(&mut rooms, &all, counted + rest, policy)?.into_iter();
            for (program, placed) in programs.iter().zip(&mut placed).filter(|(it, _)| it.among.is_none()) {
                placed.extend(hosts.by_ref().take(program.ranks.unwrap_or(rest)));
            }
        }
        Ok(Placement {
            ranks_of_program: placed.iter().map(Vec::len).collect(),
            host_of_rank: placed.concat(),
        })
    }
}

/// A host's state during a placement.
struct Room {
    slots: usize,
    most: usize,
    taken: usize,
}

impl Room {
    fn on(host: &Host, taken: usize, policy: Policy) -> Result<Self, String> {
        let limit = host.limit.filter(|_| !policy.oversubscribe);
        let most = limit.into_iter().chain(host.max_slots).min().unwrap_or(usize::MAX);
        match policy.ranks_per_host {
            None => Ok(Self { slots: host.slots().min(most), most, taken }),
            Some(0) => Err("a host needs at least one rank".into()),
            Some(slots) if slots > most => {
                Err(format!("{slots} ranks a host are more than the {most} slots of {host}{}", hint(policy)))
            }
            Some(slots) => Ok(Self { slots, most: if policy.oversubscribe { most } else { slots }, taken }),
        }
    }

    fn free(&self) -> usize {
        self.slots.saturating_sub(self.taken)
    }
}

fn hint(policy: Policy) -> &'static str {
    if policy.oversubscribe { ", which max_slots sets" } else { "; --oversubscribe allows that" }
}

fn too_many(ranks: usize) -> String {
    format!("{ranks} ranks are more than the {MOST_SLOTS} that a job can have")
}

/// At least one, so that a program for which nothing is left is refused for lack of room.
fn free_slots(rooms: &[Room], among: &[usize]) -> usize {
    among.iter().map(|&host| rooms[host].free()).fold(0, usize::saturating_add).max(1)
}

/// The hosts of `ranks` further ranks.
fn take(rooms: &mut [Room], among: &[usize], ranks: usize, policy: Policy) -> Result<Vec<usize>, String> {
    if ranks > MOST_SLOTS {
        return Err(too_many(ranks));
    }
    let mut shares = vec![0; among.len()];
    // The host with the least key is next: one with a free slot, or else the least loaded.
    let key = |room: &Room, share: usize| match (room.free() > 0, policy.order) {
        _ if room.taken >= room.most => None,
        (true, Order::BySlot) => Some((false, 0)),
        (true, Order::ByNode) => Some((false, share as u64)),
        (false, _) => Some((true, ((room.taken as u64) << 32) / room.slots as u64)),
    };
    let entry = |rooms: &[Room], at: usize, share| Some(Reverse((key(&rooms[among[at]], share)?, at)));
    let mut queue: BinaryHeap<_> = (0..among.len()).filter_map(|at| entry(rooms, at, 0)).collect();
    let mut chosen = Vec::with_capacity(ranks);
    while chosen.len() < ranks {
        let Some(Reverse((_, at))) = queue.pop() else {
            let room = chosen.len();
            return Err(format!("{ranks} ranks are more than the {room} free slots{}", hint(policy)));
        };
        rooms[among[at]].taken += 1;
        shares[at] += 1;
        queue.extend(entry(rooms, at, shares[at]));
        chosen.push(at);
    }
    if policy.order == Order::BySlot {
        chosen.sort_unstable();
    }
    Ok(chosen.into_iter().map(|at| among[at]).collect())
}
