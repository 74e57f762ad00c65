/* `examples/sample_sort.rs` in C: sample_sort KEYS_PER_RANK
 * With `qsort` it would time calls to a comparison, so it has a sort and a merge of its own. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define WORLD MPI_COMM_WORLD
enum { SAMPLES_PER_RANK = 256 };
typedef uint64_t Key;

static Key scramble(Key value) {
  for (int round = 0; round < 3; round++) value = (value + 1) * 0x9e3779b97f4a7c15, value ^= value >> 32;
  return value;
}

/* Quicksort whose partition has no branch. The keys are distinct. */
static void sort(Key *keys, long count) {
  while (count > 12) {
    long middle = count / 2, last = count - 1, below = 0;
    int rises = keys[0] < keys[middle];
    long median = rises == (keys[middle] < keys[last]) ? middle : rises == (keys[0] < keys[last]) ? last : 0;
    Key pivot = keys[median];
    keys[median] = keys[last];
    for (long at = 0; at < last; at++) {
      Key key = keys[at];
      keys[at] = keys[below], keys[below] = key, below += key < pivot;
    }
    keys[last] = keys[below], keys[below] = pivot;
    sort(keys, below);
    keys += below + 1, count -= below + 1;
  }
  for (long done = 1; done < count; done++) {
    Key key = keys[done];
    long at = done;
    for (; at > 0 && keys[at - 1] > key; at--) keys[at] = keys[at - 1];
    keys[at] = key;
  }
}

/* Merges the sorted runs that begin at `starts`, in pairs, and returns the array that has the result. */
static Key *merge(Key *keys, Key *spare, const int *starts, int runs) {
  for (int width = 1; width < runs; width *= 2) {
    for (int run = 0; run < runs; run += 2 * width) {
      long middle = starts[run + width < runs ? run + width : runs];
      long end = starts[run + 2 * width < runs ? run + 2 * width : runs], left = starts[run], right = middle, at = left;
      while (left < middle && right < end) {
        int takes_right = keys[right] < keys[left];
        spare[at++] = takes_right ? keys[right] : keys[left], right += takes_right, left += !takes_right;
      }
      while (left < middle) spare[at++] = keys[left++];
      while (right < end) spare[at++] = keys[right++];
    }
    Key *old = keys;
    keys = spare, spare = old;
  }
  return keys;
}

static long count_below(const Key *keys, long count, Key bound) {
  long low = 0;
  while (low < count) {
    long middle = (low + count) / 2;
    if (keys[middle] < bound) low = middle + 1; else count = middle;
  }
  return low;
}

/* Fills `starts`, which has one more entry, and returns the total. */
static int add_up(const int *counts, int *starts, int ranks) {
  starts[0] = 0;
  for (int rank = 0; rank < ranks; rank++) starts[rank + 1] = starts[rank] + counts[rank];
  return starts[ranks];
}

int main(int argument_count, char **words) {
  MPI_Init(&argument_count, &words);
  int rank, ranks, sampled = 0, most;
  MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &ranks);
  int counts[ranks], starts[ranks + 1], their_counts[ranks], their_starts[ranks + 1];
  long count = atol(words[1]), stride = (count + SAMPLES_PER_RANK - 1) / SAMPLES_PER_RANK;
  Key *keys = malloc(count * sizeof(Key)), mine[SAMPLES_PER_RANK], samples[ranks * SAMPLES_PER_RANK];
  for (long at = 0; at < count; at++) keys[at] = scramble(rank * count + at);
  MPI_Barrier(WORLD);
  double began = MPI_Wtime();

  sort(keys, count);
  for (long at = 0; at < count; at += stride) mine[sampled++] = keys[at];
  MPI_Allgather(&sampled, 1, MPI_INT, counts, 1, MPI_INT, WORLD);
  long all_sampled = add_up(counts, starts, ranks);
  MPI_Allgatherv(mine, sampled, MPI_UINT64_T, samples, counts, starts, MPI_UINT64_T, WORLD);
  sort(samples, all_sampled);
  for (int to = 1; to <= ranks; to++) {
    starts[to] = to < ranks ? count_below(keys, count, samples[all_sampled * to / ranks]) : count;
    counts[to - 1] = starts[to] - starts[to - 1];
  }
  MPI_Alltoall(counts, 1, MPI_INT, their_counts, 1, MPI_INT, WORLD);
  int held = add_up(their_counts, their_starts, ranks);
  Key *runs = malloc(held * sizeof(Key));
  MPI_Alltoallv(keys, counts, starts, MPI_UINT64_T, runs, their_counts, their_starts, MPI_UINT64_T, WORLD);
  keys = merge(runs, realloc(keys, held * sizeof(Key)), their_starts, ranks);
  MPI_Allreduce(&held, &most, 1, MPI_INT, MPI_MAX, WORLD);
  double elapsed = MPI_Wtime() - began;
  MPI_Allreduce(MPI_IN_PLACE, &elapsed, 1, MPI_DOUBLE, MPI_MAX, WORLD);

  for (long at = 1; at < held; at++)
    if (keys[at - 1] > keys[at]) MPI_Abort(WORLD, 1);
  if (rank == 0) printf("in %.2fms the fullest rank holds %d\n", elapsed * 1e3, most);
  return MPI_Finalize();
}
