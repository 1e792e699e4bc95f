/* Times two ranks at every scale of message, one way and both ways at once, and checks the data.
 * Prints "WAYS BYTES NANOSECONDS DISTANCE". The last is a cache line's time between their cores. */
#include <stdatomic.h>

#include "check.h"

static const double BATCH_SECONDS = 0.004;
static unsigned char *out, *in;
static atomic_long *flag;

static double distance(void) {
    enum { TRIPS = 300 };
    static long turn;
    MPI_Barrier(WORLD);
    double start = MPI_Wtime();
    for (long end = turn + 2 * TRIPS; turn < end; turn += 2) {
        while (atomic_load_explicit(flag, memory_order_acquire) != turn + rank) {}
        atomic_store_explicit(flag, turn + rank + 1, memory_order_release);
    }
    return (MPI_Wtime() - start) / (2 * TRIPS) * 1e9;
}

/* The sender writes and the receiver reads every cache line, as programs do. */
static void transfer(long bytes, int sends, int receives, unsigned char stamp) {
    unsigned char *const from = out, *const to = in, wrong = 0;
    for (long at = 0; sends && at < bytes; at += 64) from[at] = stamp;
    if (!receives) MPI_Send(from, bytes, MPI_BYTE, !rank, 0, WORLD);
    else if (!sends) MPI_Recv(to, bytes, MPI_BYTE, !rank, 0, WORLD, MPI_STATUS_IGNORE);
    else MPI_Sendrecv(from, bytes, MPI_BYTE, !rank, 0, to, bytes, MPI_BYTE, !rank, 0, WORLD, MPI_STATUS_IGNORE);
    for (long at = 0; receives && at < bytes; at += 64) wrong |= to[at] ^ stamp;
    CHECK(!wrong);
}

static void measure(long bytes, int ways) {
    double took = 0, before = 0;
    long count = 1;
    while (took < BATCH_SECONDS) {
        count *= 2;
        before = distance();
        double start = MPI_Wtime();
        for (long i = 0; i < count; i++) transfer(bytes, ways == 2 || i % 2 == rank, ways == 2 || i % 2 != rank, i);
        took = MPI_Wtime() - start;
        MPI_Bcast(&took, 1, MPI_DOUBLE, 0, WORLD);
    }
    double after = distance();
    /* A batch during which the cores moved belongs to neither distance. */
    if (rank == 0 && before < 2 * after && after < 2 * before)
        printf("%d %ld %.1f %.0f\n", ways, bytes, took / count * 1e9, before < after ? before : after);
}

int main(int argc, char **argv) {
    MPI_Win window;
    MPI_Aint size;
    int unit;
    start(MPI_THREAD_SINGLE);
    CHECK(ranks == 2 && argc == 2);
    long most = atol(argv[1]);
    MPI_Win_allocate_shared(rank ? 0 : 4096, 1, MPI_INFO_NULL, WORLD, &flag, &window);
    MPI_Win_shared_query(window, 0, &size, &unit, &flag);
    if (rank == 0) atomic_store(flag, 0);
    CHECK((out = aligned_alloc(4096, most)) && (in = aligned_alloc(4096, most)));
    memset(out, 1, most), memset(in, 1, most);

    /* Four sizes in each octave. Protocols switch at such sizes, so the byte after each is timed too. */
    for (long bytes = 1, octave = 1; bytes <= most; bytes += (octave + 3) / 4) {
        if (bytes >= 2 * octave) octave *= 2;
        for (int ways = 1; ways <= 2; ways++) {
            measure(bytes, ways);
            if (bytes >= 8 && bytes < most) measure(bytes + 1, ways);
        }
    }
    MPI_Win_free(&window);
    return MPI_Finalize();
}
