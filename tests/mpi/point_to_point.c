/* Send modes, probes, cancels, truncation and persistent requests, between two ranks. */
#include "check.h"

enum { MOST = 1 << 20 };
static const int COUNTS[] = {0, 1, 12, 13, 2048, 2049, 32768, 32769, MOST};
static int out[MOST], in[MOST + 1], other;

typedef int Send(const void *, int, MPI_Datatype, int, int, MPI_Comm);
typedef int StartSend(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

/* The receive is posted first, as ready sends need. */
static MPI_Request expect(int count, int seed) {
    MPI_Request receive;
    MPI_Irecv(in, MOST, MPI_INT, seed % 2 ? other : MPI_ANY_SOURCE, seed % 3 ? count : MPI_ANY_TAG, WORLD, &receive);
    fill(out, count, seed);
    MPI_Barrier(WORLD);
    return receive;
}

static void arrived(MPI_Request receive, int count, int seed) {
    MPI_Status status;
    MPI_Wait(&receive, &status);
    CHECK(status.MPI_SOURCE == other && status.MPI_TAG == count && count_of(&status, MPI_INT) == count);
    CHECK(filled(in, count, seed));
    MPI_Barrier(WORLD);
}

static void modes(int count) {
    Send *blocking[] = {MPI_Send, MPI_Ssend, MPI_Rsend, MPI_Bsend};
    StartSend *nonblocking[] = {MPI_Isend, MPI_Issend, MPI_Irsend, MPI_Ibsend};
    StartSend *persistent[] = {MPI_Send_init, MPI_Ssend_init, MPI_Rsend_init, MPI_Bsend_init};
    for (int mode = 0, seed = 0; mode < 4; mode++) {
        MPI_Request send, receive = expect(count, ++seed);
        blocking[mode](out, count, MPI_INT, other, count, WORLD);
        arrived(receive, count, seed);

        receive = expect(count, ++seed);
        nonblocking[mode](out, count, MPI_INT, other, count, WORLD, &send);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        arrived(receive, count, seed);

        persistent[mode](out, count, MPI_INT, other, count, WORLD, &send);
        for (int round = 0; round < 3; round++) {
            receive = expect(count, ++seed);
            MPI_Start(&send);
            MPI_Wait(&send, MPI_STATUS_IGNORE);
            arrived(receive, count, seed);
        }
        MPI_Request_free(&send);
    }
}

static void buffered_send_restarts_before_it_is_received(int count) {
    MPI_Request send, receive;
    MPI_Status status;
    MPI_Bsend_init(out, count, MPI_INT, other, 0, WORLD, &send);
    for (int round = 0; round < 3; round++) {
        fill(out, count, round);
        MPI_Start(&send);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
    }
    MPI_Recv_init(in, MOST, MPI_INT, other, 0, WORLD, &receive);
    for (int round = 0; round < 3; round++) {
        MPI_Start(&receive);
        MPI_Wait(&receive, &status);
        CHECK(count_of(&status, MPI_INT) == count && filled(in, count, round));
    }
    MPI_Request_free(&send);
    MPI_Request_free(&receive);
}

static void probes(int count) {
    MPI_Request send;
    MPI_Status status;
    MPI_Message message;
    MPI_Comm comm;
    int flag;
    MPI_Comm_dup(WORLD, &comm);
    fill(out, count, 5);
    MPI_Issend(out, count, MPI_INT, other, 0x7fffffff, comm, &send);
    do MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &flag, &status);
    while (!flag);
    CHECK(status.MPI_SOURCE == other && status.MPI_TAG == 0x7fffffff && count_of(&status, MPI_INT) == count);
    MPI_Barrier(WORLD);
    MPI_Test(&send, &flag, MPI_STATUS_IGNORE);
    CHECK(!flag);
    MPI_Barrier(WORLD);

    MPI_Mprobe(other, MPI_ANY_TAG, comm, &message, MPI_STATUS_IGNORE);
    MPI_Iprobe(other, MPI_ANY_TAG, comm, &flag, MPI_STATUS_IGNORE);
    CHECK(!flag);
    MPI_Comm_free(&comm);
    message = MPI_Message_f2c(MPI_Message_c2f(message));
    MPI_Mrecv(in, MOST, MPI_INT, &message, &status);
    CHECK(message == MPI_MESSAGE_NULL && status.MPI_SOURCE == other && count_of(&status, MPI_INT) == count);
    CHECK(filled(in, count, 5));
    MPI_Wait(&send, MPI_STATUS_IGNORE);
}

static void cancels(int count) {
    MPI_Request send, receive;
    MPI_Status status;
    int cancelled;
    MPI_Recv_init(in, MOST, MPI_INT, other, 1, WORLD, &receive);
    MPI_Start(&receive);
    MPI_Cancel(&receive);
    MPI_Wait(&receive, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled);
    MPI_Barrier(WORLD);

    fill(out, count, 6);
    MPI_Isend(out, count, MPI_INT, other, 1, WORLD, &send);
    MPI_Cancel(&send);
    do {
        MPI_Start(&receive);
        MPI_Cancel(&receive);
        MPI_Wait(&receive, &status);
        MPI_Test_cancelled(&status, &cancelled);
    } while (cancelled);
    CHECK(count_of(&status, MPI_INT) == count && filled(in, count, 6));
    MPI_Wait(&send, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(!cancelled);
    MPI_Request_free(&receive);
    MPI_Barrier(WORLD);
}

static void truncation(int count) {
    MPI_Request send;
    MPI_Status status;
    int class;
    fill(out, count, 7);
    in[count / 2] = -1;
    MPI_Isend(out, count, MPI_INT, other, 2, WORLD, &send);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Error_class(MPI_Recv(in, count / 2, MPI_INT, other, 2, WORLD, &status), &class);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    CHECK(class == (count ? MPI_ERR_TRUNCATE : MPI_SUCCESS) && filled(in, count / 2, 7) && in[count / 2] == -1);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
}

/* Not allowed to block, in programs written for a transport that buffers every small message. */
static void both_send_before_either_receives(void) {
    for (int i = 0; i < 100000; i++) MPI_Send(&i, 1, MPI_INT, other, 3, WORLD);
    for (int i = 0; i < 100000; i++) {
        MPI_Recv(in, 1, MPI_INT, other, 3, WORLD, MPI_STATUS_IGNORE);
        CHECK(in[0] == i);
    }
}

int main(void) {
    int *tag_bound, flag, room = 4 * (sizeof out + MPI_BSEND_OVERHEAD);
    start(MPI_THREAD_SINGLE);
    other = rank ^ 1;
    MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &tag_bound, &flag);
    CHECK(flag && *tag_bound == 0x7fffffff);
    MPI_Buffer_attach(malloc(room), room);
    for (size_t i = 0; i < sizeof COUNTS / sizeof *COUNTS; i++) {
        modes(COUNTS[i]);
        buffered_send_restarts_before_it_is_received(COUNTS[i]);
        probes(COUNTS[i]);
        cancels(COUNTS[i]);
        truncation(COUNTS[i]);
    }
    both_send_before_either_receives();
    return finish();
}
