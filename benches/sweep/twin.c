/* The yardstick's cases in C, for the sweep: twin CASE:SIZE...
 * It times them as `yardstick --quick` does, and prints the same lines. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define CASE(name) static void name(long round)
#define EACH_RANK(r) for (int r = 0; r < ranks; r++)
enum { WINDOW = 64, BATCHES = 5, LANES = 4, LANE_TRIPS = 2000 };
static const double BATCH_SECONDS = 4e-3;

typedef unsigned char byte;
static int rank, ranks, next, previous, *counts, *offsets, *more_counts, *more_offsets;
static long size;
static byte *outgoing, *incoming;

static void check(int is_right) {
  if (!is_right) fputs("a wrong result\n", stderr), MPI_Abort(WORLD, 1);
}

static byte *stamp(byte *bytes, long mark) {
  for (long at = 0, end = size; at < end; at += 64) bytes[at] = mark;
  return bytes;
}

static void verify(const byte *bytes, long mark) {
  byte wrong = 0;
  for (long at = 0, end = size; at < end; at += 64) wrong |= bytes[at] ^ (byte)mark;
  check(!wrong);
}

static double *terms(long count, long round) {
  double *terms = (double *)outgoing, term = round + rank;
  for (long at = 0; at < count; at += 8) terms[at] = term;
  return terms;
}

/* Of the terms of the first `first` ranks. */
static void verify_sums(long round, long first) {
  double *sums = (double *)incoming, sum = round * first + first * (first - 1) / 2;
  int wrong = 0;
  for (long at = 0, end = size / 8; at < end; at += 8) wrong |= sums[at] != sum;
  check(!wrong);
}

typedef int Send(const void *, int, MPI_Datatype, int, int, MPI_Comm);

static void trip(Send *send, int lane, long round) {
  byte *out = outgoing + lane * size, *in = incoming + lane * size;
  if (rank == 0) send(stamp(out, round), size, MPI_BYTE, 1, lane, WORLD);
  if (rank > 1) return;
  MPI_Recv(in, size, MPI_BYTE, !rank, lane, WORLD, MPI_STATUS_IGNORE);
  verify(in, round);
  if (rank == 1) send(stamp(out, round), size, MPI_BYTE, 0, lane, WORLD);
}

CASE(pingpong) { trip(MPI_Send, 0, round); }
CASE(ssend) { trip(MPI_Ssend, 0, round); }

CASE(probe) {
  if (rank == 0) MPI_Send(stamp(outgoing, round), size, MPI_BYTE, 1, 0, WORLD);
  if (rank > 1) return;
  MPI_Status status;
  int count;
  MPI_Probe(!rank, 0, WORLD, &status);
  MPI_Get_count(&status, MPI_BYTE, &count);
  byte *room = malloc(count);
  MPI_Recv(room, count, MPI_BYTE, !rank, 0, WORLD, MPI_STATUS_IGNORE);
  verify(room, round);
  free(room);
  if (rank == 1) MPI_Send(stamp(outgoing, round), size, MPI_BYTE, 0, 0, WORLD);
}

static void *lane_trips(void *lane) {
  for (long round = 0; round < LANE_TRIPS; round++) trip(MPI_Send, (long)lane, round);
  return NULL;
}

CASE(threads) {
  (void)round;
  pthread_t lanes[LANES];
  for (long lane = 0; lane < LANES; lane++) pthread_create(&lanes[lane], NULL, lane_trips, (void *)lane);
  for (long lane = 0; lane < LANES; lane++) pthread_join(lanes[lane], NULL);
}

CASE(stream) {
  MPI_Request window[WINDOW];
  if (rank > 1) return;
  for (long at = 0; at < WINDOW; at++)
    rank ? MPI_Irecv(incoming + at * size, size, MPI_BYTE, 0, 1, WORLD, window + at)
         : MPI_Isend(stamp(outgoing + at * size, round + at), size, MPI_BYTE, 1, 1, WORLD, window + at);
  MPI_Waitall(WINDOW, window, MPI_STATUSES_IGNORE);
  for (long at = 0; rank && at < WINDOW; at++) verify(incoming + at * size, round + at);
  rank ? MPI_Send("", 0, MPI_BYTE, 0, 3, WORLD) : MPI_Recv(incoming, 0, MPI_BYTE, 1, 3, WORLD, MPI_STATUS_IGNORE);
}

