#include "check.h"

#include <poll.h>
#include <unistd.h>

enum { LONG = 3 << 20 };
static unsigned char outgoing[LONG], incoming[LONG];

static void all_sixty_bits_match_under_any_mask(void) {
    int value;
    mw_status status;
    send_int(next, MW_ALL_BITS, 1);
    send_int(next, 0x0123456789abcdef, 2);
    OK(mw_recv(job, MW_ANY_RANK, 0x0103050709000d0f, 0x00f0f0f0f0fff0f0, &value, sizeof value, MW_BYTES, &status));
    REQUIRE(value == 2 && status.bits == 0x0123456789abcdef && status.rank == previous);
    REQUIRE(status.len == sizeof value && status.error == MW_OK);
    OK(mw_recv(job, previous, 0, MW_ALL_BITS, &value, sizeof value, MW_BYTES, &status));
    REQUIRE(value == 1 && status.bits == MW_ALL_BITS);
}

static void every_mode_carries_every_size(void) {
    const size_t lengths[] = {0, 8, 5000, LONG};
    const mw_mode modes[] = {MW_STANDARD, MW_SYNCHRONOUS, MW_READY};
    for (size_t at = 0; at < COUNT(lengths) * COUNT(modes); at++) {
        const size_t len = lengths[at / COUNT(modes)];
        mw_request requests[3] = {MW_NULL};
        mw_status statuses[3];
        memset(outgoing, (int)at + 1, len);
        OK(mw_irecv(job, previous, at, 0, incoming, LONG, MW_BYTES, &requests[1]));
        OK(mw_barrier(job, all));
        OK(mw_isend(job, next, at, outgoing, len, MW_BYTES, modes[at % COUNT(modes)], &requests[2]));
        OK(mw_wait_all(job, 3, requests, statuses));
        REQUIRE(requests[1] == MW_NULL && requests[2] == MW_NULL);
        REQUIRE(statuses[1].len == len && statuses[2].rank == next && !memcmp(incoming, outgoing, len));
    }
}

static void a_synchronous_send_waits_for_its_receive(void) {
    int value = 7;
    bool done;
    mw_request request;
    OK(mw_isend(job, next, 1, &value, sizeof value, MW_BYTES, MW_SYNCHRONOUS, &request));
    OK(mw_probe(job, previous, 1, 0, NULL));
    OK(mw_barrier(job, all));
    OK(mw_test(job, &request, &done, NULL));
    REQUIRE(!done && request != MW_NULL);
    OK(mw_barrier(job, all));
    REQUIRE(recv_int(previous, 1) == 7);
    while (!done) OK(mw_test(job, &request, &done, NULL));
    REQUIRE(request == MW_NULL);
}

static void probes_describe_and_matched_probes_take(void) {
    bool found;
    int value;
    mw_status status;
    mw_message first, second;
    mw_request request;
    OK(mw_iprobe(job, previous, 9, 0, &found, &status));
    OK(mw_improbe(job, previous, 9, 0, &first, &status));
    REQUIRE(!found && first == MW_NULL);
    for (value = 1; value <= 3; value++) send_int(next, 2, value);
    while (!found) OK(mw_iprobe(job, MW_ANY_RANK, 2, 0, &found, &status));
    REQUIRE(status.rank == previous && status.len == sizeof value);
    OK(mw_mprobe(job, previous, 2, 0, &first, &status));
    do OK(mw_improbe(job, previous, 2, 0, &second, NULL));
    while (second == MW_NULL);
    REQUIRE(recv_int(previous, 2) == 3);

    mw_message stale = second;
    FAILS(ARGUMENT, "`buffer` is NULL", mw_mrecv(job, &second, NULL, sizeof value, MW_BYTES, NULL));
    OK(mw_mrecv(job, &second, &value, sizeof value, MW_BYTES, &status));
    REQUIRE(value == 2 && status.bits == 2);
    FAILS(HANDLE, "names no message", mw_mrecv(job, &stale, &value, sizeof value, MW_BYTES, NULL));
    OK(mw_imrecv(job, &first, &value, sizeof value, MW_BYTES, &request));
    OK(mw_wait(job, &request, NULL));
    REQUIRE(value == 1 && first == MW_NULL);
}

static void truncation_is_told_however_early_it_is_known(void) {
    char room[3][4] = {"...", "...", "..."};
    mw_request requests[3];
    mw_status statuses[3];
    OK(mw_irecv(job, previous, 3, 0, room[0], 2, MW_BYTES, &requests[0]));
    OK(mw_barrier(job, all));
    for (int at = 0; at < 3; at++) OK(mw_send(job, next, 3, "abcdef", 6, MW_BYTES, MW_STANDARD));
    send_int(next, 4, 0);
    recv_int(previous, 4);
    OK(mw_irecv(job, previous, 3, 0, room[1], 2, MW_BYTES, &requests[1]));
    OK(mw_isend(job, rank, 4, NULL, 0, MW_BYTES, MW_STANDARD, &requests[2]));
    FAILS(TRUNCATED, "cut to fit", mw_wait_all(job, 3, requests, statuses));
    REQUIRE(requests[2] == MW_NULL && statuses[2].error == MW_OK);
    FAILS(TRUNCATED, "cut to fit", mw_recv(job, previous, 3, 0, room[2], 2, MW_BYTES, &statuses[2]));
    for (int at = 0; at < 3; at++)
        REQUIRE(!strcmp(room[at], "ab.") && statuses[at].len == 6 && statuses[at].error == MW_ERROR_TRUNCATED);
    OK(mw_recv(job, rank, 4, 0, NULL, 0, MW_BYTES, NULL));
}

