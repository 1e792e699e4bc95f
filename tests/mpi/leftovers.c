/* One request or communicator must not affect the next, and programs that never wait must still move data. */
#include <fcntl.h>
#include <unistd.h>

#include "check.h"

enum { LONG = 1 << 18, MANY = 20000 };
static int out[LONG], in[LONG], other;

static void an_old_error_does_not_free_a_pending_receive(void) {
    MPI_Request requests[2];
    MPI_Status statuses[2];
    int value = 0;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int round = 0; round < 2; round++) {
        MPI_Send(out, 2, MPI_INT, other, 0, WORLD);
        if (round == 1) MPI_Irecv(&value, 1, MPI_INT, other, 1, WORLD, &requests[1]);
        MPI_Irecv(in, 1, MPI_INT, other, 0, WORLD, &requests[0]);
        CHECK(MPI_Waitall(1 + round, requests, statuses) == MPI_ERR_IN_STATUS);
    }
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Barrier(WORLD);
    MPI_Send(&(int){42}, 1, MPI_INT, other, 1, WORLD);
    CHECK(requests[1] != MPI_REQUEST_NULL);
    MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
    CHECK(value == 42);
}

static void an_old_cancel_does_not_mark_a_send(void) {
    MPI_Request request;
    MPI_Status status;
    int cancelled;
    MPI_Irecv(in, 1, MPI_INT, other, 2, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Bsend_init(out, 1, MPI_INT, other, 3, WORLD, &request);
    MPI_Start(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(!cancelled);
    MPI_Request_free(&request);
    MPI_Recv(in, 1, MPI_INT, other, 3, WORLD, &status);
}

static void a_freed_communicator_takes_its_messages_along(void) {
    MPI_Comm comm;
    for (int round = 0; round < 2; round++) {
        MPI_Comm_dup(WORLD, &comm);
        MPI_Send(&round, 1, MPI_INT, other, 0, comm);
        if (round == 1) MPI_Recv(in, 1, MPI_INT, other, 0, comm, MPI_STATUS_IGNORE);
        MPI_Barrier(WORLD);
        MPI_Comm_free(&comm);
    }
    CHECK(in[0] == 1);
}

/* Rank 1 creates the file once it has what it waits for, which rank 0 cannot learn through MPI. */
static int signalled(const char *path) { return unlink(path) == 0; }
static void signal_by(const char *path) { close(creat(path, 0600)); }

static void a_rank_that_only_sends(const char *path) {
    MPI_Request request;
    if (rank == 0) {
        while (!signalled(path)) {
            MPI_Isend(out, 1, MPI_INT, 1, 4, WORLD, &request);
            MPI_Request_free(&request);
        }
        MPI_Send(out, 0, MPI_INT, 1, 5, WORLD);
        return;
    }
    MPI_Status status = {0};
    for (int i = 0; status.MPI_TAG != 5; i++) {
        MPI_Recv(in, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD, &status);
        if (i == MANY) signal_by(path);
    }
}

static void a_rank_that_only_probes_with_success(const char *path) {
    MPI_Request request;
    int flag;
    if (rank == 0) {
        MPI_Probe(1, 6, WORLD, MPI_STATUS_IGNORE);
        MPI_Isend(out, LONG, MPI_INT, 1, 7, WORLD, &request);
        while (!signalled(path)) MPI_Iprobe(1, 6, WORLD, &flag, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Recv(in, 1, MPI_INT, 1, 6, WORLD, MPI_STATUS_IGNORE);
    } else {
        MPI_Send(out, 1, MPI_INT, 0, 6, WORLD);
        MPI_Recv(in, LONG, MPI_INT, 0, 7, WORLD, MPI_STATUS_IGNORE);
        signal_by(path);
    }
}

int main(int argc, char **argv) {
    char path[4096];
    start(MPI_THREAD_SINGLE);
    other = rank ^ 1;
    snprintf(path, sizeof path, "%s.signal", argv[argc - 1]);
    if (rank == 0) unlink(path);
    MPI_Buffer_attach(malloc(4096), 4096);
    an_old_error_does_not_free_a_pending_receive();
    an_old_cancel_does_not_mark_a_send();
    a_freed_communicator_takes_its_messages_along();
    a_rank_that_only_sends(path);
    a_rank_that_only_probes_with_success(path);
    return finish();
}
