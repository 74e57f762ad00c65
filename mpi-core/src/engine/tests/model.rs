//! MPI's matching at one rank, as plainly as it can be written.

use std::collections::HashMap;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Letter {
    pub id: usize,
    pub from: usize,
    pub tag: u32,
    pub len: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub from: Option<usize>,
    pub tag: Option<u32>,
    pub room: usize,
}

impl Demand {
    fn fits(&self, letter: &Letter) -> bool {
        self.from.is_none_or(|from| from == letter.from) && self.tag.is_none_or(|tag| tag == letter.tag)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Fate {
    /// With its order of arrival.
    Matched(usize, Letter),
    TooSmall,
}

#[derive(Default)]
pub struct Model {
    arrivals: usize,
    pub unexpected: Vec<(usize, Letter)>,
    posted: Vec<(usize, Demand)>,
    /// By receive.
    pub fates: HashMap<usize, Fate>,
}

impl Model {
    pub fn arrive(&mut self, letter: Letter) {
        self.arrivals += 1;
        self.offer(self.arrivals, letter);
    }

    fn offer(&mut self, order: usize, letter: Letter) {
        while let Some(at) = self.posted.iter().position(|(_, demand)| demand.fits(&letter)) {
            let (receive, demand) = self.posted.remove(at);
            if letter.len <= demand.room {
                self.fates.insert(receive, Fate::Matched(order, letter));
                return;
            }
            self.fates.insert(receive, Fate::TooSmall);
        }
        self.unexpected.push((order, letter));
        self.unexpected.sort_by_key(|&(order, _)| order);
    }

    pub fn post(&mut self, receive: usize, demand: Demand) {
        match self.unexpected.iter().position(|(_, letter)| demand.fits(letter)) {
            None => self.posted.push((receive, demand)),
            Some(at) if self.unexpected[at].1.len > demand.room => {
                self.fates.insert(receive, Fate::TooSmall);
            }
            Some(at) => {
                let (order, letter) = self.unexpected.remove(at);
                self.fates.insert(receive, Fate::Matched(order, letter));
            }
        }
    }

    pub fn cancel(&mut self, receive: usize) {
        self.posted.retain(|&(posted, _)| posted != receive);
        if let Some(Fate::Matched(order, letter)) = self.fates.remove(&receive) {
            self.offer(order, letter);
        }
    }
}
