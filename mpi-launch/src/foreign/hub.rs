//! Rank 0's stand-in for a launcher.

use super::protocol::{Entrant, FromHub, PIPE_BYTES, Pass, ToHub, VERSION, versions_differ};
use crate::remote::Side;
use crate::wire::{self, Mouth};
use bytes::Bytes;
use mpi_tcp::Listener;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{BufReader, DuplexStream};
use tokio::sync::Semaphore;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep, timeout, timeout_at};

const MOST_GREETINGS: usize = 256;
const GREETING_TIME: Duration = Duration::from_secs(5);
/// Rank 0 hears last that the job cannot start, so that the hub can tell the others first.
const LAST_WORD: Duration = Duration::from_millis(100);
/// How long a job that cannot start waits for more ranks to give the reason to.
const NOTICE_TIME: Duration = Duration::from_secs(3);

/// It tells a connection from another that claims the same rank.
type Line = u64;

enum Event {
    /// A rank, or why the job cannot start with it.
    Arrived(Line, Mouth, Result<Entrant, String>),
    Said(Line, ToHub),
    Gone(Line),
}

/// Starts the hub of a job of `size`, and returns rank 0's own connection to it.
pub(super) fn open(listener: Listener, pass: Pass, size: usize, patience: Duration) -> DuplexStream {
    let (events, heard) = unbounded_channel();
    let (near, far) = tokio::io::duplex(PIPE_BYTES);
    tokio::spawn(attend(far, 0, 0, events.clone()));
    tokio::spawn(admit(listener, pass, events));
    tokio::spawn(Hub { size, ..Hub::default() }.run(heard, patience));
    near
}

async fn admit(listener: Listener, pass: Pass, events: UnboundedSender<Event>) {
    let greetings = Arc::new(Semaphore::new(MOST_GREETINGS));
    for line in 1.. {
        let Ok(turn) = greetings.clone().acquire_owned().await else { return };
        let mut socket = wire::next_caller(|| listener.accept()).await;
        let (pass, events) = (pass.clone(), events.clone());
        tokio::spawn(async move {
            if let Ok(Ok(caller)) = timeout(GREETING_TIME, pass.credentials.answer(&mut socket)).await {
                drop(turn);
                if let Ok(sealed) = pass.seal(socket, Side::Launcher).await {
                    attend(sealed, line, caller.rank(), events).await;
                }
            }
        });
    }
}

async fn attend(stream: DuplexStream, line: Line, rank: usize, events: UnboundedSender<Event>) {
    let (reader, writer) = tokio::io::split(stream);
    let (mut reader, (mouth, writing)) = (BufReader::new(reader), Mouth::new(writer));
    tokio::spawn(writing);
    mouth.say(&VERSION);
    let entrant = match wire::read::<String>(&mut reader).await {
        Ok(version) if version != VERSION => Ok(Err(versions_differ(VERSION, rank, &version))),
        Ok(_) => wire::read(&mut reader).await.map(Ok),
        Err(cause) => Err(cause),
    };
    let Ok(entrant) = entrant else { return };
    let _ = events.send(Event::Arrived(line, mouth, entrant));
    while let Ok(message) = wire::read(&mut reader).await {
        let _ = events.send(Event::Said(line, message));
    }
    let _ = events.send(Event::Gone(line));
}

#[derive(Default)]
struct Hub {
    size: usize,
    /// The connections that are open, by rank.
    mouths: HashMap<usize, Mouth>,
    ranks: HashMap<Line, usize>,
    finished: HashSet<usize>,
    dead: usize,
}

impl Hub {
    async fn run(mut self, mut events: UnboundedReceiver<Event>, patience: Duration) {
        let start = async {
            self.seat(&mut events, patience).await?;
            self.deal_cards(&mut events).await
        };
        if let Err(why) = start.await {
            return self.call_off(&mut events, why).await;
        }
        while let Some(event) = events.recv().await {
            self.serve(event);
        }
    }

    fn tell(&self, rank: usize, message: &FromHub) {
        self.mouths.get(&rank).inspect(|mouth| mouth.say(message));
    }

    fn tell_all(&self, message: &FromHub, also_rank_0: bool) {
        let message = wire::encode(message);
        let told = self.mouths.iter().filter(|&(&rank, _)| also_rank_0 || rank != 0);
        told.for_each(|(_, mouth)| mouth.say_encoded(message.clone()));
    }

    fn forget(&mut self, line: Line) -> Option<usize> {
        self.ranks.remove(&line).inspect(|rank| drop(self.mouths.remove(rank)))
    }

