//! What the launcher has said on each topic, until it is taken.

use bytes::Bytes;
use mpi_core::bootstrap::Topic;
use std::collections::{HashMap, VecDeque};
use tokio::sync::watch;

#[derive(Default)]
pub(super) struct Inbox(watch::Sender<HashMap<Topic, VecDeque<Bytes>>>);

impl Inbox {
    pub fn put(&self, topic: Topic, order: Bytes) {
        self.0.send_modify(|queues| queues.entry(topic).or_default().push_back(order));
    }

    /// Dropping the future loses nothing.
    pub async fn take(&self, topic: Topic) -> Bytes {
        let (mut arrivals, mut taken) = (self.0.subscribe(), None);
        loop {
            self.0.send_if_modified(|queues| {
                taken = queues.get_mut(&topic).and_then(VecDeque::pop_front);
                false
            });
            match taken {
                Some(order) => return order,
                None => _ = arrivals.changed().await,
            }
        }
    }
}
