/* The twin of script.rs, for a C MPI. */
#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

typedef uint64_t u64;
#define U64 MPI_UINT64_T
enum { SLOTS = 4, LONGEST = 20000, MOST_RANKS = 64 };
enum { SPLIT, DUPLICATE, SHIFT, TAGS, BROADCAST, GATHER, SCATTER, ALL_GATHER, ALL_TO_ALL, GATHER_UNEVEN,
       SCATTER_UNEVEN, ALL_GATHER_UNEVEN, ALL_TO_ALL_UNEVEN, REDUCE, ALL_REDUCE, SCAN, EXCLUSIVE_SCAN,
       REDUCE_SCATTER, MAX_WITH_LOCATION, ACTIONS };

static u64 mine[LONGEST * MOST_RANKS], got[LONGEST * MOST_RANKS];
static MPI_Comm slots[SLOTS];
static MPI_Op composition;

static u64 draw(u64 key, u64 what) {
  u64 x = (key ^ key >> 31) * 0xbf58476d1ce4e5b9 + (what + 1) * 0x9e3779b97f4a7c15;
  x = (x ^ x >> 29) * 0x94d049bb133111eb;
  return x ^ x >> 32;
}

static void compose(void *left, void *right, int *len, MPI_Datatype *type) {
  (void)type;
  for (int at = 0; at < *len; at++) {
    u64 a = ((u64 *)left)[at], b = ((u64 *)right)[at];
    uint32_t factor = b >> 32 | 1;
    ((u64 *)right)[at] = (u64)((uint32_t)(a >> 32 | 1) * factor) << 32 | (uint32_t)(a * factor + b);
  }
}

static int offsets(const int *counts, int *starts, int size) {
  int total = 0;
  for (int rank = 0; rank < size; total += counts[rank++]) starts[rank] = total;
  return total;
}