CASE(shift) {
  MPI_Sendrecv(stamp(outgoing, round + rank), size, MPI_BYTE, next, 4, incoming, size, MPI_BYTE, previous, 4,
               WORLD, MPI_STATUS_IGNORE);
  verify(incoming, round + previous);
}

CASE(ring) {
  if (rank == 0) MPI_Send(stamp(incoming, round), size, MPI_BYTE, next, 5, WORLD);
  MPI_Recv(incoming, size, MPI_BYTE, previous, 5, WORLD, MPI_STATUS_IGNORE);
  verify(incoming, round);
  if (rank > 0) MPI_Send(incoming, size, MPI_BYTE, next, 5, WORLD);
}

CASE(farm) {
  if (rank > 0) {
    MPI_Send(stamp(outgoing, rank), size, MPI_BYTE, 0, 6, WORLD);
    MPI_Recv(incoming, 0, MPI_BYTE, 0, 7, WORLD, MPI_STATUS_IGNORE);
  }
  for (int heard = 1; rank == 0 && heard < ranks; heard++) {
    MPI_Status status;
    MPI_Recv(incoming, size, MPI_BYTE, MPI_ANY_SOURCE, 6, WORLD, &status);
    verify(incoming, status.MPI_SOURCE);
    MPI_Send(&round, 0, MPI_BYTE, status.MPI_SOURCE, 7, WORLD);
  }
}

CASE(barrier) { (void)round, MPI_Barrier(WORLD); }

CASE(broadcast) {
  if (rank == round % ranks) stamp(incoming, round);
  MPI_Bcast(incoming, size, MPI_BYTE, round % ranks, WORLD);
  verify(incoming, round);
}

CASE(gather) {
  MPI_Gather(stamp(outgoing, round + rank), size, MPI_BYTE, incoming, size, MPI_BYTE, round % ranks, WORLD);
  if (rank == round % ranks) EACH_RANK(from) verify(incoming + from * size, round + from);
}

CASE(scatter) {
  if (rank == round % ranks) EACH_RANK(to) stamp(outgoing + to * size, round + to);
  MPI_Scatter(outgoing, size, MPI_BYTE, incoming, size, MPI_BYTE, round % ranks, WORLD);
  verify(incoming, round + rank);
}

CASE(allgather) {
  MPI_Allgather(stamp(outgoing, round + rank), size, MPI_BYTE, incoming, size, MPI_BYTE, WORLD);
  EACH_RANK(from) verify(incoming + from * size, round + from);
}

CASE(alltoall) {
  EACH_RANK(to) stamp(outgoing + to * size, round + rank + 3 * to);
  MPI_Alltoall(outgoing, size, MPI_BYTE, incoming, size, MPI_BYTE, WORLD);
  EACH_RANK(from) verify(incoming + from * size, round + from + 3 * rank);
}

/* Memory for the pieces that `more_counts` announces. */
static byte *make_room(void) {
  long total = 0;
  EACH_RANK(from) more_offsets[from] = total, total += more_counts[from];
  return malloc(total);
}

CASE(allgathervec) {
  MPI_Allgather(counts, 1, MPI_INT, more_counts, 1, MPI_INT, WORLD);
  byte *room = make_room();
  MPI_Allgatherv(stamp(outgoing, round + rank), size, MPI_BYTE, room, more_counts, more_offsets, MPI_BYTE, WORLD);
  EACH_RANK(from) verify(room + from * size, round + from);
  free(room);
}

CASE(alltoallvec) {
  EACH_RANK(to) stamp(outgoing + to * size, round + rank + 3 * to);
  MPI_Alltoall(counts, 1, MPI_INT, more_counts, 1, MPI_INT, WORLD);
  byte *room = make_room();
  MPI_Alltoallv(outgoing, counts, offsets, MPI_BYTE, room, more_counts, more_offsets, MPI_BYTE, WORLD);
  EACH_RANK(from) verify(room + from * size, round + from + 3 * rank);
  free(room);
}

#define SUM(count) terms(count, round), incoming, size / 8, MPI_DOUBLE, MPI_SUM

CASE(allreduce) { MPI_Allreduce(SUM(size / 8), WORLD), verify_sums(round, ranks); }
CASE(scan) { MPI_Scan(SUM(size / 8), WORLD), verify_sums(round, rank + 1); }

