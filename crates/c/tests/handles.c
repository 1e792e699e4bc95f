#include "check.h"

#include <math.h>
#include <pthread.h>

/* A job of this process alone, or a failure if there is a context. */
static int gather_alone(const void *mine, void *everyone, size_t len, void *context) {
    memcpy(everyone, mine, len);
    return context ? *(int *)context : 0;
}

static mw_error end_request(mw_job of, uint64_t *request) { return mw_wait(of, request, NULL); }

static mw_error receive(mw_job of, uint64_t *message) { return mw_mrecv(of, message, NULL, 0, MW_BYTES, NULL); }

enum { REQUEST, MESSAGE, LAYOUT, REDUCTION, GROUP, MAP, EXCHANGER, TRANSFORM, REGION, ADVERT, KINDS };
static mw_error (*const FREE[KINDS])(mw_job, uint64_t *) = {
    end_request, receive, mw_layout_free, mw_reduction_free, mw_group_free,
    mw_map_free, mw_exchanger_free, mw_transform_free, mw_region_free, mw_advert_finish,
};

static void make_one_of_each(mw_job of, uint64_t made[KINDS]) {
    mw_descriptor descriptor;
    OK(mw_isend(of, 0, 0, NULL, 0, MW_BYTES, MW_STANDARD, &made[REQUEST]));
    OK(mw_mprobe(of, 0, 0, 0, &made[MESSAGE], NULL));
    OK(mw_layout_contiguous(of, 8, MW_BYTES, &made[LAYOUT]));
    OK(mw_reduction_builtin(of, MW_SUM, MW_FLOAT, &made[REDUCTION]));
    OK(mw_group_of_all(of, &made[GROUP]));
    OK(mw_map_create(of, made[GROUP], NULL, 0, NULL, 0, &made[MAP]));
    OK(mw_exchanger_create(of, made[MAP], 8, &made[EXCHANGER]));
    OK(mw_transform_create(of, made[EXCHANGER], NULL, 0, NULL, 0, &made[TRANSFORM]));
    OK(mw_region_register(of, NULL, 0, &made[REGION]));
    OK(mw_advertise(of, 0, 0, made[REGION], 0));
    OK(mw_advert_wait(of, 0, 0, &descriptor, &made[ADVERT]));
}

static void refuses(mw_job of, int kind, uint64_t handle) {
    uint64_t copy = handle;
    FAILS(HANDLE, handle == MW_NULL ? "MW_NULL" : "names no", FREE[kind](of, &copy));
    REQUIRE(copy == handle);
}

static void only_a_live_handle_of_the_right_kind_and_job_works(void) {
    mw_job ours, theirs;
    uint64_t stale[KINDS], live[KINDS], foreign[KINDS];
    OK(mw_join_allgather(0, 1, gather_alone, NULL, &ours));
    OK(mw_join_allgather(0, 1, gather_alone, NULL, &theirs));
    make_one_of_each(ours, stale);
    for (int kind = 0; kind < KINDS; kind++) {
        uint64_t copy = stale[kind];
        OK(FREE[kind](ours, &copy));
        REQUIRE(copy == MW_NULL);
        refuses(ours, kind, stale[kind]);
    }
    /* These take the places of the stale ones. */
    make_one_of_each(ours, live);
    make_one_of_each(theirs, foreign);
    for (int kind = 0; kind < KINDS; kind++) {
        const uint64_t wrong[] = {MW_NULL, 2, 0xdeadbeef, UINT64_MAX, (uintptr_t)live, ours, stale[kind], foreign[kind]};
        for (size_t at = 0; at < COUNT(wrong); at++) refuses(ours, kind, wrong[at]);
        for (int bit = 0; bit < 64; bit++) refuses(ours, kind, live[kind] ^ UINT64_C(1) << bit);
        for (int other = 0; other < KINDS; other++)
            if (other != kind) refuses(ours, kind, live[other]);
        FAILS(ARGUMENT, "is NULL", FREE[kind](ours, NULL));
        FAILS(HANDLE, "names no job", mw_progress(live[kind]));
    }
    for (int kind = 0; kind < KINDS; kind++) OK(FREE[kind](ours, &live[kind]));

    /* Leaving frees the rest. */
    mw_job left = theirs;
    OK(end_request(theirs, &foreign[REQUEST]));
    OK(mw_leave(&theirs));
    FAILS(HANDLE, "job is MW_NULL", mw_leave(&theirs));
    OK(mw_join_allgather(0, 1, gather_alone, NULL, &theirs));
    FAILS(HANDLE, "names no job", mw_leave(&left));
    FAILS(HANDLE, "names no job", mw_lock(left));
    OK(mw_leave(&theirs));
    OK(mw_leave(&ours));
}

