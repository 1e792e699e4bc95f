/* Threads that wait, probe, restart and free requests while others complete them. */
#include <pthread.h>

#include "check.h"

enum { THREADS = 4, ROUNDS = 1000, MOST = 50000 };

static MPI_Comm comms[THREADS];

static int count_in(int round) { return round % 100 ? round % 40 : MOST; }

static void *sender(void *tag_as_pointer) {
    int tag = (long)tag_as_pointer, other = rank ^ 1, *out = malloc(MOST * sizeof *out), stamp = 0;
    MPI_Request request, persistent;
    MPI_Ssend_init(&stamp, 1, MPI_INT, other, THREADS + tag, WORLD, &persistent);
    for (int round = 0; round < ROUNDS; round++) {
        fill(out, count_in(round), round + tag);
        if (round % 3 == 0) {
            MPI_Ssend(out, count_in(round), MPI_INT, other, tag, WORLD);
        } else {
            (round % 3 == 1 ? MPI_Issend : MPI_Isend)(out, count_in(round), MPI_INT, other, tag, WORLD, &request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        stamp = round;
        MPI_Start(&persistent);
        MPI_Wait(&persistent, MPI_STATUS_IGNORE);
    }
    MPI_Request_free(&persistent);
    MPI_Issend(NULL, 0, MPI_INT, other, tag, WORLD, &request);
    MPI_Request_free(&request);
    return free(out), NULL;
}

static void *receiver(void *tag_as_pointer) {
    int tag = (long)tag_as_pointer, other = rank ^ 1, *in = malloc(MOST * sizeof *in);
    MPI_Status status;
    MPI_Message message;
    for (int round = 0; round < ROUNDS; round++) {
        if (round % 2) {
            MPI_Recv(in, MOST, MPI_INT, MPI_ANY_SOURCE, tag, WORLD, &status);
        } else {
            MPI_Mprobe(other, tag, WORLD, &message, &status);
            MPI_Mrecv(in, MOST, MPI_INT, &message, &status);
        }
        CHECK(count_of(&status, MPI_INT) == count_in(round) && filled(in, count_in(round), round + tag));
        MPI_Recv(in, MOST, MPI_INT, other, THREADS + tag, WORLD, &status);
        CHECK(count_of(&status, MPI_INT) == 1 && in[0] == round);
        MPI_Allreduce(&(int){round + tag + rank}, in, 1, MPI_INT, MPI_SUM, comms[tag]);
        CHECK(in[0] == 2 * (round + tag) + 1);
    }
    MPI_Recv(NULL, 0, MPI_INT, other, tag, WORLD, &status);
    return free(in), NULL;
}

int main(void) {
    pthread_t threads[2 * THREADS];
#if OMPI_MAJOR_VERSION >= 5
    /* This starts the components before the thread level is known. */
    MPI_Session session;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
#endif
    start(MPI_THREAD_MULTIPLE);
    for (int i = 0; i < THREADS; i++) MPI_Comm_dup(WORLD, &comms[i]);
    for (long i = 0; i < 2 * THREADS; i++) CHECK(!pthread_create(&threads[i], NULL, i % 2 ? sender : receiver, (void *)(i / 2)));
    for (int i = 0; i < 2 * THREADS; i++) pthread_join(threads[i], NULL);
#if OMPI_MAJOR_VERSION >= 5
    MPI_Session_finalize(&session);
#endif
    return finish();
}
