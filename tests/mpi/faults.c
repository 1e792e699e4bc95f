/* The situations in which transports break, between two ranks. The argument picks a rarer one. */
#define _GNU_SOURCE
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

enum { LONG = 1 << 18, PAST_16_BITS = 70000 };
static int out[LONG], in[LONG], other;

static void *map(void *at, size_t len) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0);
    void *start = mmap(at, len, PROT_READ | PROT_WRITE, flags, -1, 0);
    CHECK(start != MAP_FAILED);
    return start;
}

static void swap(int *mine, int *theirs, int count, int seed) {
    fill(mine, count, seed + rank);
    MPI_Sendrecv(mine, count, MPI_INT, other, 0, theirs, count, MPI_INT, other, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(filled(theirs, count, seed + other));
}

static void nothing_and_empty_pieces(void) {
    MPI_Datatype pieces;
    MPI_Status status;
    MPI_Sendrecv(NULL, 0, MPI_INT, other, 0, NULL, 0, MPI_INT, other, 0, WORLD, &status);
    CHECK(count_of(&status, MPI_INT) == 0);
    MPI_Type_indexed(4, (int[]){0, 2, 0, 3}, (int[]){9, 0, 7, 2}, MPI_INT, &pieces);
    MPI_Type_commit(&pieces);
    fill(out, 5, 1);
    MPI_Sendrecv(out, 1, pieces, other, 0, in, LONG, MPI_INT, other, 0, WORLD, &status);
    CHECK(count_of(&status, MPI_INT) == 5 && filled(in, 5, 1));
    MPI_Type_free(&pieces);
}

static void too_long_to_count(void) {
    MPI_Datatype gibibyte, repeated;
    MPI_Type_contiguous(1 << 30, MPI_BYTE, &gibibyte);
    MPI_Type_create_hvector(1 << 30, 1, 0, gibibyte, &repeated);
    MPI_Type_commit(&repeated);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK(MPI_Send(out, 1000, repeated, other, 0, WORLD) != MPI_SUCCESS);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

/* All are in flight at once, on both sides, and then unexpected. */
static void many_keep_their_order(void) {
    static MPI_Request sends[PAST_16_BITS];
    for (int i = 0; i < PAST_16_BITS; i++) {
        out[i] = i;
        MPI_Issend(&out[i], 1, MPI_INT, other, i % 7, WORLD, &sends[i]);
    }
    MPI_Barrier(WORLD);
    for (int i = 0; i < PAST_16_BITS; i++) {
        MPI_Recv(in, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
        CHECK(in[0] == i);
    }
    MPI_Waitall(PAST_16_BITS, sends, MPI_STATUSES_IGNORE);
}

static long peak_mebibytes(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss >> 10;
}

/* Each offers the other 250 MiB, and only probes until a message from behind all that has come. */
static void floods_stay_within_the_budget(void) {
    enum { MESSAGES = 16000, COUNT = 4096 };
    static MPI_Request sends[MESSAGES + 1];
    long before = peak_mebibytes();
    int found = 0;
    fill(out, COUNT, 2);
    for (int i = 0; i <= MESSAGES; i++) MPI_Isend(out, COUNT, MPI_INT, other, i == MESSAGES, WORLD, &sends[i]);
    while (!found) MPI_Iprobe(other, 1, WORLD, &found, MPI_STATUS_IGNORE);
    CHECK(peak_mebibytes() - before < 64 + 32);
    for (int i = 0; i <= MESSAGES; i++) {
        MPI_Recv(in, COUNT, MPI_INT, other, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
        CHECK(filled(in, COUNT, 2));
    }
    MPI_Waitall(MESSAGES + 1, sends, MPI_STATUSES_IGNORE);
}

static void forks_and_new_mappings(void) {
    int *mine = map(NULL, sizeof out), *theirs = map(NULL, sizeof in);
    for (int round = 0; round < 9; round++) {
        pid_t child = round == 3 ? fork() : -1;
        if (child == 0) pause();
        if (round == 6) map(mine, sizeof out), map(theirs, sizeof in);
        swap(mine, theirs, LONG, round);
        if (child > 0) kill(child, SIGKILL), waitpid(child, NULL, 0);
    }
}

static volatile sig_atomic_t ticks;

static void tick(int number) {
    (void)number;
    ticks++;
}

static void set_timer(suseconds_t microseconds, void (*handler)(int)) {
    struct timeval period = {.tv_usec = microseconds};
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = handler}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){period, period}, NULL);
}

static void timer_signals(void) {
    set_timer(1000, tick);
    for (int round = 0, fewest = 0; fewest < 20; round++) {
        swap(out, in, round % 2 ? LONG : 2, round);
        MPI_Allreduce(&(int){ticks}, &fewest, 1, MPI_INT, MPI_MIN, WORLD);
    }
    set_timer(0, SIG_IGN);
}

static void the_last_send_arrives(void) {
    if (rank == 1) {
        fill(out, 1000, 3);
        MPI_Send(out, 1000, MPI_INT, 0, 0, WORLD);
        return;
    }
    usleep(200000);
    MPI_Recv(in, 1000, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(filled(in, 1000, 3));
    puts("ok");
}

/* Only the marks are written, so that the sender's pages take no memory. */
static void past_four_gibibytes(void) {
    enum { BLOCK = (1 << 20) + 1, BLOCKS = 4097 };
    char *bytes = map(NULL, (size_t)BLOCK * BLOCKS);
    MPI_Datatype block;
    MPI_Status status;
    MPI_Type_contiguous(BLOCK, MPI_BYTE, &block);
    MPI_Type_commit(&block);
    if (rank == 0) {
        for (size_t i = 0; i < BLOCKS; i++) memcpy(bytes + (i + 1) * BLOCK - sizeof i, &i, sizeof i);
        MPI_Send(bytes, BLOCKS, block, 1, 0, WORLD);
        return;
    }
    madvise(bytes, (size_t)BLOCK * BLOCKS, MADV_HUGEPAGE);
    MPI_Recv(bytes, BLOCKS, block, 0, 0, WORLD, &status);
    CHECK(count_of(&status, block) == BLOCKS);
    for (size_t i = 0; i < BLOCKS; i++) CHECK(memcmp(bytes + (i + 1) * BLOCK - sizeof i, &i, sizeof i) == 0);
}

static void die(int number) {
    (void)number;
    raise(SIGKILL);
}

static void killed_at_a_seeded_time(unsigned seed) {
    swap(out, in, 2, 0);
    if (rank == 1) set_timer(1 + rand_r(&seed) % 20000, die);
    for (int round = 0;; round++) {
        int count = 1 << round % 19;
        swap(out, in, count, round);
        MPI_Allreduce(out, in, count, MPI_INT, MPI_BXOR, WORLD);
    }
}

static void the_host_drops_off(void) {
    swap(out, in, 2, 0);
    MPI_Barrier(WORLD);
    /* It comes back, so that mpirun can end what runs there. */
    if (rank == 1) CHECK(system("sleep 0.2; ip link set wire0 down; sleep 4; ip link set wire0 up") == 0);
    if (rank == 0) MPI_Recv(in, 1, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
}

static void hung(void) {
    MPI_Request requests[2];
    MPI_Issend(out, 3, MPI_INT, other, 7, WORLD, &requests[0]);
    MPI_Irecv(in, 4, MPI_INT, MPI_ANY_SOURCE, 8, WORLD, &requests[1]);
    MPI_Probe(other, 7, WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    puts("hung");
    fflush(stdout);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

int main(int argc, char **argv) {
    start(MPI_THREAD_SINGLE);
    other = rank ^ 1;
    if (argc > 1) {
        if (strcmp(argv[1], "huge") == 0) past_four_gibibytes();
        else if (strcmp(argv[1], "kill") == 0) killed_at_a_seeded_time(atoi(argv[2]));
        else if (strcmp(argv[1], "drop") == 0) the_host_drops_off();
        else if (strcmp(argv[1], "hang") == 0) hung();
        else CHECK(!"a known situation");
        return finish();
    }
    floods_stay_within_the_budget();
    timer_signals();
    nothing_and_empty_pieces();
    too_long_to_count();
    many_keep_their_order();
    forks_and_new_mappings();
    the_last_send_arrives();
    return MPI_Finalize();
}
