//! Collectives: operations that every rank of a communicator calls, in the same order.

mod all_reduce;
mod barrier;
mod call;
mod signature;

pub(crate) use signature::mismatch;

use crate::{Comm, Result};
use call::Call;
use serde::Serialize;
use serde::de::DeserializeOwned;
use signature::Kind;

/// A collective takes its place in the order at the call, not at the first poll. Dropping one that is
/// unfinished makes it and all later collectives of the communicator fail, on every rank.
impl Comm {
    /// Finishes once every rank has entered it.
    #[inline]
    pub fn barrier(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        let mut call = Call::new(self.channel.clone(), Kind::Barrier);
        async move {
            let result = if call.is_crowded() {
                barrier::star(&call).await
            } else {
                barrier::dissemination(&call).await
            };
            call.finish(result)
        }
    }

    /// Combines every rank's value, and gives all ranks the result.
    ///
    /// Values are combined in rank order by one fixed tree, so the result has the same bits on every
    /// rank and in every run.
    #[inline]
    pub fn all_reduce<T, F>(
        &self,
        value: T,
        operator: F,
    ) -> impl Future<Output = Result<T>> + Send + use<T, F>
    where
        T: Serialize + DeserializeOwned + Send,
        F: Fn(T, T) -> T + Send,
    {
        let mut call = Call::new(self.channel.clone(), Kind::AllReduce);
        async move {
            let result = all_reduce::recursive_doubling(&call, value, operator).await;
            call.finish(result)
        }
    }
}
