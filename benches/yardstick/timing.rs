//! How a case is timed: the median of several batches, each as long as its slowest rank took.

use anyhow::Result;
use async_mpi::op;
use futures::future::BoxFuture;
use std::time::Instant;

use crate::cases::Bench;

#[derive(Clone, Copy)]
pub struct Batches {
    count: usize,
    least_nanoseconds: f64,
}

impl Batches {
    pub const QUICK: Self = Self { count: 5, least_nanoseconds: 4e6 };
}

impl Default for Batches {
    fn default() -> Self {
        Self { count: 7, least_nanoseconds: 20e6 }
    }
}

#[derive(Clone, Copy)]
pub struct Case {
    /// A round's time is divided by this.
    pub operations: usize,
    /// Plays so many rounds.
    pub play: fn(&mut Bench, usize) -> BoxFuture<'_, Result<()>>,
}

/// A [`Case`] from the body of one round.
macro_rules! case {
    (|$bench:ident, $round:ident| $body:expr) => {
        case!(1, |$bench, $round| $body)
    };
    ($operations:expr, |$bench:ident, $round:ident| $body:expr) => {
        $crate::timing::Case {
            operations: $operations,
            play: |$bench, rounds| {
                Box::pin(async move {
                    for $round in 0..rounds {
                        $body;
                    }
                    Ok(())
                })
            },
        }
    };
}
pub(crate) use case;

impl Case {
    async fn batch(self, bench: &mut Bench, rounds: usize) -> Result<f64> {
        bench.world.barrier().await?;
        let start = Instant::now();
        (self.play)(bench, rounds).await?;
        Ok(bench.world.all_reduce(start.elapsed().as_nanos() as f64, op::max).await?)
    }

    pub async fn nanoseconds(self, mut bench: Bench, batches: Batches) -> Result<f64> {
        self.batch(&mut bench, 1).await?;
        let mut rounds = 1;
        while self.batch(&mut bench, rounds).await? < batches.least_nanoseconds {
            rounds *= 2;
        }
        let mut each = vec![0.0; batches.count];
        for time in &mut each {
            *time = self.batch(&mut bench, rounds).await? / (rounds * self.operations) as f64;
        }
        each.sort_by(f64::total_cmp);
        Ok(each[batches.count / 2])
    }
}
