//! A solver that loses a rank and carries on: Jacobi's method for a tridiagonal system.
//!
//! Every rank keeps the whole iterate and updates its share of the rows. After each step all agree on
//! whether it worked. If not, they shrink the communicator, share the rows out anew and repeat the step.

use anyhow::{Result, ensure};
use async_mpi::Comm;

const ROWS: usize = 1000;
const STEPS: usize = 60;
const FATAL_STEP: usize = 20;

/// One row of the next iterate for 4 x[i] - x[i-1] - x[i+1] = b[i], where b makes the solution all ones.
fn update(x: &[f64], row: usize) -> f64 {
    let neighbours = [row.checked_sub(1), Some(row + 1).filter(|&next| next < ROWS)];
    neighbours.into_iter().flatten().fold(4.0, |sum, at| sum + x[at] - 1.0) / 4.0
}

#[async_mpi::main(ranks = 4, survive_failures = true)]
async fn main(world: Comm) -> Result<()> {
    let (mut comm, mut x, mut step) = (world.clone(), vec![0.0; ROWS], 0);
    while step < STEPS {
        if step == FATAL_STEP && world.rank() == 1 {
            std::process::exit(1);
        }
        let rows = ROWS * comm.rank() / comm.size()..ROWS * (comm.rank() + 1) / comm.size();
        let next = comm.all_gather_vec(&Vec::from_iter(rows.map(|row| update(&x, row)))).await;
        let agreed = comm.agree(next.is_ok()).await?;
        if agreed.flag {
            (x, step) = (next?.0, step + 1);
        } else {
            comm = comm.shrink().await?;
        }
    }
    let error = x.iter().fold(0.0, |error: f64, x| error.max((x - 1.0).abs()));
    if comm.rank() == 0 {
        println!("{} of {} ranks are left, and the error is {error:.1e}", comm.size(), world.size());
    }
    ensure!(error < 1e-12, "it has not converged");
    Ok(())
}
