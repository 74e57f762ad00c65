//! Bringing up agents on other hosts. The launcher listens only until they have all called.

use super::agents::Phase;
use super::starters::{Ended, Starters};
use crate::remote::{Invitation, Side};
use crate::{Job, wire};
use mpi_core::transport::{Credentials, ProcessId};
use mpi_tcp::{INTERFACE_VARIABLE, Listener, Network, PORTS_VARIABLE};
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::time::Duration;
use tokio::io::DuplexStream;
use tokio::net::TcpStream;
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinSet, spawn_local};
use tokio::time::{sleep, timeout};

/// It allows for a busy scheduler, and for a program that loads from a slow file system.
const START_TIME: Duration = Duration::from_secs(120);
/// A caller that is silent for this long is turned away. An agent that was only slow calls again.
const GREETING_TIME: Duration = Duration::from_secs(2);
const MOST_GREETINGS: usize = 256;

/// A host whose agent is expected.
pub(super) struct Guest {
    pub host: usize,
    pub phase: Rc<Cell<Phase>>,
    /// The far end of what the launcher takes for the agent.
    pub plain: DuplexStream,
    /// Takes the reason why the link has ended.
    pub farewell: oneshot::Sender<String>,
    pub abandoned: watch::Receiver<()>,
}

type Expected = Rc<RefCell<HashMap<ProcessId, oneshot::Sender<TcpStream>>>>;

/// Starts these hosts' agents, and carries their links. It finishes when all starters have ended.
pub(super) async fn receive(job: Job, guests: Vec<Guest>) -> bool {
    let name = |guest: &Guest| job.hosts[guest.host].name().to_owned();
    let (listener, invitation) = match listen(&job, guests.iter().map(|it| (it.host, name(it))).collect()) {
        Ok(listening) => listening,
        Err(cause) => {
            guests
                .into_iter()
                .for_each(|it| _ = it.farewell.send(format!("cannot listen for agents: {cause}")));
            return true;
        }
    };
    let (mut starters, endings) = Starters::start(&job, &invitation);
    let (invitation, expected) = (Rc::new(invitation), Expected::default());
    let (awaited, awaiting) = watch::channel(());
    for (guest, ended) in guests.into_iter().zip(endings) {
        let calls = invitation.callers(guest.host).map(|caller| {
            let (arrival, call) = oneshot::channel();
            expected.borrow_mut().insert(caller, arrival);
            call
        });
        spawn_local(attend(name(&guest), guest, invitation.clone(), calls, ended, awaiting.clone()));
    }
    drop(awaiting);
    tokio::select! { () = awaited.closed() => {}, () = answer(listener, &invitation.credentials, expected) => {} }
    starters.wait().await;
    true
}

fn listen(job: &Job, hosts: Vec<(usize, String)>) -> io::Result<(Listener, Invitation)> {
    let set = |name| Some(job.variables.iter().rfind(|(it, _)| it == name)?.1.to_string_lossy().into());
    let listener =
        Network { interface: set(INTERFACE_VARIABLE), ports: set(PORTS_VARIABLE) }.listen(true, 0)?;
    let (credentials, address, mut key) = (Credentials::of_new_job()?, listener.address(), [0; _]);
    getrandom::fill(&mut key)?;
    Ok((listener, Invitation { credentials, key, address, hosts }))
}

/// Hands each connection that proves the secret to whoever expects it, once.
async fn answer(listener: Listener, credentials: &Credentials, expected: Expected) {
    let mut greetings = JoinSet::new();
    loop {
        while greetings.try_join_next().is_some() {}
        if greetings.len() >= MOST_GREETINGS {
            greetings.join_next().await;
        }
        let mut socket = wire::next_caller(|| listener.accept()).await;
        let (credentials, expected) = (credentials.clone(), expected.clone());
        greetings.spawn_local(async move {
            if let Ok(Ok(caller)) = timeout(GREETING_TIME, credentials.answer(&mut socket)).await {
                expected.borrow_mut().remove(&caller).map(|arrival| arrival.send(socket));
            }
        });
    }
}

async fn attend(
    name: String,
    guest: Guest,
    invitation: Rc<Invitation>,
    [control, lifeline]: [oneshot::Receiver<TcpStream>; 2],
    mut starter: Ended,
    awaiting: watch::Receiver<()>,
) {
    let Guest { host, phase, plain, farewell, mut abandoned } = guest;
    let arrival = tokio::select! {
        Ok(calls) = async { tokio::try_join!(control, lifeline) } => Ok(calls.into()),
        how = starter.wait() => Err(how),
        () = sleep(START_TIME) => Err(format!("it has not called within {START_TIME:?}")),
        _ = abandoned.changed() => Err("the job has ended".into()),
    };
    drop(awaiting);
    let reason = match arrival {
        Err(why) => format!("cannot start the agent on {name}: {why}"),
        Ok(connections) => {
            phase.set(Phase::Up);
            tokio::select! {
                biased;
                ended = invitation.carry(host, Side::Launcher, plain, connections) => match ended {
                    Err(cause) if !is_hang_up(&cause) => format!("{name} is lost: {cause}"),
                    _ => return starter.let_finish(),
                },
                how = starter.wait() => format!("{name} is lost: {how}"),
            }
        }
    };
    let _ = farewell.send(reason);
}

fn is_hang_up(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe)
}