    /// Until all are here, a rank that goes may be replaced, as a pod is.
    async fn seat(
        &mut self,
        events: &mut UnboundedReceiver<Event>,
        patience: Duration,
    ) -> Result<(), String> {
        let (deadline, mut entrants) = (Instant::now() + patience, HashMap::new());
        while self.mouths.len() < self.size {
            match timeout_at(deadline, events.recv()).await.ok().flatten() {
                None => {
                    return Err(format!("{} did not join within {} s", self.missing(), patience.as_secs()));
                }
                Some(Event::Arrived(line, mouth, entrant)) => {
                    let refuse = |why: &String| mouth.say(&FromHub::Refused(why.clone()));
                    let entrant = entrant.and_then(|entrant| self.check(entrant)).inspect_err(refuse)?;
                    if self.mouths.contains_key(&entrant.rank) {
                        refuse(&format!("another process is rank {} already", entrant.rank));
                        continue;
                    }
                    self.ranks.insert(line, entrant.rank);
                    self.mouths.insert(entrant.rank, mouth);
                    entrants.insert(entrant.rank, entrant);
                }
                Some(Event::Gone(line)) => drop(self.forget(line)),
                Some(Event::Said(..)) => {}
            }
        }
        let mut hosts = HashMap::<&Bytes, (usize, HashSet<usize>)>::new();
        for entrant in entrants.values() {
            let (ranks, cpus) = hosts.entry(&entrant.host).or_default();
            *ranks += 1;
            cpus.extend(&entrant.cpus);
        }
        let (job, spans_hosts) = (getrandom::u64().map_err(|cause| cause.to_string())?, hosts.len() > 1);
        for entrant in entrants.values() {
            let (ranks_on_host, ref cpus) = hosts[&entrant.host];
            self.tell(entrant.rank, &FromHub::Seated { job, ranks_on_host, cores: cpus.len(), spans_hosts });
        }
        Ok(())
    }

    fn check(&self, entrant: Entrant) -> Result<Entrant, String> {
        let Entrant { rank, size, .. } = entrant;
        if size != self.size || rank >= size {
            return Err(format!("rank 0 expects {} ranks, and rank {rank} expects {size}", self.size));
        }
        Ok(entrant)
    }

    fn missing(&self) -> String {
        const SHOWN: usize = 8;
        let absent = (0..self.size).filter(|rank| !self.mouths.contains_key(rank));
        let shown = Vec::from_iter(absent.take(SHOWN).map(|rank| rank.to_string())).join(", ");
        match self.size - self.mouths.len() {
            1 => format!("rank {shown}"),
            ..=SHOWN => format!("ranks {shown}"),
            count => format!("ranks {shown} and {} more", count - SHOWN),
        }
    }

    async fn deal_cards(&mut self, events: &mut UnboundedReceiver<Event>) -> Result<(), String> {
        let mut cards = std::collections::BTreeMap::new();
        while cards.len() < self.size {
            match events.recv().await.ok_or("rank 0 has left")? {
                Event::Said(line, ToHub::Card(card)) => {
                    cards.extend(self.ranks.get(&line).map(|&it| (it, card)))
                }
                Event::Gone(line) if let Some(rank) = self.forget(line) => {
                    return Err(format!("rank {rank} left before the job had started"));
                }
                other => self.serve(other),
            }
        }
        self.tell_all(&FromHub::Cards(cards.into_values().collect()), true);
        Ok(())
    }

    async fn call_off(mut self, events: &mut UnboundedReceiver<Event>, why: String) {
        let refusal = FromHub::Refused(why);
        self.tell_all(&refusal, false);
        let (deadline, mut told) = (Instant::now() + NOTICE_TIME, self.mouths.len() + 1);
        while (told < self.size || !self.mouths.contains_key(&0))
            && let Ok(Some(event)) = timeout_at(deadline, events.recv()).await
        {
            if let Event::Arrived(line, mouth, _) = event {
                told += 1;
                if line == 0 { drop(self.mouths.insert(0, mouth)) } else { mouth.say(&refusal) }
            }
        }
        sleep(LAST_WORD).await;
        self.tell(0, &refusal);
    }

    fn serve(&mut self, event: Event) {
        match event {
            Event::Arrived(_, mouth, _) => mouth.say(&FromHub::Refused("it has started already".into())),
            Event::Said(line, message) => {
                let Some(&rank) = self.ranks.get(&line) else { return };
                match message {
                    ToHub::Card(_) => {}
                    ToHub::HasFinished(other) => {
                        self.tell(rank, &FromHub::HasFinished(other, self.finished.contains(&other)));
                    }
                    ToHub::Finished => {
                        self.finished.insert(rank);
                        if rank != 0 {
                            self.tell(rank, &FromHub::MayLeave);
                        }
                        self.release_rank_0();
                    }
                    ToHub::Abort(code) => self.tell_all(&FromHub::Abort(code), true),
                }
            }
            Event::Gone(line) => {
                if let Some(rank) = self.forget(line).filter(|rank| !self.finished.contains(rank)) {
                    self.dead += 1;
                    self.tell_all(&FromHub::Died(rank), true);
                    self.release_rank_0();
                }
            }
        }
    }

    fn release_rank_0(&self) {
        if self.finished.len() + self.dead == self.size {
            self.tell(0, &FromHub::MayLeave);
        }
    }
}