CASE(exclusivescan) {
  MPI_Exscan(SUM(size / 8), WORLD);
  if (rank > 0) verify_sums(round, rank);
}

CASE(reduce) {
  MPI_Reduce(SUM(size / 8), round % ranks, WORLD);
  if (rank == round % ranks) verify_sums(round, ranks);
}

CASE(reducescatter) {
  double *all = (double *)outgoing, term = round + rank;
  EACH_RANK(to) for (long count = size / 8, at = 0; at < count; at += 8) all[to * count + at] = term;
  MPI_Reduce_scatter_block(all, incoming, size / 8, MPI_DOUBLE, MPI_SUM, WORLD);
  verify_sums(round, ranks);
}

CASE(split) {
  MPI_Comm made;
  (void)round, MPI_Comm_split(WORLD, 0, -rank, &made), MPI_Comm_free(&made);
}

CASE(duplicate) {
  MPI_Comm made;
  (void)round, MPI_Comm_dup(WORLD, &made), MPI_Comm_free(&made);
}

static const struct Case {
  const char *name;
  void (*play)(long round);
  int operations;
} CASES[] = {
#define OF(name, operations) {#name, name, operations}
    OF(pingpong, 2),     OF(ssend, 2),       OF(probe, 2),     OF(threads, 2 * LANES * LANE_TRIPS),
    OF(stream, WINDOW),  OF(shift, 1),       OF(ring, 1),      OF(farm, 1),
    OF(barrier, 1),      OF(broadcast, 1),   OF(gather, 1),    OF(scatter, 1),
    OF(allgather, 1),    OF(alltoall, 1),    OF(allreduce, 1), OF(reduce, 1),
    OF(allgathervec, 1), OF(alltoallvec, 1), OF(scan, 1),      OF(exclusivescan, 1),
    OF(reducescatter, 1), OF(split, 1),      OF(duplicate, 1), {NULL, NULL, 0}};

static double slowest_seconds(const struct Case *of, long rounds) {
  MPI_Barrier(WORLD);
  double began = MPI_Wtime(), slowest;
  for (long round = 0; round < rounds; round++) of->play(round);
  double mine = MPI_Wtime() - began;
  MPI_Allreduce(&mine, &slowest, 1, MPI_DOUBLE, MPI_MAX, WORLD);
  return slowest;
}

static double median_nanoseconds(const struct Case *of) {
  long rounds = 1;
  slowest_seconds(of, rounds);
  while (slowest_seconds(of, rounds) < BATCH_SECONDS) rounds *= 2;
  double sorted[BATCHES];
  for (int done = 0; done < BATCHES; done++) {
    double seconds = slowest_seconds(of, rounds);
    int at = done;
    for (; at > 0 && sorted[at - 1] > seconds; at--) sorted[at] = sorted[at - 1];
    sorted[at] = seconds;
  }
  return sorted[BATCHES / 2] * 1e9 / rounds / of->operations;
}

int main(int count, char **words) {
  /* Locks slow the peers down, so only a run that starts with `threads` has them. */
  int granted, has_threads = count > 1 && !strncmp(words[1], "threads:", 8);
  MPI_Init_thread(NULL, NULL, has_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &granted);
  MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &ranks);
  next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
  counts = calloc(4 * ranks, sizeof(int)), offsets = counts + ranks;
  more_counts = offsets + ranks, more_offsets = more_counts + ranks;
  for (char **word = words + 1; *word; word++) {
    const struct Case *of = CASES;
    const char *name = strtok(*word, ":");
    while (of->name && strcmp(of->name, name)) of++;
    check(of->name != NULL);
    size = atol(strtok(NULL, ""));
    EACH_RANK(r) counts[r] = size, offsets[r] = r * size;
    long pieces = of->play == stream ? WINDOW : of->play == threads ? LANES : ranks;
    outgoing = calloc(pieces * size + 64, 1), incoming = calloc(pieces * size + 64, 1);
    double nanoseconds = median_nanoseconds(of);
    if (rank == 0) printf("%s\t%ld\t%.1f\n", name, size, nanoseconds), fflush(stdout);
    free(outgoing), free(incoming);
  }
  return MPI_Finalize();
}
