/* The collectives that the coll component serves or passes on, against results worked out here. */
#include <complex.h>
#include <stdint.h>
#include <unistd.h>

#include "check.h"

enum { MOST = 1100001 };
static const int COUNTS[] = {1, 3, 1024, 1025, 2049, 70001, MOST};
static int in[MOST], out[MOST], expected[MOST];

static void expect_sum(int size, int count) {
    memset(expected, 0, count * sizeof *expected);
    for (int member = 0; member < size; member++) {
        fill(out, count, member);
        for (int i = 0; i < count; i++) expected[i] = (int)((unsigned)expected[i] + (unsigned)out[i]);
    }
    memset(out, 0, count * sizeof *out);
}

static int is_expected(const int *values, int count) { return !memcmp(values, expected, count * sizeof *values); }

static void reductions(MPI_Comm comm, int me, int size, int count) {
    fill(in, count, me);
    expect_sum(size, count);
    MPI_Allreduce(in, out, count, MPI_INT, MPI_SUM, comm);
    CHECK(is_expected(out, count) && filled(in, count, me));

    int root = count % size;
    memset(out, 0, count * sizeof *out);
    MPI_Reduce(in, me == root ? out : NULL, count, MPI_INT, MPI_SUM, root, comm);
    CHECK(me != root || is_expected(out, count));
    fill(out, count, me);
    MPI_Reduce(me == root ? MPI_IN_PLACE : out, me == root ? out : NULL, count, MPI_INT, MPI_SUM, root, comm);
    CHECK(me == root ? is_expected(out, count) : filled(out, count, me));

    MPI_Allreduce(MPI_IN_PLACE, in, count, MPI_INT, MPI_SUM, comm);
    CHECK(is_expected(in, count));
}

/* Small whole numbers, on which the order of the operands makes no difference. */
#define AGREES(type, datatype, op, value)                                        \
    do {                                                                         \
        type mine[37], ours[37], theirs[37];                                     \
        for (int member = ranks - 1; member >= 0; member--) {                    \
            for (int i = 0; i < 37; i++) {                                       \
                int n = (i * 7 + member * (i + 3)) % 5 - 2;                      \
                ours[i] = value;                                                 \
            }                                                                    \
            if (member == rank) memcpy(mine, ours, sizeof mine);                 \
            if (member == ranks - 1) memcpy(theirs, ours, sizeof ours);          \
            else MPI_Reduce_local(ours, theirs, 37, datatype, op);               \
        }                                                                        \
        MPI_Allreduce(mine, ours, 37, datatype, op, WORLD);                      \
        for (int i = 0; i < 37; i++) CHECK(SAME(ours[i], theirs[i]));            \
    } while (0)

static void keep_left(void *left, void *right, int *count, MPI_Datatype *type) {
    (void)type;
    memcpy(right, left, *count * sizeof(int));
}

static void operations(void) {
#define SAME(a, b) (a == b)
    MPI_Op ops[] = {MPI_MAX, MPI_MIN, MPI_PROD, MPI_SUM, MPI_LAND, MPI_BAND, MPI_LOR, MPI_BOR, MPI_LXOR, MPI_BXOR};
    for (int op = 0; op < 10; op++) {
        AGREES(signed char, MPI_SIGNED_CHAR, ops[op], n);
        AGREES(short, MPI_SHORT, ops[op], n);
        AGREES(int, MPI_INT, ops[op], n);
        AGREES(long long, MPI_LONG_LONG, ops[op], n);
        AGREES(unsigned, MPI_UNSIGNED, ops[op], n);
        AGREES(uint64_t, MPI_UINT64_T, ops[op], n);
        if (op < 4) AGREES(float, MPI_FLOAT, ops[op], n);
        if (op < 4) AGREES(double, MPI_DOUBLE_PRECISION, ops[op], n);
        if (op < 4) AGREES(long double, MPI_LONG_DOUBLE, ops[op], n);
        if (op / 2 == 1) AGREES(double complex, MPI_C_DOUBLE_COMPLEX, ops[op], n + member * I);
    }
    AGREES(unsigned char, MPI_BYTE, MPI_BXOR, n);
#undef SAME
#define SAME(a, b) (a.value == b.value && a.index == b.index)
    typedef struct { float value; int index; } Pair;
    AGREES(Pair, MPI_FLOAT_INT, MPI_MINLOC, ((Pair){n, member}));
    AGREES(Pair, MPI_FLOAT_INT, MPI_MAXLOC, ((Pair){n, member}));

    struct { double value; int index, kept; } mine = {-rank, rank, 0}, least = {0, 0, rank};
    MPI_Allreduce(&mine, &least, 1, MPI_DOUBLE_INT, MPI_MINLOC, WORLD);
    CHECK(least.index == ranks - 1 && least.kept == rank);

    MPI_Op first;
    int value = 100 + rank;
    MPI_Op_create(keep_left, 0, &first);
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, first, WORLD);
    CHECK(value == 100);
    MPI_Op_free(&first);
}

