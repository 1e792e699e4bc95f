#include "check.h"

static mw_request request;

/* Makes a collective in either form. */
#define EITHER(starts, blocking, starting) \
    OK(starts ? (OK(starting), mw_wait(job, &request, NULL)) : blocking)

static void each_collective_gives_its_result(void) {
    const mw_reduction sum = builtin(MW_SUM, MW_INT32);
    for (int starts = 0; starts < 2; starts++) {
        const int mine[2] = {(int)rank + 1, 10};
        int out[6] = {0}, *at_root = rank == 1 ? out : NULL, word = rank == 2 ? 77 : 0;
        EITHER(starts, mw_barrier(job, all), mw_ibarrier(job, all, &request));
        EITHER(starts, mw_broadcast(job, all, 2, &word, sizeof word), mw_ibroadcast(job, all, 2, &word, sizeof word, &request));
        REQUIRE(word == 77);
        EITHER(starts, mw_reduce(job, all, 1, mine, at_root, 2, sum), mw_ireduce(job, all, 1, mine, at_root, 2, sum, &request));
        REQUIRE(!at_root || (out[0] == 6 && out[1] == 30));
        EITHER(starts, mw_scan(job, all, mine, out, 1, sum), mw_iscan(job, all, mine, out, 1, sum, &request));
        REQUIRE(out[0] == (int)((rank + 1) * (rank + 2) / 2));
        EITHER(starts, mw_allreduce(job, all, mine, out, 2, sum), mw_iallreduce(job, all, mine, out, 2, sum, &request));
        REQUIRE(out[0] == 6 && out[1] == 30);
        EITHER(starts, mw_gather(job, all, 1, mine, at_root, sizeof mine), mw_igather(job, all, 1, mine, at_root, sizeof mine, &request));
        REQUIRE(!at_root || !memcmp(out, (int[]){1, 10, 2, 10, 3, 10}, sizeof out));
        EITHER(starts, mw_allgather(job, all, mine, out, sizeof(int)), mw_iallgather(job, all, mine, out, sizeof(int), &request));
        REQUIRE(out[0] == 1 && out[1] == 2 && out[2] == 3);
    }
}

static void members_may_differ_in_working_in_place(void) {
    int mine = (int)rank + 1, out[3] = {mine};
    OK(mw_allreduce(job, all, rank == 1 ? out : &mine, out, 1, builtin(MW_PRODUCT, MW_INT32)));
    REQUIRE(out[0] == 6);
    out[rank] = mine;
    OK(mw_gather(job, all, 2, &out[rank], out, sizeof mine));
    REQUIRE(rank != 2 || (out[0] == 1 && out[1] == 2 && out[2] == 3));
}

static void each_type_and_operation_is_the_one_named(void) {
#define GREATEST(type, name, high)                                                  \
    do {                                                                            \
        type values[2] = {rank == 1 ? (type)(high) : 2, 1};                         \
        const type greatest = (type)(high) > 2 ? (type)(high) : 2;                  \
        OK(mw_allreduce(job, all, values, values, 1, builtin(MW_MAX, name)));       \
        REQUIRE(values[0] == greatest && values[1] == 1);                           \
    } while (0)
    __extension__ typedef __int128 int128;
    __extension__ typedef unsigned __int128 uint128;
    for (int high = -1; high < 100; high += 100) {
        GREATEST(int8_t, MW_INT8, high); GREATEST(uint8_t, MW_UINT8, high);
        GREATEST(int16_t, MW_INT16, high); GREATEST(uint16_t, MW_UINT16, high);
        GREATEST(int32_t, MW_INT32, high); GREATEST(uint32_t, MW_UINT32, high);
        GREATEST(int64_t, MW_INT64, high); GREATEST(uint64_t, MW_UINT64, high);
        GREATEST(int128, MW_INT128, high); GREATEST(uint128, MW_UINT128, high);
        GREATEST(float, MW_FLOAT, high); GREATEST(double, MW_DOUBLE, high);
        GREATEST(long double, MW_LONG_DOUBLE, high);
        GREATEST(char, MW_CHAR, high); GREATEST(wchar_t, MW_WCHAR, high);
    }
#define LOCATES(type, name, op, where)                                              \
    do {                                                                            \
        struct { type value; int index; } pair = {(type)(5 - 4 * (int)rank), (int)rank}; \
        OK(mw_allreduce(job, all, &pair, &pair, 1, builtin(op, name)));             \
        REQUIRE(pair.index == where && pair.value == 5 - 4 * where);                \
    } while (0)
    LOCATES(int16_t, MW_INT16_INT, MW_MINLOC, 2); LOCATES(int32_t, MW_INT32_INT, MW_MAXLOC, 0);
    LOCATES(int64_t, MW_INT64_INT, MW_MINLOC, 2); LOCATES(float, MW_FLOAT_INT, MW_MAXLOC, 0);
    LOCATES(double, MW_DOUBLE_INT, MW_MINLOC, 2); LOCATES(long double, MW_LONG_DOUBLE_INT, MW_MAXLOC, 0);

    const int inputs[3][3] = {{14, 0, 0}, {7, 0, 3}, {22, 5, 5}};
    const struct { mw_op op; int results[3]; } folds[] = {
        {MW_MIN, {7, 0, 0}}, {MW_LOGICAL_AND, {1, 0, 0}}, {MW_LOGICAL_OR, {1, 1, 1}},
        {MW_LOGICAL_XOR, {1, 1, 0}}, {MW_BIT_AND, {6, 0, 0}}, {MW_BIT_OR, {31, 5, 7}},
        {MW_BIT_XOR, {31, 5, 6}}, {MW_REPLACE, {22, 5, 5}}, {MW_NO_OP, {14, 0, 0}},
    };
    for (size_t at = 0; at < COUNT(folds); at++) {
        int results[3];
        OK(mw_allreduce(job, all, inputs[rank], results, 3, builtin(folds[at].op, MW_INT32)));
        REQUIRE(!memcmp(results, folds[at].results, sizeof results));
    }
}

