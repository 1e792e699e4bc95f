/* What the MPI test programs share. Each prints "ok" from rank 0, or aborts. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define CHECK(condition)                                                        \
    do {                                                                        \
        if (!(condition)) {                                                     \
            fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition); \
            MPI_Abort(WORLD, 3);                                                \
        }                                                                       \
    } while (0)

static int rank, ranks;

static inline void start(int thread_level) {
    int provided;
    MPI_Init_thread(NULL, NULL, thread_level, &provided);
    CHECK(provided >= thread_level);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
}

static inline int finish(void) {
    MPI_Barrier(WORLD);
    if (rank == 0) puts("ok");
    return MPI_Finalize();
}

static inline void fill(int *values, int count, int seed) {
    for (int i = 0; i < count; i++) values[i] = (int)(i * 2654435761u) ^ seed;
}

static inline int filled(const int *values, int count, int seed) {
    for (int i = 0; i < count; i++)
        if (values[i] != ((int)(i * 2654435761u) ^ seed)) return 0;
    return 1;
}

static inline int count_of(const MPI_Status *status, MPI_Datatype type) {
    int count;
    MPI_Get_count(status, type, &count);
    return count;
}

static inline void all_talk_to_all(MPI_Comm comm) {
    enum { COUNT = 100000 };
    static int out[COUNT], in[COUNT];
    int me, size;
    MPI_Status status;
    MPI_Comm_rank(comm, &me);
    MPI_Comm_size(comm, &size);
    fill(out, COUNT, me);
    for (int step = 0; step < size; step++) {
        MPI_Sendrecv(out, COUNT, MPI_INT, (me + step) % size, step, in, COUNT, MPI_INT, MPI_ANY_SOURCE, step, comm, &status);
        CHECK(status.MPI_SOURCE == (me + size - step) % size && filled(in, COUNT, status.MPI_SOURCE));
    }
}
