//! Heat spreads over a square plate whose edges are held at zero. Each rank takes Jacobi steps on one block
//! of the plate and swaps borders with its neighbours. The result must match a serial run bit for bit.
//! Its snapshots hold the plate as one array, so it can be restarted on any number of ranks.
//!
//! `heat [SIDE] [STEPS]`

use async_mpi::{Checkpoint, Checkpointer, Comm, Reader, Writer};
use std::ops::Range;
use std::time::Instant;

#[async_mpi::main(ranks = 4)]
async fn main(world: Comm) -> anyhow::Result<()> {
    let side: usize = std::env::args().nth(1).map_or(Ok(256), |side| side.parse())?;
    let steps: u64 = std::env::args().nth(2).map_or(Ok(500), |steps| steps.parse())?;
    let grid = world.cartesian([0, 0], [false, false]).await?;
    let [down, across] = grid.dims();
    anyhow::ensure!(
        side >= down.max(across),
        "a side of {side} is too short to share among {down} x {across} ranks"
    );
    let share = |part: usize, parts: usize| side * part / parts..side * (part + 1) / parts;
    let extent_at = |[row, column]: [usize; 2]| [share(row, down), share(column, across)];
    let started = Instant::now();

    let mut block = Block::new(side, extent_at(grid.coords()));
    let mut checkpoints = Checkpointer::new(&world).await?;
    checkpoints.restore(&mut block).await?;
    while block.steps < steps {
        checkpoints.safe_point(&block).await?;
        // Ghost cells at the plate's edge have no neighbour to fill them, so they stay at zero.
        grid.exchange_halo(&mut block.field, block.shape, 1).await?;
        block.step();
    }
    checkpoints.finish(&block).await?;
    let elapsed = started.elapsed();

    let temperatures: Vec<f64> = block.temperatures(block.extent.clone()).collect();
    if let Some(blocks) = grid.gather(0, temperatures).await? {
        let mut plate = Block::new(side, [0..side, 0..side]);
        for _ in 0..steps {
            plate.step();
        }
        for (rank, temperatures) in blocks.iter().enumerate() {
            let expected = plate.temperatures(extent_at(grid.coords_of(rank))).map(f64::to_bits);
            anyhow::ensure!(
                expected.eq(temperatures.iter().copied().map(f64::to_bits)),
                "the block of rank {rank} differs from the serial run"
            );
        }
        let mean = plate.field.iter().sum::<f64>() / (side * side) as f64;
        println!(
            "{steps} steps of {side} x {side} cells on {down} x {across} ranks in {elapsed:.2?} match the \
             serial run; the mean temperature is {mean:.6}"
        );
    }
    Ok(())
}

/// A rectangle of the plate, stored row by row inside a border of ghost cells.
struct Block {
    side: usize,
    steps: u64,
    /// The plate's rows and columns that this block owns.
    extent: [Range<usize>; 2],
    /// The numbers of rows and columns in `field`, ghost cells included.
    shape: [usize; 2],
    field: Vec<f64>,
    next_field: Vec<f64>,
}

impl Block {
    fn new(side: usize, extent: [Range<usize>; 2]) -> Self {
        let shape = extent.clone().map(|range| range.len() + 2);
        let [field, next_field] = [(); 2].map(|()| vec![0.0; shape[0] * shape[1]]);
        let mut block = Self { side, steps: 0, extent, shape, field, next_field };
        for (row, column) in cells(block.extent.clone()) {
            // A rough, lopsided start makes a misplaced ghost cell show in the very first step.
            let index = block.index(row, column);
            block.field[index] = ((31 * row + 17 * column + row * column) % 101) as f64;
        }
        block
    }

    fn step(&mut self) {
        let columns = self.shape[1];
        let around = self.field.windows(3 * columns).step_by(columns);
        for (next, rows) in self.next_field.chunks_exact_mut(columns).skip(1).zip(around) {
            relax(next, rows);
        }
        std::mem::swap(&mut self.field, &mut self.next_field);
        self.steps += 1;
    }

    fn temperatures(&self, extent: [Range<usize>; 2]) -> impl Iterator<Item = f64> {
        cells(extent).map(|(row, column)| self.field[self.index(row, column)])
    }

    /// Where `field` keeps the cell at this row and column of the plate.
    fn index(&self, row: usize, column: usize) -> usize {
        let [rows, columns] = &self.extent;
        (row - rows.start + 1) * self.shape[1] + (column - columns.start + 1)
    }
}

impl Checkpoint for Block {
    async fn save(&self, writer: &mut Writer) -> async_mpi::Result<()> {
        let [rows, columns] = self.extent.clone();
        let rows = rows.map(|row| &self.field[self.index(row, columns.start)..][..columns.len()]);
        writer.common("steps", &self.steps)?;
        writer.block_from("temperature", [self.side; 2], self.extent.clone(), rows)
    }

    async fn load(&mut self, reader: &mut Reader) -> async_mpi::Result<()> {
        let [rows, columns] = self.extent.clone();
        for row in rows {
            let start = self.index(row, columns.start);
            let cells = &mut self.field[start..][..columns.len()];
            reader.block_into("temperature", [row..row + 1, columns.clone()], cells)?;
        }
        reader.value("steps").map(|steps| self.steps = steps)
    }
}

/// Gives each inner cell of `next` the mean of its four neighbours in the middle one of three `rows`.
// Inlined, the compiler would forget that the two slices do not overlap, and take a quarter longer.
#[inline(never)]
fn relax(next: &mut [f64], rows: &[f64]) {
    let columns = next.len();
    let (up, middle, down) = (&rows[1..columns], &rows[columns..2 * columns], &rows[2 * columns + 1..]);
    // Zipped slices need no checks of their bounds, so the loop runs on vectors.
    for (((next, up), down), [left, _, right]) in
        next[1..].iter_mut().zip(up).zip(down).zip(middle.array_windows())
    {
        *next = 0.25 * (up + down + left + right);
    }
}

fn cells([rows, columns]: [Range<usize>; 2]) -> impl Iterator<Item = (usize, usize)> {
    rows.flat_map(move |row| columns.clone().map(move |column| (row, column)))
}
