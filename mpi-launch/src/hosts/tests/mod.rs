mod allocations;
mod binding;
mod placement;
mod starters;
mod syntax;

use super::Hosts;

/// As in `a:2 b`, where `b` has no count of slots.
fn shown(hosts: &Hosts) -> String {
    let show = |host: &super::Host| host.slots.map_or(host.to_string(), |slots| format!("{host}:{slots}"));
    hosts.iter().map(show).collect::<Vec<_>>().join(" ")
}

fn list(text: &str) -> Hosts {
    text.parse().unwrap()
}
