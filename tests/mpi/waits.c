/* MPI_Wait and MPI_Waitall, on requests of every kind side by side. */
#include "check.h"

static const int PAIR[] = {5, 6};
static int other;

static void every_kind_gets_its_status(void) {
    enum { RECEIVE, NOTHING, INACTIVE, BARRIER, SEND, PERSISTENT, CANCELLED, COUNT };
    MPI_Request requests[COUNT] = {[NOTHING] = MPI_REQUEST_NULL};
    MPI_Status statuses[COUNT];
    int in[3], value, cancelled;
    MPI_Recv_init(&value, 1, MPI_INT, other, 9, WORLD, &requests[INACTIVE]);
    MPI_Recv_init(&value, 1, MPI_INT, other, 2, WORLD, &requests[PERSISTENT]);
    for (int round = 0; round < 2; round++) {
        MPI_Irecv(in, 3, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, &requests[RECEIVE]);
        MPI_Ibarrier(WORLD, &requests[BARRIER]);
        MPI_Isend(PAIR, 2, MPI_INT, other, 1, WORLD, &requests[SEND]);
        MPI_Start(&requests[PERSISTENT]);
        MPI_Irecv(NULL, 0, MPI_INT, other, 3, WORLD, &requests[CANCELLED]);
        MPI_Cancel(&requests[CANCELLED]);
        MPI_Send(&round, 1, MPI_INT, other, 2, WORLD);
        memset(statuses, 0x55, sizeof statuses);
        if (round) MPI_Waitall(COUNT, requests, statuses);
        for (int i = 0; !round && i < COUNT; i++) MPI_Wait(&requests[i], &statuses[i]);

        for (int i = 0; i < COUNT; i++) CHECK((requests[i] == MPI_REQUEST_NULL) == (i != INACTIVE && i != PERSISTENT));
        CHECK(statuses[RECEIVE].MPI_SOURCE == other && count_of(&statuses[RECEIVE], MPI_INT) == 2 && in[1] == 6);
        CHECK(statuses[RECEIVE].MPI_ERROR == (round ? MPI_SUCCESS : 0x55555555));
        CHECK(statuses[NOTHING].MPI_TAG == MPI_ANY_TAG && statuses[INACTIVE].MPI_TAG == MPI_ANY_TAG);
        CHECK(statuses[PERSISTENT].MPI_TAG == 2 && value == round);
        MPI_Test_cancelled(&statuses[CANCELLED], &cancelled);
        CHECK(cancelled);
    }
    MPI_Request_free(&requests[INACTIVE]);
    MPI_Request_free(&requests[PERSISTENT]);
}

static void a_failure_ends_the_wait_for_an_earlier_request(int fails_first) {
    MPI_Request requests[3];
    MPI_Status statuses[3];
    int in[3];
    for (int tag = 0; tag < 3; tag++) MPI_Irecv(&in[tag], 1, MPI_INT, other, tag, WORLD, &requests[tag]);
    MPI_Barrier(WORLD);
    MPI_Send(in, 0, MPI_INT, other, 0, WORLD);
    MPI_Send(PAIR, 2, MPI_INT, other, 2, WORLD);
    if (fails_first) MPI_Barrier(WORLD);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK(MPI_Waitall(3, requests, statuses) == MPI_ERR_IN_STATUS);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    CHECK(statuses[0].MPI_ERROR == MPI_SUCCESS && statuses[1].MPI_ERROR == MPI_ERR_PENDING);
    CHECK(statuses[2].MPI_ERROR == MPI_ERR_TRUNCATE);
    MPI_Barrier(WORLD);
    MPI_Send(&rank, 1, MPI_INT, other, 1, WORLD);
    MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
    CHECK(in[1] == other);
}

static void a_request_outlives_its_communicator(void) {
    MPI_Comm comm;
    MPI_Request requests[2];
    int in;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Irecv(&in, 1, MPI_INT, other, 0, comm, &requests[0]);
    MPI_Issend(&rank, 1, MPI_INT, other, 0, comm, &requests[1]);
    MPI_Comm_free(&comm);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK(in == other);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    other = rank ^ 1;
    every_kind_gets_its_status();
    a_failure_ends_the_wait_for_an_earlier_request(0);
    a_failure_ends_the_wait_for_an_earlier_request(1);
    a_request_outlives_its_communicator();
    return finish();
}