static void a_cancel_loses_no_message(void) {
    int value = 0;
    bool cancelled;
    mw_request request;
    mw_status status;
    OK(mw_irecv(job, rank, 5, 0, &value, sizeof value, MW_BYTES, &request));
    OK(mw_cancel(job, &request, &cancelled, &status));
    REQUIRE(cancelled && request == MW_NULL && status.rank == MW_ANY_RANK);

    send_int(rank, 5, 50);
    OK(mw_probe(job, rank, 5, 0, NULL));
    OK(mw_irecv(job, rank, 5, 0, &value, sizeof value, MW_BYTES, &request));
    OK(mw_cancel(job, &request, &cancelled, &status));
    REQUIRE(!cancelled && value == 50 && status.rank == rank);

    memset(outgoing, 5, LONG);
    OK(mw_isend(job, next, 6, outgoing, LONG, MW_BYTES, MW_SYNCHRONOUS, &request));
    OK(mw_cancel(job, &request, &cancelled, NULL));
    memset(outgoing, 0, LONG);
    OK(mw_barrier(job, all));
    OK(mw_recv(job, previous, 6, 0, incoming, LONG, MW_BYTES, NULL));
    REQUIRE(!cancelled && incoming[0] == 5 && incoming[LONG - 1] == 5);
}

static void waiting_for_any_takes_the_one_that_ends(void) {
    int values[2];
    mw_request requests[2];
    size_t index;
    for (int at = 0; at < 2; at++) OK(mw_irecv(job, rank, 10 + at, 0, &values[at], sizeof(int), MW_BYTES, &requests[at]));
    for (size_t at = 2; at-- > 0;) {
        send_int(rank, 10 + at, (int)at + 100);
        OK(mw_progress(job));
        OK(mw_wait_any(job, 2, requests, &index, NULL));
        REQUIRE(index == at && values[at] == (int)at + 100 && requests[at] == MW_NULL);
    }
    FAILS(HANDLE, "all are MW_NULL", mw_wait_any(job, 2, requests, &index, NULL));
}

static void a_timeout_loses_nothing(void) {
    int value = 12;
    mw_request request;
    OK(mw_set_timeout(job, 0.01));
    FAILS(TIMEOUT, "no message", mw_recv(job, rank, 12, 0, &value, sizeof value, MW_BYTES, NULL));
    FAILS(TIMEOUT, "no message", mw_probe(job, rank, 12, 0, NULL));
    FAILS(TIMEOUT, "send", mw_send(job, rank, 12, &value, sizeof value, MW_BYTES, MW_SYNCHRONOUS));
    OK(mw_irecv(job, rank, 13, 0, &value, sizeof value, MW_BYTES, &request));
    FAILS(TIMEOUT, "given up", mw_wait(job, &request, NULL));
    FAILS(STATE, "1 left", mw_leave(&job));
    mw_request both[2] = {MW_NULL, request};
    send_int(rank, 15, 15);
    OK(mw_irecv(job, rank, 15, 0, NULL, 0, MW_BYTES, &both[0]));
    FAILS(TRUNCATED, "cut", mw_wait_all(job, 2, both, NULL));
    REQUIRE(both[0] == MW_NULL && both[1] == request);
    OK(mw_set_timeout(job, -1));
    send_int(rank, 13, 13);
    OK(mw_wait(job, &request, NULL));
    REQUIRE(value == 13 && recv_int(rank, 12) == 12);
}

static void a_rank_sleeps_until_its_message_comes(void) {
    struct pollfd wake = {.events = POLLIN};
    mw_request request;
    int value, turns = 0;
    bool done, may;
    FAILS(ARGUMENT, "fd", mw_wake_fd(job, NULL));
    OK(mw_wake_fd(job, &wake.fd));
    OK(mw_irecv(job, previous, 14, 0, &value, sizeof value, MW_BYTES, &request));
    if (rank == 0) usleep(100000), send_int(next, 14, 14);
    for (; OK(mw_test(job, &request, &done, NULL)), !done; turns++) {
        OK(mw_may_sleep(job, &may));
        if (may) poll(&wake, 1, -1);
    }
    if (rank != 0) send_int(next, 14, value);
    REQUIRE(value == 14 && turns < 100 && close(wake.fd) == 0);
}

CASES(all_sixty_bits_match_under_any_mask, every_mode_carries_every_size,
      a_synchronous_send_waits_for_its_receive, probes_describe_and_matched_probes_take,
      truncation_is_told_however_early_it_is_known, a_cancel_loses_no_message,
      waiting_for_any_takes_the_one_that_ends, a_timeout_loses_nothing, a_rank_sleeps_until_its_message_comes)
