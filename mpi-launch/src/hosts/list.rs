//! A job's hosts, in order and each once.

use super::{Host, MOST_HOSTS, quoted, ranges};
use std::collections::HashMap;
use std::ops::Deref;
use std::str::FromStr;

/// Hosts in the order of their first mention. It derefs to a slice.
///
/// [`FromStr`] reads a list such as `a,user@b:4,n[01-16]:8,[fd00::1]:2`. Slots of repeated names add up.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hosts {
    hosts: Vec<Host>,
    /// By lower-case name.
    index: HashMap<String, usize>,
    /// A hostfile's `^name`s, kept for the allocation that it may narrow.
    pub(super) excluded: Vec<String>,
}

impl Hosts {
    /// Just [`Host::local`].
    pub fn local() -> Self {
        Self::of_distinct([Host::local()])
    }

    fn of_distinct(hosts: impl IntoIterator<Item = Host>) -> Self {
        let hosts = Vec::from_iter(hosts);
        let index = hosts.iter().map(|host| host.name().to_ascii_lowercase()).zip(0..).collect();
        Self { hosts, index, excluded: Vec::new() }
    }

    /// Adds a host, or its slots if it is here already. Returns its index.
    pub fn add(&mut self, host: Host) -> Result<usize, String> {
        let name = host.name().to_ascii_lowercase();
        if let Some(&known) = self.index.get(&name) {
            return self.hosts[known].absorb(host).map(|()| known);
        } else if self.len() == MOST_HOSTS {
            return Err(format!("there are more than {MOST_HOSTS} hosts"));
        }
        self.index.insert(name, self.len());
        self.hosts.push(host);
        Ok(self.len() - 1)
    }

    /// The index of the host that `name` means: in any letter case, with or without its domain, or by
    /// another name for this host.
    pub fn find(&self, name: &str) -> Result<usize, String> {
        if let Some(&exact) = self.index.get(&name.to_ascii_lowercase()) {
            return Ok(exact);
        }
        let mut alike = (0..self.len()).filter(|&index| self[index].is_short_or_long_for(name));
        match (alike.next(), alike.next()) {
            (Some(only), None) => Ok(only),
            (Some(one), Some(other)) => Err(format!("{name} could be {} or {}", self[one], self[other])),
            (None, _) => (Host::new(name)?.is_local().then(|| self.iter().position(Host::is_local)))
                .flatten()
                .ok_or_else(|| format!("{name} is not among the hosts ({})", self.summary())),
        }
    }

    /// Those of these hosts that `wanted` names, in its order, with no more slots than either gives.
    /// A host that is not among these is an error.
    pub fn narrowed_to(&self, wanted: &Self) -> Result<Self, String> {
        let mut narrowed = if wanted.is_empty() { self.clone() } else { Self::default() };
        for wish in wanted.iter() {
            let mut host = self[self.find(wish.name())?].clone();
            let least = |ours: Option<usize>, theirs: Option<usize>| ours.into_iter().chain(theirs).min();
            host.slots = wish.slots.map(|slots| slots.min(host.limit.unwrap_or(slots))).or(host.slots);
            host.limit = least(host.limit, wish.limit);
            host.max_slots = least(host.max_slots, wish.max_slots);
            host.port = wish.port.or(host.port);
            wish.user().map_or(Ok(()), |user| host.set_user(user))?;
            narrowed.add(host)?;
        }
        Ok(narrowed.without(&wanted.excluded))
    }

    pub(super) fn without(self, names: &[String]) -> Self {
        let mut kept = vec![true; self.len()];
        names.iter().flat_map(|name| self.find(name)).for_each(|index| kept[index] = false);
        Self::of_distinct(self.hosts.into_iter().zip(kept).filter_map(|(host, kept)| kept.then_some(host)))
    }

    /// Makes one host of all the names for this one, such as `localhost` and its own.
    pub fn with_one_local(self) -> Result<Self, String> {
        let (mut hosts, mut local) = (Vec::<Host>::new(), None::<usize>);
        for host in self.hosts {
            match (host.is_local(), local) {
                (true, Some(first)) => hosts[first].absorb(host)?,
                (is_local, _) => {
                    local = local.or(is_local.then_some(hosts.len()));
                    hosts.push(host);
                }
            }
        }
        Ok(Self { excluded: self.excluded, ..Self::of_distinct(hosts) })
    }

    /// The first few names.
    fn summary(&self) -> String {
        const SHOWN: usize = 8;
        let names: Vec<_> = self.iter().take(SHOWN).map(Host::name).collect();
        names.join(", ") + if self.len() > SHOWN { ", ..." } else { "" }
    }
}

impl Deref for Hosts {
    type Target = [Host];

    fn deref(&self) -> &[Host] {
        &self.hosts
    }
}

impl FromStr for Hosts {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let mut hosts = Self::default();
        for item in ranges::items(list) {
            Host::parse_item(item)?.into_iter().try_for_each(|host| hosts.add(host).map(drop))?;
        }
        if hosts.is_empty() { Err(format!("{} names no host", quoted(list))) } else { Ok(hosts) }
    }
}
