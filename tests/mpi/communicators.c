/* Intercommunicators, and as many communicators as the match bits allow. For four ranks. */
#include "check.h"

enum { MANY = 65000 };

static void intercommunicator(void) {
    MPI_Comm half, inter, merged;
    MPI_Status status;
    int local, value, sum;
    MPI_Comm_split(WORLD, rank % 2, -rank, &half);
    MPI_Comm_rank(half, &local);
    MPI_Intercomm_create(half, 0, WORLD, 3 - rank % 2, 0, &inter);
    MPI_Sendrecv(&rank, 1, MPI_INT, 1 - local, 4, &value, 1, MPI_INT, MPI_ANY_SOURCE, 4, inter, &status);
    CHECK(status.MPI_SOURCE == 1 - local && value == 3 - rank);
    MPI_Intercomm_merge(inter, rank % 2, &merged);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, merged);
    CHECK(sum == 6);
    MPI_Comm_free(&merged);
    MPI_Comm_free(&inter);
    MPI_Comm_free(&half);
}

static void many_never_cross_match(void) {
    static MPI_Comm comms[MANY];
    static MPI_Request receives[MANY];
    static int values[MANY];
    for (int i = 0; i < MANY; i++) {
        MPI_Comm_dup(WORLD, &comms[i]);
        MPI_Irecv(&values[i], 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comms[i], &receives[i]);
    }
    for (int i = MANY; i--;) MPI_Send(&i, 1, MPI_INT, (rank + 1) % ranks, 0, comms[i]);
    MPI_Waitall(MANY, receives, MPI_STATUSES_IGNORE);
    for (int i = 0; i < MANY; i++) {
        CHECK(values[i] == i);
        MPI_Comm_free(&comms[i]);
    }
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    intercommunicator();
    many_never_cross_match();
    return finish();
}