static void wrong_arguments_send_nothing(void) {
    bool found;
    FAILS(ARGUMENT, "rank 3", mw_send(job, 3, 0, NULL, 0, MW_BYTES, MW_STANDARD));
    FAILS(ARGUMENT, "out of range", mw_send(job, MW_ANY_RANK, 0, NULL, 0, MW_BYTES, MW_STANDARD));
    FAILS(ARGUMENT, "60 bits", mw_send(job, next, MW_ALL_BITS + 1, NULL, 0, MW_BYTES, MW_STANDARD));
    FAILS(ARGUMENT, "mw_mode", mw_send(job, next, 0, NULL, 0, MW_BYTES, 3));
    FAILS(ARGUMENT, "`data` is NULL", mw_send(job, next, 0, NULL, 1, MW_BYTES, MW_STANDARD));
    FAILS(ARGUMENT, "more than memory", mw_send(job, next, 0, "", (size_t)-1, MW_BYTES, MW_STANDARD));
    FAILS(ARGUMENT, "`request` is NULL", mw_isend(job, next, 0, NULL, 0, MW_BYTES, MW_STANDARD, NULL));
    FAILS(HANDLE, "layout is MW_NULL", mw_send(job, next, 0, "", 1, MW_NULL, MW_STANDARD));
    FAILS(ARGUMENT, "rank 3", mw_recv(job, 3, 0, 0, NULL, 0, MW_BYTES, NULL));
    FAILS(ARGUMENT, "`requests` is NULL", mw_wait_all(job, 1, NULL, NULL));
    FAILS(ARGUMENT, "`rank` is NULL", mw_rank(job, NULL));
    FAILS(ARGUMENT, "not a number", mw_set_timeout(job, NAN));
    OK(mw_barrier(job, all));
    OK(mw_iprobe(job, MW_ANY_RANK, 0, MW_ALL_BITS, &found, NULL));
    REQUIRE(!found);
}

static void a_failed_join_says_why(void) {
    mw_job none;
    int code = 17;
    FAILS(ARGUMENT, "`job` is NULL", mw_join(NULL));
    FAILS(ARGUMENT, "`allgather` is NULL", mw_join_allgather(0, 1, NULL, NULL, &none));
    FAILS(ARGUMENT, "rank", mw_join_allgather(1, 1, gather_alone, NULL, &none));
    FAILS(JOIN, "returned 17", mw_join_allgather(0, 1, gather_alone, &code, &none));
    FAILS(JOIN, "no MPI library", mw_join_mpi(1, &none));
    setenv("MATCHWIRE_STATS", "perhaps", 1);
    FAILS(SETTINGS, "MATCHWIRE_STATS", mw_join_allgather(0, 1, gather_alone, NULL, &none));
    unsetenv("MATCHWIRE_STATS");
    REQUIRE(none == MW_NULL && strchr(mw_version(), '.'));
}

static void a_process_can_be_in_64_jobs(void) {
    mw_job more[64];
    if (rank != 0) return;
    for (int at = 0; at < 63; at++) OK(mw_join_allgather(0, 1, gather_alone, NULL, &more[at]));
    FAILS(SYSTEM, "at most 64", mw_join_allgather(0, 1, gather_alone, NULL, &more[63]));
    for (int at = 0; at < 63; at++) OK(mw_leave(&more[at]));
}

static void *intrude(void *unused) {
    mw_job copy = job;
    REQUIRE(!*mw_last_error());
    FAILS(THREAD, "does not hold", mw_send(job, rank, 0, NULL, 0, MW_BYTES, MW_STANDARD));
    FAILS(THREAD, "does not hold", mw_unlock(job));
    FAILS(THREAD, "does not hold", mw_leave(&copy));
    return unused;
}

static void *converse(void *bits) {
    for (int turn = 0; turn < 200; turn++) {
        int value;
        bool done = false;
        mw_request request;
        OK(mw_lock(job));
        OK(mw_irecv(job, previous, (uintptr_t)bits, 0, &value, sizeof value, MW_BYTES, &request));
        send_int(next, (uintptr_t)bits, turn);
        while (OK(mw_test(job, &request, &done, NULL)), !done) {
            OK(mw_unlock(job));
            sched_yield();
            OK(mw_lock(job));
        }
        OK(mw_unlock(job));
        REQUIRE(value == turn);
    }
    return NULL;
}

static void *await_in_vain(void *other) {
    FAILS(HANDLE, "names no job", mw_lock(*(mw_job *)other));
    return NULL;
}

static void one_thread_holds_a_job_at_a_time(void) {
    pthread_t threads[3];
    REQUIRE(!pthread_create(threads, NULL, intrude, NULL) && !pthread_join(threads[0], NULL));
    FAILS(THREAD, "already holds", mw_lock(job));
    OK(mw_unlock(job));
    FAILS(THREAD, "does not hold", mw_progress(job));
    for (uintptr_t at = 0; at < COUNT(threads); at++) REQUIRE(!pthread_create(&threads[at], NULL, converse, (void *)at));
    for (size_t at = 0; at < COUNT(threads); at++) REQUIRE(!pthread_join(threads[at], NULL));
    OK(mw_lock(job));

    mw_job other, awaited;
    OK(mw_join_allgather(0, 1, gather_alone, NULL, &other));
    awaited = other;
    REQUIRE(!pthread_create(threads, NULL, await_in_vain, &awaited));
    sched_yield();
    OK(mw_leave(&other));
    REQUIRE(!pthread_join(threads[0], NULL));
}

static int gather_by_job(const void *mine, void *everyone, size_t len, void *group) {
    return mw_allgather(job, *(mw_group *)group, mine, everyone, len);
}

static void a_rank_that_leaves_is_named(void) {
    mw_job second;
    OK(mw_join_allgather(rank, size, gather_by_job, &all, &second));
    if (rank != 0) FAILS(PEER_LOST, "rank 0", mw_recv(second, 0, 0, 0, NULL, 0, MW_BYTES, NULL));
    OK(mw_leave(&second));
}

CASES(only_a_live_handle_of_the_right_kind_and_job_works, wrong_arguments_send_nothing,
      a_failed_join_says_why, a_process_can_be_in_64_jobs,
      one_thread_holds_a_job_at_a_time, a_rank_that_leaves_is_named)
