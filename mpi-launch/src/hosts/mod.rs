//! Which hosts a job has, which rank goes where, and how a process is started there.
//!
//! Nothing here starts anything. Every error is a message for the user.
//!
//! ```
//! use mpi_launch::hosts::{Demand, Hosts, Policy};
//!
//! let hosts: Hosts = "aa:4,bb:4,cc:4".parse()?;
//! let placement = hosts.place(&[Demand::of(6)], Policy::default())?;
//! assert_eq!(placement.host_of_rank, [0, 0, 0, 0, 1, 1]);
//! # Ok::<(), String>(())
//! ```

mod allocation;
mod binding;
mod file;
mod host;
mod list;
mod placement;
mod ranges;
mod starter;
#[cfg(test)]
mod tests;

pub use allocation::{Allocation, Scheduler};
pub(crate) use binding::allowed_cpus;
pub use binding::{Binding, Unit};
pub use host::Host;
pub use list::Hosts;
pub use placement::{Demand, Order, Placement, Policy};
pub use starter::Starter;

/// More hosts than this are taken for a typing error.
const MOST_HOSTS: usize = 1 << 16;
/// So are more slots on one host, or more ranks in one job.
pub(crate) const MOST_SLOTS: usize = 1 << 20;

/// Reads a count of slots or ranks.
fn count(text: &str) -> Result<usize, String> {
    let is_digits = text.bytes().all(|byte| byte.is_ascii_digit());
    let count = text.parse().ok().filter(|count| is_digits && (1..=MOST_SLOTS).contains(count));
    count.ok_or_else(|| format!("{} is not a number from 1 to {MOST_SLOTS}", quoted(text)))
}

/// Input as an error shows it.
fn quoted(text: &str) -> String {
    match text.char_indices().nth(200) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
