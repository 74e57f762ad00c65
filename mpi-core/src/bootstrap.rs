//! How a rank finds the rest of its job.

use crate::Result;
use crate::transport::Seat;
use async_trait::async_trait;
use bytes::Bytes;
use std::sync::Arc;

/// A rank's connection to whatever started it.
#[async_trait]
pub trait Bootstrap: Send + Sync + 'static {
    /// This rank's place in the job.
    fn seat(&self) -> &Seat;

    /// Publishes this rank's card, and returns every rank's once all have been published.
    async fn exchange(&self, card: Bytes) -> Result<Arc<[Bytes]>>;

    /// Records that this rank has finalized. It is called before the rank stops listening.
    async fn finish(&self);

    /// Records that this rank is gone, finalized or not.
    fn leave(&self) {}

    /// Whether `rank`, which no longer answers, had finalized.
    async fn has_finished(&self, rank: usize) -> bool;

    /// Notes that `rank` was lost or failed a collective, so that this rank is not blamed for what
    /// follows. It must not block.
    fn report_loss(&self, rank: usize);

    /// Ends the whole job with `code`.
    fn abort(&self, code: i32) -> !;
}
