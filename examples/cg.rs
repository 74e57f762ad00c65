//! CG of the NAS Parallel Benchmarks: inverse iteration estimates an eigenvalue of a random sparse matrix,
//! solving each system by conjugate gradients. Each rank holds a band of rows, and the same band of every
//! vector. The estimate, zeta, must match the published one.
//!
//! `cg [S|W]`

mod nas;

use async_mpi::{Comm, Result, op};
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Instant;

const SEED: u64 = 314_159_265;
const RECIPROCAL_CONDITION: f64 = 0.1;
const OUTER_ITERATIONS: usize = 15;
const INNER_ITERATIONS: usize = 25;
/// The relative error that the benchmark allows.
const TOLERANCE: f64 = 1e-10;

struct Problem {
    order: usize,
    /// How many random entries are drawn for each of the vectors that make up the matrix.
    nonzeros: usize,
    shift: f64,
}

#[async_mpi::main(ranks = 4)]
async fn main(world: Comm) -> anyhow::Result<()> {
    let class = std::env::args().nth(1).unwrap_or_else(|| "S".into());
    let (problem, published) = match class.as_str() {
        "S" => (Problem { order: 1400, nonzeros: 7, shift: 10.0 }, 8.597_177_507_864_8),
        "W" => (Problem { order: 7000, nonzeros: 8, shift: 12.0 }, 10.362_595_087_124),
        _ => anyhow::bail!("the class is S or W, not {class:?}"),
    };
    let (rank, size) = (world.rank(), world.size());
    let band_of = |rank: usize| problem.order * rank / size..problem.order * (rank + 1) / size;
    let rows = make_rows(&problem, band_of(rank));
    let counts: Vec<usize> = (0..size).map(|rank| band_of(rank).len()).collect();
    world.barrier().await?;
    let started = Instant::now();

    let mut eigenvector = vec![1.0; rows.len()];
    let mut zeta = 0.0;
    for _ in 0..OUTER_ITERATIONS {
        let solution = solve(&world, &rows, &counts, &eigenvector).await?;
        zeta = problem.shift + 1.0 / dot(&world, &eigenvector, &solution).await?;
        let norm = dot(&world, &solution, &solution).await?.sqrt();
        eigenvector = solution.iter().map(|value| value / norm).collect();
    }

    if rank == 0 {
        let error = ((zeta - published) / published).abs();
        anyhow::ensure!(error <= TOLERANCE, "zeta is {zeta}, not {published}");
        println!(
            "CG class {class} on {size} ranks in {:.1?}: zeta is {zeta:.12}, as published",
            started.elapsed()
        );
    }
    Ok(())
}

/// Solves by a fixed number of conjugate gradient steps. `counts` holds the length of each rank's band.
async fn solve(world: &Comm, rows: &[Sparse], counts: &[usize], right_side: &[f64]) -> Result<Vec<f64>> {
    let mut solution = vec![0.0; rows.len()];
    let mut residual = right_side.to_vec();
    let mut direction = right_side.to_vec();
    let mut whole_direction = vec![0.0; counts.iter().sum()];
    let mut product = vec![0.0; rows.len()];
    let mut residual_squared = dot(world, &residual, &residual).await?;

    for _ in 0..INNER_ITERATIONS {
        // A row's entries are scattered over all the columns, so each rank needs the whole vector.
        world.all_gather_counts_into(&direction, &mut whole_direction, counts).await?;
        for (product, row) in product.iter_mut().zip(rows) {
            *product = row.iter().map(|&(column, value)| value * whole_direction[column]).sum();
        }

        let step = residual_squared / dot(world, &direction, &product).await?;
        add_scaled(&mut solution, step, &direction);
        add_scaled(&mut residual, -step, &product);

        let previous = residual_squared;
        residual_squared = dot(world, &residual, &residual).await?;
        let carried = residual_squared / previous;
        for (direction, residual) in direction.iter_mut().zip(&residual) {
            *direction = residual + carried * *direction;
        }
    }
    Ok(solution)
}

async fn dot(world: &Comm, left: &[f64], right: &[f64]) -> Result<f64> {
    let local: f64 = left.iter().zip(right).map(|(left, right)| left * right).sum();
    world.all_reduce(local, op::sum).await
}

fn add_scaled(target: &mut [f64], scale: f64, source: &[f64]) {
    for (target, source) in target.iter_mut().zip(source) {
        *target += scale * source;
    }
}

/// The positions and values of a vector's nonzero entries.
type Sparse = Vec<(usize, f64)>;

/// One band of the benchmark's matrix: a weighted sum of the outer products of random sparse vectors with
/// themselves, shifted along the diagonal.
fn make_rows(problem: &Problem, band: Range<usize>) -> Vec<Sparse> {
    // The benchmark throws its first number away.
    let mut random = nas::Random::new(SEED, 1);
    let mut rows: Vec<_> =
        band.clone().map(|row| BTreeMap::from([(row, RECIPROCAL_CONDITION - problem.shift)])).collect();
    let ratio = RECIPROCAL_CONDITION.powf(1.0 / problem.order as f64);
    let mut weight = 1.0;

    // Any vector may touch this band, so every rank draws them all.
    for index in 0..problem.order {
        let vector = draw_vector(problem, index, &mut random);
        for &(row, row_value) in vector.iter().filter(|(row, _)| band.contains(row)) {
            for &(column, column_value) in &vector {
                *rows[row - band.start].entry(column).or_default() += weight * row_value * column_value;
            }
        }
        weight *= ratio;
    }
    rows.into_iter().map(Vec::from_iter).collect()
}

/// Random values at distinct random positions, and one half at `index`.
fn draw_vector(problem: &Problem, index: usize, random: &mut nas::Random) -> Sparse {
    let mut vector = BTreeMap::new();
    while vector.len() < problem.nonzeros {
        let value = random.uniform();
        // The benchmark draws below a power of two, and tries again if that is too far or already taken.
        let position = (random.uniform() * problem.order.next_power_of_two() as f64) as usize;
        if position < problem.order {
            vector.entry(position).or_insert(value);
        }
    }
    vector.insert(index, 0.5);
    Vec::from_iter(vector)
}
