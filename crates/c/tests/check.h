/* What the C tests share. Each is a job of three ranks, unless it says otherwise. */
#define _GNU_SOURCE
#include <matchwire.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(holds) require(holds, __FILE__, __LINE__, #holds)
#define OK(call) REQUIRE((call) == MW_OK)
/* The call returns MW_ERROR_##code, with these words in its message. */
#define FAILS(code, words, call) REQUIRE((call) == MW_ERROR_##code && strstr(mw_last_error(), words))
#define COUNT(array) (sizeof(array) / sizeof *(array))

static mw_job job;
static mw_group all;
static uint32_t rank, size, next, previous;

static inline void require(bool holds, const char *file, int line, const char *what) {
    if (holds) return;
    fprintf(stderr, "%s:%d: on rank %u, not %s\nlast error: %s\n", file, line, rank, what, mw_last_error());
    exit(EXIT_FAILURE);
}

/* For a job that has been joined. */
static inline void meet(void) {
    OK(mw_rank(job, &rank));
    OK(mw_size(job, &size));
    OK(mw_group_of_all(job, &all));
    next = (rank + 1) % size;
    previous = (rank + size - 1) % size;
}

static inline int run(void (*const *cases)(void), size_t count) {
    OK(mw_join(&job));
    meet();
    REQUIRE(size == 3);
    for (size_t at = 0; at < count; at++) {
        cases[at]();
        OK(mw_barrier(job, all));
    }
    OK(mw_leave(&job));
    REQUIRE(job == MW_NULL);
    return EXIT_SUCCESS;
}

#define CASES(...)                                      \
    int main(void) {                                    \
        void (*const cases[])(void) = {__VA_ARGS__};    \
        return run(cases, COUNT(cases));                \
    }

static inline mw_reduction builtin(mw_op op, mw_type element) {
    mw_reduction reduction;
    OK(mw_reduction_builtin(job, op, element, &reduction));
    return reduction;
}

static inline void send_int(uint32_t to, uint64_t bits, int value) {
    OK(mw_send(job, to, bits, &value, sizeof value, MW_BYTES, MW_STANDARD));
}

static inline int recv_int(uint32_t from, uint64_t bits) {
    int value;
    OK(mw_recv(job, from, bits, 0, &value, sizeof value, MW_BYTES, NULL));
    return value;
}
