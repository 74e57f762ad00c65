//! One host, and the ways to write it.

use super::{MOST_SLOTS, count, quoted, ranges};
use std::fmt;
use std::net::{IpAddr, Ipv6Addr, ToSocketAddrs};

const LONGEST_NAME: usize = 253;

/// A host with room for ranks. Its name and user hold nothing that a shell or an option parser acts on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    name: String,
    user: Option<String>,
    pub(super) port: Option<u16>,
    /// `None` for a name that stood once, with no number.
    pub(super) slots: Option<usize>,
    /// The ranks that it takes without oversubscription. `None` if nobody has said.
    pub(super) limit: Option<usize>,
    /// The ranks that it takes even then.
    pub(super) max_slots: Option<usize>,
}

impl Host {
    /// A host with one slot and no limit. An IPv6 address has no brackets here.
    pub fn new(name: &str) -> Result<Self, String> {
        if !(is_word(name) || is_ipv6(name)) {
            return Err(format!("{} is not a host name", quoted(name)));
        } else if name.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(format!("{name} is not a host name; slots are written as in node1:{name}"));
        }
        Ok(Self { name: name.into(), user: None, port: None, slots: None, limit: None, max_slots: None })
    }

    /// This host, with a slot for each core and no limit.
    pub fn local() -> Self {
        let name = Some(crate::sys::host_name()).filter(|name| is_word(name));
        let (name, slots) = (name.unwrap_or_else(|| "localhost".into()), Some(crate::sys::cores()));
        Self { name, user: None, port: None, slots, limit: None, max_slots: None }
    }

    /// Its name or address, as it was given.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name to log in with.
    pub fn user(&self) -> Option<&str> {
        self.user.as_deref()
    }

    /// The port of its ssh server.
    pub fn port(&self) -> Option<u16> {
        self.port
    }

    /// The ranks that it gets before the next host gets any.
    pub fn slots(&self) -> usize {
        self.slots.unwrap_or(1)
    }

    /// Whether its slots were given, by a number or by repeating its name.
    pub fn has_slot_count(&self) -> bool {
        self.slots.is_some()
    }

    /// Whether processes for it are started right here. With a user or a port they never are.
    pub fn is_local(&self) -> bool {
        if self.user.is_some() || self.port.is_some() {
            return false;
        } else if let Ok(address) = self.name.parse() {
            return is_own(address);
        }
        let own = crate::sys::host_name();
        let exact = ["localhost", &own, &std::env::var("SLURMD_NODENAME").unwrap_or_default()];
        // node1.east may be another host than this node1, which only the resolver can tell.
        let resolves_elsewhere = || {
            (self.name.as_str(), 0).to_socket_addrs().is_ok_and(|mut found| !found.any(|it| is_own(it.ip())))
        };
        exact.iter().any(|name| self.name.eq_ignore_ascii_case(name))
            || self.is_short_or_long_for(&own) && !resolves_elsewhere()
    }

    /// Whether one of the two names is the other without its domain.
    pub(super) fn is_short_or_long_for(&self, name: &str) -> bool {
        let shortens = |long: &str, short: &str| {
            long.split_once('.').is_some_and(|(first, _)| first.eq_ignore_ascii_case(short))
        };
        shortens(&self.name, name) || shortens(name, &self.name)
    }

    pub(super) fn with_slots(self, slots: usize) -> Self {
        Self { slots: Some(slots), limit: Some(slots), ..self }
    }

    pub(super) fn set_user(&mut self, user: &str) -> Result<(), String> {
        if !user.split('@').all(is_word) {
            return Err(format!("{} is not a user name", quoted(user)));
        }
        self.user = Some(user.into());
        Ok(())
    }

    /// Adds a second mention of the same host.
    pub(super) fn absorb(&mut self, other: Self) -> Result<(), String> {
        fn agreed<T: PartialEq>(ours: Option<T>, theirs: Option<T>) -> Option<Option<T>> {
            (ours.is_none() || theirs.is_none() || ours == theirs).then(|| ours.or(theirs))
        }
        let twice = |what: &str| format!("{} is given two different {what}", other.name);
        let slots = self.slots() + other.slots();
        if slots > MOST_SLOTS {
            return Err(format!("{} has more than {MOST_SLOTS} slots", self.name));
        }
        self.user = agreed(self.user.take(), other.user.clone()).ok_or_else(|| twice("users"))?;
        self.port = agreed(self.port, other.port).ok_or_else(|| twice("ports"))?;
        self.max_slots = (self.max_slots.or(other.max_slots))
            .map(|_| self.max_slots.unwrap_or(self.slots()) + other.max_slots.unwrap_or(other.slots()));
        self.limit = self.limit.or(other.limit).map(|_| slots);
        self.slots = Some(slots);
        Ok(())
    }

    /// Reads `[user@]name[:slots]`, where the name may hold ranges or be an IPv6 address in brackets.
    pub(super) fn parse_item(item: &str) -> Result<Vec<Self>, String> {
        let (user, rest) = item.rsplit_once('@').map_or((None, item), |(user, rest)| (Some(user), rest));
        let bracketed = rest.strip_prefix('[').and_then(|rest| rest.split_once(']'));
        let (names, slots) = match bracketed.filter(|(address, _)| address.contains(':')) {
            Some((address, "")) => (vec![address.into()], None),
            Some((address, after)) => (vec![address.into()], Some(after.strip_prefix(':').unwrap_or(rest))),
            None if is_ipv6(rest) => return Err(format!("write an IPv6 address in brackets: [{rest}]")),
            None => match rest.split_once(':') {
                Some((pattern, slots)) => (ranges::expand(pattern)?, Some(slots)),
                None => (ranges::expand(rest)?, None),
            },
        };
        let slots = slots.map(count).transpose().map_err(|why| format!("in {}, {why}", quoted(item)))?;
        let host = |name: &String| {
            let mut host = Self { slots, limit: slots, ..Self::new(name)? };
            user.map_or(Ok(()), |user| host.set_user(user)).map(|()| host)
        };
        names.iter().map(host).collect()
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.name)
    }
}

fn is_word(text: &str) -> bool {
    text.len() <= LONGEST_NAME
        && text.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

fn is_ipv6(text: &str) -> bool {
    let (address, interface) = text.split_once('%').unwrap_or((text, "any"));
    address.parse::<Ipv6Addr>().is_ok() && is_word(interface)
}

fn is_own(address: IpAddr) -> bool {
    address.is_loopback() || if_addrs::get_if_addrs().is_ok_and(|own| own.iter().any(|it| it.ip() == address))
}