/* Returns how many numbers it has left in `got`. */
static int act(u64 key, MPI_Comm comm) {
  int rank, size, sent[MOST_RANKS], received[MOST_RANKS], column[MOST_RANKS], from[MOST_RANKS], to[MOST_RANKS];
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &size);
  int limits[] = {1, 2, 40, 40, 1500, LONGEST}, len = draw(key, 2) % limits[draw(key, 3) % 6];
  int root = draw(key, 4) % size, action = draw(key, 0) % ACTIONS, count = 0;
  int next = (rank + root) % size, previous = (rank + size - root) % size;
  MPI_Op operators[] = {MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX, MPI_BXOR, composition, composition, composition};
  MPI_Op op = operators[draw(key, 5) % 8];
  for (int other = 0; other < size; other++) {
    sent[other] = len * (draw(key, 1000 + rank * size + other) % 3) / 2;
    received[other] = len * (draw(key, 1000 + other * size + rank) % 3) / 2;
    column[other] = len * (draw(key, 1000 + other * size) % 3) / 2;
  }
  u64 own = draw(key, 100 + rank);
  for (int at = 0; at < len * size + 3; at++) mine[at] = draw(own, at) >> 1;
  MPI_Status status;

  switch (action) {
  case SPLIT:
  case DUPLICATE: {
    MPI_Comm made;
    if (action == DUPLICATE) MPI_Comm_dup(comm, &made);
    else MPI_Comm_split(comm, own % 7 ? (int)(own % 2) : MPI_UNDEFINED, (int)(own / 7 % 3) - 1, &made);
    MPI_Comm *slot = &slots[1 + draw(key, 6) % (SLOTS - 1)];
    if (*slot != MPI_COMM_NULL) MPI_Comm_free(slot);
    *slot = made;
    if (made == MPI_COMM_NULL) return 0;
    MPI_Allgather(&own, 1, U64, got, 1, U64, made);
    MPI_Comm_size(made, &count);
    return count;
  }
  case SHIFT:
    MPI_Sendrecv(mine, sent[next], U64, next, 0, got, len, U64, previous, 0, comm, &status);
    MPI_Get_count(&status, U64, &count);
    return count;
  case TAGS: {
    MPI_Request sends[3];
    for (int at = 0; at < 3; at++) MPI_Isend(mine + at, 1, U64, next, (own >> at & 1) + at / 2 * 2, comm, sends + at);
    for (int at = 0; at < 3; at++) {
      int tag = at ? MPI_ANY_TAG : (int)(draw(key, 100 + previous) >> 2 & 1) + 2;
      MPI_Recv(got + 2 * at, 1, U64, previous, tag, comm, &status);
      got[2 * at + 1] = status.MPI_TAG;
    }
    for (int at = 0; at < 3; at++) MPI_Wait(sends + at, &status);
    return 6;
  }
  case BROADCAST:
    for (int at = 0; at < len; at++) got[at] = mine[at];
    MPI_Bcast(got, len, U64, root, comm);
    return len;
  case GATHER:
    MPI_Gather(mine, len, U64, got, len, U64, root, comm);
    return rank == root ? len * size : 0;
  case SCATTER:
    MPI_Scatter(mine, len, U64, got, len, U64, root, comm);
    return len;
  case ALL_GATHER:
    MPI_Allgather(mine, len, U64, got, len, U64, comm);
    return len * size;
  case ALL_TO_ALL:
    MPI_Alltoall(mine, len, U64, got, len, U64, comm);
    return len * size;
  case GATHER_UNEVEN:
    count = offsets(column, from, size);
    MPI_Gatherv(mine, column[rank], U64, got, column, from, U64, root, comm);
    return rank == root ? count : 0;
  case SCATTER_UNEVEN:
    offsets(column, to, size);
    MPI_Scatterv(mine, column, to, U64, got, column[rank], U64, root, comm);
    return column[rank];
  case ALL_GATHER_UNEVEN:
    count = offsets(column, from, size);
    MPI_Allgatherv(mine, column[rank], U64, got, column, from, U64, comm);
    return count;
  case ALL_TO_ALL_UNEVEN:
    offsets(sent, to, size);
    count = offsets(received, from, size);
    MPI_Alltoallv(mine, sent, to, U64, got, received, from, U64, comm);
    return count;
  case REDUCE:
    MPI_Reduce(mine, got, len, U64, op, root, comm);
    return rank == root ? len : 0;
  case ALL_REDUCE:
    MPI_Allreduce(mine, got, len, U64, op, comm);
    return len;
  case SCAN:
    MPI_Scan(mine, got, len, U64, op, comm);
    return len;
  case EXCLUSIVE_SCAN:
    MPI_Exscan(mine, got, len, U64, op, comm);
    return rank ? len : 0;
  case REDUCE_SCATTER:
    MPI_Reduce_scatter(mine, got, column, U64, op, comm);
    return column[rank];
  default: {
    static int pairs[LONGEST][2];
    for (int at = 0; at < len; at++) pairs[at][0] = mine[at] % 4, pairs[at][1] = rank;
    MPI_Allreduce(MPI_IN_PLACE, pairs, len, MPI_2INT, MPI_MAXLOC, comm);
    for (int at = 0; at < len; at++) got[at] = pairs[at][0] * size + pairs[at][1];
    return len;
  }
  }
}

int main(int argc, char **argv) {
  int rank, size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (argc < 3 || size > MOST_RANKS) MPI_Abort(MPI_COMM_WORLD, 2);
  MPI_Op_create(compose, 0, &composition);
  int steps = atoi(argv[1]);
  u64 *digests = calloc(steps, sizeof(u64)), *all = calloc(steps * size, sizeof(u64));
  for (char **seed = argv + 2; *seed; seed++) {
    slots[0] = MPI_COMM_WORLD;
    for (int slot = 1; slot < SLOTS; slot++) MPI_Comm_dup(MPI_COMM_WORLD, &slots[slot]);
    for (int step = 0; step < steps; step++) {
      u64 key = draw(atoi(*seed), step);
      int action = draw(key, 0) % ACTIONS, slot = draw(key, 1) % SLOTS;
      if (action <= DUPLICATE && slot == 1) slot = 0;
      int count = 0;
      if (slots[slot] != MPI_COMM_NULL) count = act(key, slots[slot]);
      else if (action <= DUPLICATE) {
        MPI_Comm *made = &slots[1 + draw(key, 6) % (SLOTS - 1)];
        if (*made != MPI_COMM_NULL) MPI_Comm_free(made);
      }
      digests[step] = count;
      for (int at = 0; at < count; at++) digests[step] = draw(digests[step], got[at]);
    }
    MPI_Gather(digests, steps, U64, all, steps, U64, 0, MPI_COMM_WORLD);
    for (int step = 0; step < steps && rank == 0; step++) {
      printf("seed %s step %d action %d:", *seed, step, (int)(draw(draw(atoi(*seed), step), 0) % ACTIONS));
      for (int other = 0; other < size; other++) printf(" %" PRIu64, all[other * steps + step]);
      printf("\n");
    }
  }
  return MPI_Finalize();
}
