#include "check.h"

enum { WORDS = 16 };
static uint64_t own_memory[WORDS], *words;
static mw_region region;
static mw_descriptor descriptors[3];

#define WORD(owner, at) (&(mw_place){&descriptors[owner], 8 * (at), MW_BYTES})
#define PART(at, count) (&(mw_part){region, 8 * (at), 8 * (count), MW_BYTES})

static void share(void) {
    OK(mw_region_describe(job, region, &descriptors[rank]));
    OK(mw_allgather(job, all, &descriptors[rank], descriptors, sizeof *descriptors));
}

static void in_allocated_memory(void) {
    void *base;
    OK(mw_region_allocate(job, sizeof own_memory, &base, &region));
    words = base;
    share();
}

static void in_own_memory(void) {
    OK(mw_region_free(job, &region));
    OK(mw_region_register(job, words = own_memory, sizeof own_memory, &region));
    share();
}

static uint64_t completes(mw_side side, uint32_t with, uint64_t id) {
    mw_completion completion;
    OK(mw_completion_wait(job, side, with, &completion));
    REQUIRE(completion.id == id && completion.side == side && completion.rank == with);
    return completion.value;
}

static void puts_and_gets_report_both_ends(void) {
    uint64_t value = 100 + rank;
    OK(mw_put(job, &value, sizeof value, WORD(next, 0), 1, 2));
    completes(MW_REMOTE, previous, 2);
    completes(MW_LOCAL, next, 1);
    REQUIRE(words[0] == 100 + previous);

    OK(mw_put_part(job, PART(0, 1), WORD(previous, 1), MW_NO_ID, MW_NO_ID));
    OK(mw_flush(job, previous));
    OK(mw_barrier(job, all));
    REQUIRE(words[1] == 100 + rank);
    OK(mw_get(job, PART(2, 2), WORD(next, 0), 3, 4));
    completes(MW_LOCAL, next, 3);
    completes(MW_REMOTE, previous, 4);
    REQUIRE(words[2] == 100 + rank && words[3] == 100 + next);
    OK(mw_read(job, &value, sizeof value, WORD(previous, 1)));
    REQUIRE(value == 100 + previous);

    mw_layout alternate;
    OK(mw_layout_byte_vector(job, 2, 8, 16, MW_BYTES, &alternate));
    OK(mw_put_part(job, &(mw_part){region, 8, 16, alternate}, &(mw_place){&descriptors[next], 32, alternate}, MW_NO_ID, 5));
    completes(MW_REMOTE, previous, 5);
    REQUIRE(words[4] == 100 + previous && words[5] == 0 && words[6] == 100 + rank);
    FAILS(ARGUMENT, "has a layout of 16", mw_get(job, &(mw_part){region, 0, 8, alternate}, WORD(next, 0), 1, 2));
    OK(mw_flush(job, MW_ANY_RANK));
}

static void atomics_give_the_old_value(void) {
    const struct { mw_change change; uint64_t old; } steps[] = {
        {{MW_REPLACE, MW_UINT64, 12, 0}, 0},        {{MW_SUM, MW_INT64, (uint64_t)-2, 0}, 12},
        {{MW_BIT_OR, MW_UINT64, 6, 0}, 10},         {{MW_BIT_AND, MW_UINT64, 7, 0}, 14},
        {{MW_BIT_XOR, MW_UINT64, 3, 0}, 6},         {{MW_MIN, MW_UINT64, (uint64_t)-1, 0}, 5},
        {{MW_MAX, MW_INT64, (uint64_t)-1, 0}, 5},   {{MW_COMPARE_SWAP, MW_UINT64, 8, 4}, 5},
        {{MW_COMPARE_SWAP, MW_UINT64, 0, 5}, 5},    {{MW_MIN, MW_INT32, (uint64_t)-3, 0}, 0},
        {{MW_MAX, MW_UINT32, 9, 0}, (uint32_t)-3},  {{MW_NO_OP, MW_INT32, 0, 0}, (uint32_t)-3},
    };
    for (size_t at = 0; at < COUNT(steps); at++) {
        uint64_t old;
        OK(mw_fetch(job, &steps[at].change, WORD(next, 8), &old));
        OK(mw_atomic(job, &steps[at].change, WORD(next, 9), at, MW_NO_ID));
        REQUIRE(old == steps[at].old && completes(MW_LOCAL, next, at) == old);
    }
}

