//! Who has joined the job and who has left it.

use crate::protocol::{ToAgent, ToRank};
use crate::wire::Mouth;
use bytes::Bytes;

#[derive(Clone, Default)]
struct Member {
    card: Option<Bytes>,
    /// Whether it finalized, once it has left.
    finished: Option<bool>,
    /// The ranks that wait to hear that.
    askers: Vec<usize>,
}

pub(super) struct Roster {
    members: Vec<Member>,
    joined: usize,
    /// The first rank that ended without joining.
    absent: Option<usize>,
    agent: Mouth,
}

impl Roster {
    pub fn new(ranks: usize, agent: Mouth) -> Self {
        Self { members: vec![Member::default(); ranks], joined: 0, absent: None, agent }
    }

    pub fn join(&mut self, rank: usize, card: Bytes) {
        self.joined += usize::from(self.members[rank].card.replace(card).is_none());
        if self.joined == self.members.len() {
            let cards = self.members.iter().filter_map(|member| member.card.clone()).collect();
            self.agent.say(&ToAgent::TellAll(ToRank::Cards(cards)));
        }
    }

    pub fn note_exit(&mut self, rank: usize) {
        self.settle(rank, false);
        if self.members[rank].card.is_none() {
            self.absent.get_or_insert(rank);
        }
    }

    /// A rank for which others would wait for ever. A job in which none joins is just some programs.
    pub fn deserter(&self, all_must_join: bool) -> Option<usize> {
        self.absent.filter(|_| all_must_join || self.joined > 0)
    }

    /// Records how a rank left, unless that is known. Returns whether it finalized.
    pub fn settle(&mut self, rank: usize, finished: bool) -> bool {
        let finished = *self.members[rank].finished.get_or_insert(finished);
        for asker in std::mem::take(&mut self.members[rank].askers) {
            self.ask(asker, rank);
        }
        finished
    }

    /// Tells `asker` how `rank` left, now or when it does.
    pub fn ask(&mut self, asker: usize, rank: usize) {
        let Some(member) = self.members.get_mut(rank) else { return };
        match member.finished {
            Some(finished) => self.agent.say(&ToAgent::Tell(asker, ToRank::HasFinished(rank, finished))),
            None => member.askers.push(asker),
        }
    }
}
