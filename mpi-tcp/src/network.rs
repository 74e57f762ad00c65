//! Which addresses and ports a rank listens on.

use if_addrs::Interface;
use ipnet::IpNet;
use std::cmp::Reverse;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::{fmt, io};

/// The environment variable that holds a rank's [`Interfaces`].
pub const INTERFACE_VARIABLE: &str = "ASYNC_MPI_INTERFACE";
/// The environment variable that holds a rank's [`Ports`].
pub const PORTS_VARIABLE: &str = "ASYNC_MPI_PORTS";

/// Interfaces by name, address or subnet, as in `ib0,10.1.0.0/16`. A host needs at least one of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interfaces(Vec<Choice>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Choice {
    Name(String),
    Subnet(IpNet),
}

impl FromStr for Interfaces {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let choice = |text: &str| match text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
            Ok(subnet) => Ok(Choice::Subnet(subnet)),
            Err(_) if text.is_empty() || text.contains(['/', ' ']) => {
                Err(format!("{text:?} is neither an interface such as eth0 nor a subnet such as 10.1.0.0/16"))
            }
            Err(_) => Ok(Choice::Name(text.into())),
        };
        list.split(',').map(str::trim).map(choice).collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Display for Interfaces {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |choice: &Choice| match choice {
            Choice::Name(name) => name.clone(),
            Choice::Subnet(subnet) => subnet.to_string(),
        };
        f.write_str(&self.0.iter().map(text).collect::<Vec<_>>().join(","))
    }
}

impl Interfaces {
    /// This host's addresses on them, in their order.
    pub(crate) fn addresses(&self) -> io::Result<Vec<IpAddr>> {
        let (up, mut addresses) = (interfaces_up()?, Vec::new());
        for choice in &self.0 {
            for interface in &up {
                let is_chosen = match choice {
                    Choice::Name(name) => interface.name == *name,
                    Choice::Subnet(subnet) => subnet.contains(&interface.ip()),
                };
                if is_chosen && !addresses.contains(&interface.ip()) {
                    addresses.push(interface.ip());
                }
            }
        }
        if addresses.is_empty() {
            let known: Vec<_> = up.iter().map(|it| format!("{} {}", it.name, it.ip())).collect();
            return Err(refusal(format!("this host has no interface {self}, only {}", known.join(", "))));
        }
        Ok(addresses)
    }
}

/// The fastest first, and IPv4 before IPv6. Link-local IPv6 addresses mean nothing to another host.
fn interfaces_up() -> io::Result<Vec<Interface>> {
    let mut all = if_addrs::get_if_addrs()?;
    all.retain(|it| it.is_oper_up() && !matches!(it.ip(), IpAddr::V6(ip) if ip.is_unicast_link_local()));
    all.sort_by_cached_key(|it| (Reverse(crate::sys::interface_speed(&it.name)), it.ip().is_ipv6()));
    Ok(all)
}

/// The addresses at which other hosts may reach this one, the likeliest to be best first.
pub(crate) fn outside_addresses() -> io::Result<Vec<IpAddr>> {
    Ok(interfaces_up()?.iter().map(Interface::ip).filter(|ip| !ip.is_loopback()).collect())
}

/// Also those of interfaces that are down, since the kernel still takes them for its own.
pub(crate) fn own_addresses() -> Vec<IpAddr> {
    if_addrs::get_if_addrs().unwrap_or_default().iter().map(Interface::ip).collect()
}

/// A range of ports, as in `50000-50100`. Each rank on a host takes one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ports(pub RangeInclusive<u16>);

impl FromStr for Ports {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (low, high) = text.split_once(['-', ':']).unwrap_or((text, text));
        match (low.trim().parse(), high.trim().parse()) {
            (Ok(low @ 1..), Ok(high)) if low <= high => Ok(Self(low..=high)),
            _ => Err(format!("{text:?} is not a range of ports such as 50000-50100")),
        }
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.0.start(), self.0.end())
    }
}

/// What `given` says, or else the variable.
pub(crate) fn setting<T: FromStr<Err = String>>(
    given: Option<&str>,
    variable: &str,
) -> io::Result<Option<T>> {
    let set = std::env::var_os(variable).filter(|text| !text.is_empty());
    let parsed = match (given, set) {
        (Some(text), _) => text.parse(),
        (None, Some(text)) => text.to_string_lossy().parse().map_err(|why| format!("{variable}: {why}")),
        (None, None) => return Ok(None),
    };
    parsed.map(Some).map_err(refusal)
}

/// The kind of error that the engine does not pass over for another transport.
pub(crate) fn refusal(why: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, why)
}