static void an_advert_lends_a_region(void) {
    mw_descriptor lent;
    mw_advert advert;
    mw_completion completion;
    bool found;
    OK(mw_advert_probe(job, previous, 0, &lent, &advert));
    OK(mw_completion_probe(job, MW_EITHER_SIDE, MW_ANY_RANK, &found, &completion));
    REQUIRE(advert == MW_NULL && !found);
    OK(mw_barrier(job, all));
    for (uint64_t tag = 1; tag <= 2; tag++) {
        OK(mw_advertise(job, next, tag, region, 40 + tag));
        if (tag == 1) OK(mw_advert_wait(job, previous, tag, &lent, &advert));
        while (advert == MW_NULL) OK(mw_advert_probe(job, previous, tag, &lent, &advert));
        OK(mw_put(job, &tag, sizeof tag, &(mw_place){&lent, 8 * (10 + tag), MW_BYTES}, MW_NO_ID, MW_NO_ID));
        OK(mw_advert_finish(job, &advert));
        completes(MW_REMOTE, next, 40 + tag);
        REQUIRE(words[10 + tag] == tag);
    }
    OK(mw_notify(job, next, 43));
    while (!found) OK(mw_completion_probe(job, MW_EITHER_SIDE, MW_ANY_RANK, &found, &completion));
    REQUIRE(completion.id == 43 && completion.rank == previous);
}

static void a_full_queue_is_busy_and_loses_nothing(void) {
    uint64_t sent = 0;
    mw_error code;
    while ((code = mw_notify(job, rank, sent)) == MW_OK) sent++;
    REQUIRE(code == MW_ERROR_BUSY && sent > 0);
    for (uint64_t id = 0; id < sent; id++) completes(MW_REMOTE, rank, id);
}

static void wrong_accesses_touch_nothing(void) {
    const uint64_t value = 1;
    mw_completion completion;
    FAILS(ARGUMENT, "outside", mw_put(job, &value, 8, WORD(next, WORDS), 1, 2));
    FAILS(ARGUMENT, "outside", mw_get(job, &(mw_part){region, SIZE_MAX, 8, MW_BYTES}, WORD(next, 0), 1, 2));
    FAILS(ARGUMENT, "`to` is NULL", mw_put(job, &value, 8, NULL, 1, 2));
    FAILS(ARGUMENT, "`descriptor` is NULL", mw_put(job, &value, 8, &(mw_place){NULL, 0, MW_BYTES}, 1, 2));
    FAILS(ARGUMENT, "not aligned", mw_fetch(job, &(mw_change){MW_SUM, MW_INT64, 1, 0}, &(mw_place){&descriptors[next], 4, MW_BYTES}, NULL));
    FAILS(ARGUMENT, "mw_op", mw_fetch(job, &(mw_change){MW_PRODUCT, MW_INT64, 1, 0}, WORD(next, 0), NULL));
    FAILS(ARGUMENT, "mw_type", mw_fetch(job, &(mw_change){MW_SUM, MW_DOUBLE, 1, 0}, WORD(next, 0), NULL));
    FAILS(ARGUMENT, "mw_side", mw_completion_wait(job, 0, MW_ANY_RANK, &completion));
    FAILS(ARGUMENT, "rank 3", mw_notify(job, 3, 0));
    FAILS(SYSTEM, "cannot allocate", mw_region_allocate(job, SIZE_MAX, (void **)&words, &region));

    mw_descriptor made_up;
    memset(&made_up, 0xff, sizeof made_up);
    REQUIRE(mw_read(job, own_memory, 8, &(mw_place){&made_up, 0, MW_BYTES}) != MW_OK);
    OK(mw_barrier(job, all));
    OK(mw_region_free(job, &region));
    OK(mw_barrier(job, all));
    OK(mw_put(job, &value, 8, WORD(next, 15), MW_NO_ID, MW_NO_ID));
    FAILS(HANDLE, "no such region", mw_flush(job, next));
    FAILS(HANDLE, "no such region", mw_completion_wait(job, MW_LOCAL, next, &completion));
    REQUIRE(completion.side == MW_LOCAL && completion.id == MW_NO_ID && own_memory[15] == 0);
}

CASES(in_allocated_memory, puts_and_gets_report_both_ends, atomics_give_the_old_value,
      in_own_memory, puts_and_gets_report_both_ends, atomics_give_the_old_value,
      an_advert_lends_a_region, a_full_queue_is_busy_and_loses_nothing, wrong_accesses_touch_nothing)