/* Rank 1 joins only once it has a long message, which its sender must move from inside the barrier. */
static void messages_move_meanwhile(void) {
    MPI_Request request = MPI_REQUEST_NULL;
    fill(in, MOST, 9);
    if (rank == 0) MPI_Issend(in, MOST, MPI_INT, 1, 0, WORLD, &request);
    if (rank == 1) MPI_Recv(out, MOST, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(rank != 1 || filled(out, MOST, 9));

    /* So must Open MPI's own nonblocking collectives. */
    MPI_Comm other;
    MPI_Comm_dup(WORLD, &other);
    MPI_Iallreduce(in, out, MOST, MPI_INT, MPI_BOR, other, &request);
    if (rank == 1) MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(filled(out, MOST, 9));
    MPI_Comm_free(&other);
}

/* Rank 0 always comes last, so its allreduces hardly wait. Its other request must advance all the same. */
static void short_collectives_move_other_requests(void) {
    MPI_Comm pair;
    MPI_Request request;
    MPI_Comm_split(WORLD, rank < 2 ? 0 : MPI_UNDEFINED, 0, &pair);
    if (pair == MPI_COMM_NULL) return;
    MPI_Iallreduce(in, out, 70000, MPI_INT, MPI_BOR, pair, &request);
    for (int done = 0; !done; MPI_Allreduce(MPI_IN_PLACE, &done, 1, MPI_INT, MPI_MAX, pair)) {
        if (rank == 0) usleep(200);
        else MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_free(&pair);
}

/* Open MPI's own components would not notice, so this shows that ours has served the call. */
static void disagreements_are_errors(void) {
    MPI_Datatype types[] = {MPI_UNSIGNED_CHAR, MPI_INT, MPI_LONG, MPI_DOUBLE, MPI_REAL};
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int i = 0; i < 5; i++) CHECK(MPI_Allreduce(in, out, 1, types[i], rank ? MPI_MIN : MPI_MAX, WORLD) == MPI_ERR_OTHER);
    int code = MPI_Reduce(in, out, 70000, MPI_INT, rank ? MPI_MIN : MPI_MAX, 0, WORLD);
    CHECK(rank || code == MPI_ERR_OTHER);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    operations();
    messages_move_meanwhile();
    short_collectives_move_other_requests();
    disagreements_are_errors();
    /* Every size of group, in reverse order, on contexts that are used again. */
    for (int size = 1; size <= ranks; size++) {
        MPI_Comm comm;
        int me;
        MPI_Comm_split(WORLD, rank < size ? 0 : MPI_UNDEFINED, -rank, &comm);
        if (comm == MPI_COMM_NULL) continue;
        MPI_Comm_rank(comm, &me);
        for (size_t i = 0; i < sizeof COUNTS / sizeof *COUNTS; i++) reductions(comm, me, size, COUNTS[i]);
        MPI_Comm_free(&comm);
    }
    return finish();
}
