//! Joining a job that something other than `mpi-launch` has started.
//!
//! Rank 0 keeps a *hub*, which does what a launcher would: it hands out seats and cards, and knows who has
//! finished. The others learn its address and the secret from PMI, or from the environment.

mod detect;
mod hub;
mod member;
mod pmi;
mod protocol;
mod rendezvous;
#[cfg(test)]
mod tests;

use crate::Client;
use detect::Way;
use member::Member;
use mpi_core::{Bootstrap, Error, ErrorKind, Result};
use mpi_tcp::Network;
use protocol::Entrant;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// A link, a shared heap, and at rank 0 a connection to the hub.
const FILES_PER_PEER: usize = 3;
const OTHER_FILES: usize = 512;

/// A process's place in a job.
pub struct Membership {
    /// Its connection to whatever started the job.
    pub bootstrap: Arc<dyn Bootstrap>,
    /// The same, if that was `mpi-launch`.
    client: Option<Arc<Client>>,
    /// The same, if it was anything else.
    member: Option<Arc<Member>>,
}

impl Membership {
    /// Whether [`find`](Self::find) has anything to look into. It is quick, and needs no runtime.
    pub fn is_possible(in_test: bool) -> bool {
        Client::has_ticket()
            || !in_test && !matches!(detect::here(|surroundings| surroundings.detect()), Ok(None))
    }

    /// Whether a process that is no rank may start a job on all hosts of its allocation. One that a rank
    /// has started leaves them to that rank's job, and one that `srun` has started has had its share.
    pub fn may_use_allocation() -> bool {
        !Client::has_ticket() && !detect::here(|surroundings| surroundings.has_been_placed())
    }

    /// Whether another launcher has started this `mpi-launch` as one of several, which leaves it only its own
    /// host. That is an error with advice, unless a rank has run it or the user has asked for it.
    pub fn is_one_of_several_launchers() -> Result<bool, String> {
        if Client::has_ticket() {
            return Ok(false);
        }
        detect::here(|it| it.advice_for_launcher().map_or(Ok(it.copies().is_some()), Err))
    }

    /// Finds out what has started this process, and takes its place in that job. Returns `None` if it
    /// is no rank, and advice if it is one of several copies that cannot find each other.
    ///
    /// `mpi-launch` comes first, then a rendezvous in the environment, then PMI. Processes that give the
    /// same `host` share one. It must run on the runtime that the bootstrap will.
    pub async fn find(test: Option<String>, host: Vec<u8>, network: Network) -> Result<Option<Self>> {
        if Client::has_ticket() {
            let Some(mut client) = Client::check_in().await? else { return Ok(None) };
            test.inspect(|test| client.set_test(test));
            let client = Arc::new(client);
            return Ok(Some(Self { bootstrap: client.clone(), client: Some(client), member: None }));
        }
        let joined = join(host, network).await;
        let joined =
            joined.map_err(|why| Error::new(ErrorKind::Launch, format!("cannot join the job: {why}")))?;
        Ok(joined.map(|member| Self { bootstrap: member.clone(), client: None, member: Some(member) }))
    }

    /// Has this process exit when another rank dies, whatever it is doing, as `mpi-launch` would see to.
    pub fn end_with_any_rank(&self) {
        self.member.as_ref().inspect(|member| member.end_with_any_rank());
    }

    /// As [`Client::report_failure`]. Returns whether another rank's failure has reached this one, and
    /// the launcher will therefore end it soon.
    pub fn report_failure(&self) -> bool {
        self.client.as_ref().inspect(|client| client.report_failure()).is_some_and(|it| it.has_lost_a_peer())
    }
}

async fn join(host: Vec<u8>, network: Network) -> Result<Option<Arc<Member>>, String> {
    static HAS_JOINED: AtomicBool = AtomicBool::new(false);
    if HAS_JOINED.load(Ordering::Relaxed) {
        return Err("this process has joined it before".into());
    }
    let Some(place) = detect::here(|surroundings| surroundings.detect())? else { return Ok(None) };
    if HAS_JOINED.swap(true, Ordering::Relaxed) {
        return Err("this process is joining it already".into());
    }
    crate::sys::mark_this_process(&place.mark).map_err(|cause| cause.to_string())?;
    if crate::sys::allow_open_files(FILES_PER_PEER * place.size + OTHER_FILES).is_err() {
        // Most programs talk to few of their peers.
        crate::sys::allow_many_open_files();
    }
    let cpus = crate::hosts::allowed_cpus().unwrap_or_default();
    let me = Entrant { rank: place.rank, size: place.size, host: host.into(), cpus };
    let member = match place.way {
        Way::Rendezvous(rendezvous) => rendezvous.join(me, place.patience).await?,
        Way::Pmi { descriptor, on_one_host } => {
            let socket =
                crate::sys::take_inherited_socket(descriptor).map_err(|cause| format!("PMI_FD: {cause}"))?;
            pmi::join(socket, me, (&network, on_one_host), place.patience).await?
        }
    };
    Ok(Some(Arc::new(member)))
}
