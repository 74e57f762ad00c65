//! The heap segments that the two ends of a link have shown each other.
//!
//! In each direction they are numbered as their descriptors go over the socket. A block's handle starts with a
//! *reference*: its segment's number, and above that the lowest number that later handles may use. So a reader
//! lets go of a segment only once it is past every frame that needs it.

use crate::segment::Segment;
use std::collections::VecDeque;
use std::sync::Arc;

#[derive(Default)]
pub(crate) struct Outgoing {
    segments: Vec<(Arc<Segment>, u32)>,
    count: u32,
    lowest: u32,
}

impl Outgoing {
    /// `show` sends the descriptor, if the peer needs it. A retired segment is shown no more.
    pub fn reference(&mut self, segment: &Arc<Segment>, show: impl FnOnce() -> Option<()>) -> Option<u64> {
        if self.segments.extract_if(.., |(shown, _)| shown.is_retired()).count() > 0 {
            self.lowest = self.count;
        }
        let known =
            self.segments.iter().find(|(shown, number)| shown.id == segment.id && *number >= self.lowest);
        let number = match known {
            Some(&(_, number)) => number,
            None if segment.is_retired() => return None,
            None => {
                let (number, count) = (self.count, self.count.checked_add(1)?);
                show()?;
                self.count = count;
                self.segments.retain(|(shown, _)| shown.id != segment.id);
                self.segments.push((segment.clone(), number));
                number
            }
        };
        Some(u64::from(self.lowest) << 32 | u64::from(number))
    }

    /// For a peer that has gone, and may have taken blocks of any of them along.
    pub fn retire_all(&self) {
        self.segments.iter().for_each(|(segment, _)| segment.retire());
    }
}

#[derive(Default)]
pub(crate) struct Incoming {
    segments: VecDeque<Arc<Segment>>,
    /// The number of the first.
    lowest: u32,
    is_sealed: bool,
}

impl Incoming {
    pub fn add(&mut self, segment: Arc<Segment>) {
        self.segments.extend((!self.is_sealed).then_some(segment));
    }

    /// Called when a descriptor may have been lost, since later ones would get the wrong numbers.
    pub fn seal(&mut self) {
        self.is_sealed = true;
    }

    /// For a peer that has died, whose own segment nobody will collect blocks from.
    pub fn retire_all(&self) {
        self.segments.iter().for_each(|segment| segment.retire());
    }

    /// `None` if its descriptor has not been added yet.
    pub fn find(&mut self, reference: u64) -> Option<&Arc<Segment>> {
        while self.lowest < (reference >> 32) as u32 && self.segments.pop_front().is_some() {
            self.lowest += 1;
        }
        self.segments.get((reference as u32).checked_sub(self.lowest)? as usize)
    }
}

#[cfg(all(test, not(mpi_loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_retired_segment_is_let_go_after_the_last_handle_into_it() {
        let [old, other] = [(); 2].map(|()| Arc::new(Segment::create(4096, 0).unwrap()));
        let (mut outgoing, mut incoming) = (Outgoing::default(), Incoming::default());
        let mut refer = |segment: &Arc<Segment>| {
            outgoing.reference(segment, || {
                incoming.add(segment.clone());
                Some(())
            })
        };
        let before = [(refer(&other), other.id), (refer(&old), old.id), (refer(&old), old.id)];
        old.retire();
        assert_eq!(refer(&old), None);
        let after = refer(&other);
        for (reference, id) in before.into_iter().chain([(after, other.id)]) {
            assert_eq!(incoming.find(reference.unwrap()).unwrap().id, id);
        }
        assert_eq!([&old, &other].map(Arc::strong_count), [1, 3]);
    }

    #[test]
    fn a_segment_does_not_take_the_number_of_one_that_was_lost() {
        let mut incoming = Incoming::default();
        incoming.seal();
        incoming.add(Arc::new(Segment::create(4096, 0).unwrap()));
        assert!(incoming.find(0).is_none());
    }
}