/* Joins decimal numbers, which is associative and not commutative. */
static void append(const void *left, void *right, size_t count, void *base) {
    FAILS(THREAD, "callback", mw_progress(job));
    FAILS(THREAD, "callback", mw_leave(&job));
    for (size_t at = 0; at < count; at++) {
        long shifted = ((const long *)left)[at], *tail = (long *)right + at;
        for (long rest = *tail; rest; rest /= *(long *)base) shifted *= *(long *)base;
        *tail += shifted;
    }
}

static void a_custom_operation_runs_in_the_groups_order(void) {
    long base = 10, digits[2] = {rank + 1, rank + 4};
    uint32_t position, members;
    mw_group backwards;
    mw_reduction joining;
    OK(mw_group_create(job, 3, (uint32_t[]){2, 1, 0}, &backwards));
    OK(mw_group_position(job, backwards, &position, &members));
    REQUIRE(position == 2 - rank && members == 3);
    OK(mw_reduction_custom(job, sizeof(long), append, &base, false, &joining));
    OK(mw_iallreduce(job, backwards, digits, digits, 2, joining, &request));
    OK(mw_reduction_free(job, &joining));
    OK(mw_group_free(job, &backwards));
    bool cancelled;
    FAILS(ARGUMENT, "cannot be cancelled", mw_cancel(job, &request, &cancelled, NULL));
    OK(mw_wait(job, &request, NULL));
    REQUIRE(digits[0] == 321 && digits[1] == 654);
}

static void one_members_mistake_fails_all_and_harms_nothing(void) {
    mw_reduction sum = builtin(MW_SUM, MW_INT32), made;
    int values[3] = {1, 1, 1};
    if (rank == 1) {
        FAILS(ARGUMENT, "`input` is NULL", mw_allreduce(job, all, NULL, values, 2, sum));
        FAILS(HANDLE, "reduction", mw_allreduce(job, all, values, values, 2, all));
        FAILS(ARGUMENT, "overlaps", mw_allreduce(job, all, values, values + 1, 2, sum));
        FAILS(ARGUMENT, "more than memory", mw_allreduce(job, all, values, values, SIZE_MAX, sum));
        FAILS(ARGUMENT, "`request` is NULL", mw_iallreduce(job, all, values, values, 2, sum, NULL));
    } else {
        for (int at = 0; at < 5; at++) FAILS(MISMATCH, "rank 1", mw_allreduce(job, all, values, values, 2, sum));
    }
    FAILS(MISMATCH, "disagrees", mw_allreduce(job, all, values, values, rank + 1, sum));
    FAILS(ARGUMENT, "out of range", mw_broadcast(job, all, 3, values, sizeof values));
    values[0] = 1;
    OK(mw_allreduce(job, all, values, values, 1, sum));
    REQUIRE(values[0] == 3);

    FAILS(ARGUMENT, "not defined", mw_reduction_builtin(job, MW_BIT_OR, MW_DOUBLE, &made));
    FAILS(ARGUMENT, "mw_op", mw_reduction_builtin(job, MW_DOUBLE, MW_SUM, &made));
    FAILS(ARGUMENT, "`combine` is NULL", mw_reduction_custom(job, 8, NULL, NULL, true, &made));
    FAILS(ARGUMENT, "one byte", mw_reduction_custom(job, 0, append, NULL, true, &made));
    FAILS(ARGUMENT, "not in", mw_group_create(job, 1, &next, &made));
    FAILS(ARGUMENT, "twice", mw_group_create(job, 2, (uint32_t[]){rank, rank}, &made));
}

CASES(each_collective_gives_its_result, members_may_differ_in_working_in_place,
      each_type_and_operation_is_the_one_named, a_custom_operation_runs_in_the_groups_order,
      one_members_mistake_fails_all_and_harms_nothing)
