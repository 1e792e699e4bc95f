#include "check.h"

static mw_map map;
static mw_exchanger exchanger;

/* A rank holds two indices, and wants the next rank's second and rank 0's first. */
static void lists_and_ranges_make_one_map(void) {
    const uint64_t held[] = {2 * rank, 2 * rank + 1}, wanted[] = {2 * next + 1, 0};
    const mw_range held_range = {held[0], 2, 1}, wanted_range = {wanted[0], 2, -(int64_t)wanted[0]};
    OK(rank == 1 ? mw_map_create_ranges(job, all, &held_range, 1, &wanted_range, 1, &map)
                 : mw_map_create(job, all, held, 2, wanted, 2, &map));
    OK(mw_exchanger_create(job, map, sizeof(uint32_t), &exchanger));
    uint32_t values[] = {10 * rank + 1, 10 * rank + 2}, copies[2];
    OK(mw_exchange(job, exchanger, values, 2, copies, 2));
    REQUIRE(copies[0] == 10 * next + 2 && copies[1] == 1);
}

static void elements_of_any_size_move_on_levels(void) {
    mw_map levelled;
    mw_exchanger odd;
    size_t held_len, wanted_len;
    OK(mw_map_with_levels(job, map, 2, &levelled));
    OK(mw_map_measure(job, levelled, &held_len, &wanted_len));
    REQUIRE(held_len == 4 && wanted_len == 4);
    OK(mw_exchanger_create(job, levelled, 3, &odd));
    OK(mw_map_free(job, &levelled));
    char values[13], copies[13] = "", expected[32];
    snprintf(values, sizeof values, "a%u.b%u.c%u.d%u.", rank % 10, rank % 10, rank % 10, rank % 10);
    snprintf(expected, sizeof expected, "b%u.a0.d%u.c0.", next % 10, next % 10);
    OK(mw_exchange(job, odd, values, 4, copies, 4));
    REQUIRE(!strcmp(copies, expected));
    OK(mw_exchanger_free(job, &odd));
}

static void several_fields_move_through_a_transform(void) {
    uint32_t first[] = {1, rank}, second[] = {2, 10 + rank}, copies[2][3] = {{0}};
    mw_fields fields = {2, (const void *[]){first, second}, 2, (void *[]){copies[0], copies[1]}, 3, MW_NULL, MW_NULL};
    bool arrived = false;
    OK(mw_transform_create(job, exchanger, NULL, 0, (size_t[]){2, 0}, 2, &fields.transform));
    OK(mw_exchange_begin(job, exchanger, &fields));
    first[1] = 99;
    FAILS(STATE, "in flight", mw_exchange_begin(job, exchanger, &fields));
    OK(mw_transform_free(job, &fields.transform));
    while (!arrived) OK(mw_exchange_test(job, exchanger, &arrived));
    OK(mw_exchange_end(job, exchanger));
    REQUIRE(!memcmp(copies, (uint32_t[]){1, 0, next, 2, 0, 10 + next}, sizeof copies));
    FAILS(STATE, "no exchange", mw_exchange_end(job, exchanger));
}

static void the_reverse_folds_into_the_holders(void) {
    uint32_t gifts[] = {rank + 1, 10}, values[] = {100, 200};
    OK(mw_exchange_fields(job, exchanger, &(mw_fields){1, (const void *[]){gifts}, 2, (void *[]){values}, 2, builtin(MW_SUM, MW_UINT32), MW_NULL}));
    REQUIRE(values[0] == (rank == 0 ? 130 : 100) && values[1] == 201 + previous);
}

static void wrong_calls_send_nothing(void) {
    uint32_t values[4] = {0, rank};
    const uint64_t unheld = 77;
    uint64_t made;
    FAILS(ARGUMENT, "too short", mw_exchange(job, exchanger, values, 1, values + 2, 2));
    FAILS(ARGUMENT, "overlaps", mw_exchange(job, exchanger, values, 2, values + 1, 2));
    FAILS(ARGUMENT, "`output` is NULL", mw_exchange(job, exchanger, values, 2, NULL, 2));
    FAILS(ARGUMENT, "one byte", mw_exchanger_create(job, map, 0, &made));
    FAILS(ARGUMENT, "twice", mw_transform_create(job, exchanger, NULL, 0, (size_t[]){1, 1}, 2, &made));
    FAILS(ARGUMENT, "index 77", mw_map_create(job, all, NULL, 0, &unheld, 1, &made));
    if (rank == 2) FAILS(ARGUMENT, "`held` is NULL", mw_map_create(job, all, NULL, 1, NULL, 0, &made));
    else FAILS(MISMATCH, "rank 2", mw_map_create(job, all, NULL, 0, NULL, 0, &made));
    OK(mw_exchange(job, exchanger, values, 2, values + 2, 2));
    REQUIRE(values[2] == next);
}

CASES(lists_and_ranges_make_one_map, elements_of_any_size_move_on_levels,
      several_fields_move_through_a_transform, the_reverse_folds_into_the_holders, wrong_calls_send_nothing)
