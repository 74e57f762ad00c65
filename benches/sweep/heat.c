/* `examples/heat.rs` in C, without its checkpoints and its serial run: heat SIDE STEPS */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static void step(const double *restrict field, double *restrict next, long rows, long columns) {
  for (long row = 1; row < rows - 1; row++)
    for (long at = row * columns + 1; at < (row + 1) * columns - 1; at++)
      next[at] = 0.25 * (field[at - columns] + field[at + columns] + field[at - 1] + field[at + 1]);
}

int main(int count, char **words) {
  MPI_Init(&count, &words);
  long side = atol(words[1]), steps = atol(words[2]), first[2], shape[2];
  int rank, ranks, dims[2] = {0, 0}, periodic[2] = {0, 0}, place[2], before[2], after[2];
  MPI_Comm grid;
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  MPI_Dims_create(ranks, 2, dims);
  MPI_Cart_create(MPI_COMM_WORLD, 2, dims, periodic, 0, &grid);
  MPI_Comm_rank(grid, &rank);
  MPI_Cart_coords(grid, rank, 2, place);
  double began = MPI_Wtime();

  for (int dim = 0; dim < 2; dim++) {
    MPI_Cart_shift(grid, dim, 1, before + dim, after + dim);
    first[dim] = side * place[dim] / dims[dim];
    shape[dim] = side * (place[dim] + 1) / dims[dim] - first[dim] + 2;
  }
  long rows = shape[0], columns = shape[1], stride[2] = {columns, 1};
  double *field = calloc(rows * columns, sizeof(double)), *next = calloc(rows * columns, sizeof(double));
  for (long row = first[0]; row < first[0] + rows - 2; row++)
    for (long column = first[1]; column < first[1] + columns - 2; column++)
      field[(row - first[0] + 1) * columns + column - first[1] + 1] = (31 * row + 17 * column + row * column) % 101;
  MPI_Datatype edge[2];
  MPI_Type_contiguous(columns, MPI_DOUBLE, edge), MPI_Type_commit(edge);
  MPI_Type_vector(rows, 1, columns, MPI_DOUBLE, edge + 1), MPI_Type_commit(edge + 1);

  for (long done = 0; done < steps; done++) {
    for (int dim = 0; dim < 2; dim++) {
      MPI_Request all[4];
      double *last = field + (shape[dim] - 1) * stride[dim];
      MPI_Irecv(field, 1, edge[dim], before[dim], 0, grid, all);
      MPI_Irecv(last, 1, edge[dim], after[dim], 0, grid, all + 1);
      MPI_Isend(last - stride[dim], 1, edge[dim], after[dim], 0, grid, all + 2);
      MPI_Isend(field + stride[dim], 1, edge[dim], before[dim], 0, grid, all + 3);
      MPI_Waitall(4, all, (MPI_Status[4]){0});
    }
    step(field, next, rows, columns);
    double *old = field;
    field = next, next = old;
  }
  MPI_Barrier(grid);
  double elapsed = MPI_Wtime() - began, mine = 0, sum;

  for (long row = 1; row < rows - 1; row++)
    for (long column = 1; column < columns - 1; column++) mine += field[row * columns + column];
  MPI_Reduce(&mine, &sum, 1, MPI_DOUBLE, MPI_SUM, 0, grid);
  if (rank == 0) printf("in %.2fms the mean temperature is %.6f\n", elapsed * 1e3, sum / side / side);
  return MPI_Finalize();
}
