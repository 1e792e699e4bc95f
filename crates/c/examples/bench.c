/* Times libmatchwire between two ranks, with the rounds and the method of `matchwire bench`: each row
 * is the median of 15 batches of at least 5 ms, and each round checks the data that it moved.
 *
 *     cc -O2 bench.c $(pkg-config --cflags --libs matchwire) -o bench
 *     matchwire run -n 2 ./bench [NAME [BYTES]...]...
 */
#define _POSIX_C_SOURCE 200809L
#include <ctype.h>
#include <matchwire.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { KIB = 1 << 10, MIB = 1 << 20, LINE = 64, WINDOW = 64, BATCHES = 15 };
enum { DATA, CONTROL };
static const double BATCH_NS = 5e6;

static mw_job job;
static mw_group both;
static uint32_t rank, other;

/* What one row works on. The handles that it does not use stay null. */
typedef struct {
    size_t bytes, memory, count, side;
    unsigned char *outgoing, *incoming, *inbox, stamp;
    uint64_t *wanted;
    mw_layout layout;
    mw_region source, target;
    mw_descriptor theirs;
    mw_reduction sum;
    mw_exchanger exchanger;
} Row;

static _Noreturn void die(const char *why) {
    fprintf(stderr, "bench: %s\n", why);
    exit(EXIT_FAILURE);
}

static inline void check(mw_error code) {
    if (code != MW_OK) die(mw_last_error());
}

static inline void require_right(bool is_right) {
    if (!is_right) die("wrong data has arrived");
}

/* Not zeroes, which would all be one page until they were written. */
static void *ones(size_t bytes) {
    void *memory = malloc(bytes);
    if (!memory) die("out of memory");
    return memset(memory, 1, bytes);
}

static void provide(Row *row, size_t memory) {
    row->memory = memory;
    row->outgoing = ones(memory);
    row->incoming = ones(memory);
}

static size_t window(size_t bytes, size_t least) {
    size_t fits = 16 * MIB / bytes;
    return fits < least ? least : fits > WINDOW ? WINDOW : fits;
}

static void stamp_ends(unsigned char *message, size_t len, unsigned char stamp) {
    message[0] = message[len - 1] = stamp;
}

static void require_ends(const unsigned char *message, size_t len, unsigned char stamp) {
    require_right(message[0] == stamp && message[len - 1] == stamp);
}

static void set_up_latency(Row *row) { provide(row, row->bytes); }

static size_t latency(Row *row) {
    const size_t bytes = row->bytes;
    unsigned char *outgoing = row->outgoing, *incoming = row->incoming, stamp = row->stamp;
    for (uint32_t sender = 0; sender < 2; sender++) {
        if (sender == rank) {
            for (size_t at = 0; at < bytes; at += LINE) outgoing[at] = stamp;
            check(mw_send(job, other, DATA, outgoing, bytes, MW_BYTES, MW_STANDARD));
        } else {
            unsigned char wrong = 0;
            check(mw_recv(job, other, DATA, 0, incoming, bytes, MW_BYTES, NULL));
            for (size_t at = 0; at < bytes; at += LINE) wrong |= incoming[at] ^ stamp;
            require_right(!wrong);
        }
    }
    return 2;
}

static void set_up_window(Row *row) {
    row->count = window(row->bytes, 4);
    provide(row, row->count * row->bytes);
}

static size_t one_way_window(Row *row) {
    const size_t bytes = row->bytes, count = row->count;
    unsigned char *outgoing = row->outgoing, *incoming = row->incoming, stamp = row->stamp;
    mw_request requests[WINDOW];
    if (rank == 0) {
        for (size_t at = 0; at < count; at++, outgoing += bytes) {
            stamp_ends(outgoing, bytes, stamp);
            check(mw_isend(job, other, DATA, outgoing, bytes, MW_BYTES, MW_STANDARD, &requests[at]));
        }
        check(mw_wait_all(job, count, requests, NULL));
        check(mw_recv(job, other, CONTROL, 0, NULL, 0, MW_BYTES, NULL));
    } else {
        for (size_t at = 0; at < count; at++)
            check(mw_irecv(job, other, DATA, 0, incoming + at * bytes, bytes, MW_BYTES, &requests[at]));
        check(mw_wait_all(job, count, requests, NULL));
        for (size_t at = 0; at < count; at++) require_ends(incoming + at * bytes, bytes, stamp);
        check(mw_send(job, other, CONTROL, NULL, 0, MW_BYTES, MW_STANDARD));
    }
    return count;
}

/* A column of doubles, in a matrix that is five wide. */
static void set_up_column(Row *row) {
    check(mw_layout_byte_vector(job, row->bytes / 8, 8, 40, MW_BYTES, &row->layout));
    provide(row, 5 * row->bytes - 32);
}

static size_t column(Row *row) {
    for (uint32_t sender = 0; sender < 2; sender++) {
        if (sender == rank) {
            stamp_ends(row->outgoing, row->memory, row->stamp);
            check(mw_send(job, other, DATA, row->outgoing, 1, row->layout, MW_STANDARD));
        } else {
            check(mw_recv(job, other, DATA, 0, row->incoming, 1, row->layout, NULL));
            require_ends(row->incoming, row->memory, row->stamp);
        }
    }
    return 2;
}

static void set_up_put(Row *row) {
    void *source, *target;
    mw_descriptor descriptors[2];
    row->count = window(row->bytes, 1);
    check(mw_region_allocate(job, row->bytes, &source, &row->source));
    check(mw_region_allocate(job, row->count * row->bytes, &target, &row->target));
    check(mw_region_describe(job, row->target, &descriptors[rank]));
    check(mw_allgather(job, both, &descriptors[rank], descriptors, sizeof *descriptors));
    row->outgoing = memset(source, 1, row->bytes);
    row->inbox = target;
    row->theirs = descriptors[other];
}

static inline void put(Row *row, size_t at) {
    const mw_place place = {&row->theirs, at * row->bytes, MW_BYTES};
    const uint64_t stamp = row->stamp;
    if (row->bytes == sizeof stamp) {
        check(mw_put(job, &stamp, sizeof stamp, &place, MW_NO_ID, at));
    } else {
        memcpy(row->outgoing + row->bytes - sizeof stamp, &stamp, sizeof stamp);
        check(mw_put_part(job, &(mw_part){row->source, 0, row->bytes, MW_BYTES}, &place, MW_NO_ID, at));
    }
}

static inline void await_put(Row *row, size_t at) {
    mw_completion arrival;
    uint64_t stamp;
    check(mw_completion_wait(job, MW_REMOTE, MW_ANY_RANK, &arrival));
    memcpy(&stamp, row->inbox + (at + 1) * row->bytes - sizeof stamp, sizeof stamp);
    require_right(arrival.id == at && stamp == row->stamp);
}

static size_t put_latency(Row *row) {
    for (uint32_t sender = 0; sender < 2; sender++) sender == rank ? put(row, 0) : await_put(row, 0);
    return 2;
}

static size_t put_rate(Row *row) {
    mw_completion answer;
    for (size_t at = 0; at < row->count; at++) rank == 0 ? put(row, at) : await_put(row, at);
    check(rank == 0 ? mw_completion_wait(job, MW_REMOTE, MW_ANY_RANK, &answer) : mw_notify(job, other, 0));
    return row->count;
}

static void set_up_allreduce(Row *row) {
    provide(row, row->bytes);
    row->count = row->bytes / sizeof(double);
    for (size_t at = 0; at < row->count; at++) ((double *)row->outgoing)[at] = 1;
    check(mw_reduction_builtin(job, MW_SUM, MW_DOUBLE, &row->sum));
}

static size_t allreduce(Row *row) {
    double *input = (double *)row->outgoing, *output = (double *)row->incoming;
    const double total = 2.0 * row->stamp + 1000;
    input[0] = input[row->count - 1] = row->stamp + 1000.0 * rank;
    check(mw_allreduce(job, both, input, output, row->count, row->sum));
    require_right(output[0] == total && output[row->count - 1] == total);
    return 1;
}

/* Each rank holds half the rows of a square grid, and wants half the columns, in about so many bytes. */
static void set_up_transpose(Row *row) {
    size_t side = 2;
    while ((side + 2) * (side + 2) / 2 * sizeof(double) <= row->bytes) side += 2;
    row->side = side;
    const size_t count = row->count = side * side / 2;
    provide(row, row->bytes = count * sizeof(double));
    uint64_t *held = ones(row->bytes);
    row->wanted = ones(row->bytes);
    for (size_t at = 0; at < count; at++) {
        ((double *)row->outgoing)[at] = (double)(held[at] = rank * count + at);
        row->wanted[at] = at % side * side + rank * side / 2 + at / side;
    }
    mw_map map;
    check(mw_map_create(job, both, held, count, row->wanted, count, &map));
    check(mw_exchanger_create(job, map, sizeof(double), &row->exchanger));
    check(mw_map_free(job, &map));
    free(held);
    check(mw_exchange(job, row->exchanger, row->outgoing, count, row->incoming, count));
    for (size_t at = 0; at < count; at++) require_right(((double *)row->incoming)[at] == (double)row->wanted[at]);
}

/* One cell that each rank wants of the other's is stamped. */
static size_t transpose(Row *row) {
    double *held = (double *)row->outgoing, *wanted = (double *)row->incoming;
    const size_t last = row->count - 1, half = row->side / 2;
    held[rank == 0 ? last : 0] = row->stamp;
    check(mw_exchange(job, row->exchanger, held, row->count, wanted, row->count));
    require_right(wanted[rank == 0 ? half : last - half] == row->stamp);
    return 1;
}

static void tear_down(Row *row) {
    check(mw_barrier(job, both));
    if (row->layout) check(mw_layout_free(job, &row->layout));
    if (row->sum) check(mw_reduction_free(job, &row->sum));
    if (row->exchanger) check(mw_exchanger_free(job, &row->exchanger));
    if (row->source) {
        check(mw_region_free(job, &row->source));
        check(mw_region_free(job, &row->target));
    } else {
        free(row->outgoing);
    }
    free(row->incoming);
    free(row->wanted);
}

typedef struct {
    const char *name;
    void (*set_up)(Row *);
    /* Returns how many messages were timed. */
    size_t (*round)(Row *);
    size_t usual_sizes[3];
} Benchmark;

static const Benchmark BENCHMARKS[] = {
    {"latency", set_up_latency, latency, {8, 4 * KIB, MIB}},
    {"rate", set_up_window, one_way_window, {8, 256, 4 * KIB}},
    {"bandwidth", set_up_window, one_way_window, {64 * KIB, MIB, 16 * MIB}},
    {"layout.column", set_up_column, column, {800, 80000}},
    {"put.latency", set_up_put, put_latency, {8, 4 * KIB, MIB}},
    {"put.rate", set_up_put, put_rate, {8, 4 * KIB, MIB}},
    {"coll.allreduce", set_up_allreduce, allreduce, {8, 16 * KIB, MIB}},
    {"exchange.transpose", set_up_transpose, transpose, {4 * KIB, 4000000}},
};
enum { BENCHMARK_COUNT = sizeof BENCHMARKS / sizeof *BENCHMARKS };

static double now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

/* Gives the time per message, and returns whether it was too short on either rank. */
static bool batch(const Benchmark *benchmark, Row *row, size_t rounds, double *each_ns) {
    size_t messages = 0;
    const double start = now_ns();
    while (rounds--) {
        row->stamp++;
        messages += benchmark->round(row);
    }
    const double elapsed = now_ns() - start;
    *each_ns = elapsed / (double)messages;
    bool is_short[2];
    is_short[rank] = elapsed < BATCH_NS;
    check(mw_allgather(job, both, &is_short[rank], is_short, sizeof *is_short));
    return is_short[0] || is_short[1];
}

static int ascending(const void *left, const void *right) {
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static void measure(const Benchmark *benchmark, size_t bytes) {
    Row row = {.bytes = bytes, .stamp = 1};
    double samples[BATCHES];
    size_t rounds = 1;
    benchmark->set_up(&row);
    while (batch(benchmark, &row, rounds, samples)) rounds *= 2;
    for (int at = 0; at < BATCHES; at++) batch(benchmark, &row, rounds, &samples[at]);
    qsort(samples, BATCHES, sizeof *samples, ascending);
    const double median = samples[BATCHES / 2];
    if (rank == 0) printf("%-20s%12zu%14.1f%9.2f\n", benchmark->name, row.bytes, median, (double)row.bytes / median);
    tear_down(&row);
}

static void measure_usual(const Benchmark *benchmark) {
    for (int at = 0; at < 3 && benchmark->usual_sizes[at]; at++) measure(benchmark, benchmark->usual_sizes[at]);
}

static const Benchmark *named(const char *name) {
    for (int at = 0; at < BENCHMARK_COUNT; at++)
        if (strcmp(name, BENCHMARKS[at].name) == 0) return &BENCHMARKS[at];
    die("the names are latency, rate, bandwidth, layout.column, put.latency, put.rate, coll.allreduce "
        "and exchange.transpose");
}

static size_t size_from(const char *text) {
    char *unit;
    const size_t number = strtoull(text, &unit, 10);
    const size_t scale = tolower(*unit) == 'k' ? KIB : tolower(*unit) == 'm' ? MIB : 1;
    if (unit[scale > 1] || number == 0 || number > 1024 * MIB / scale || number * scale % 8)
        die("a size is a multiple of 8 bytes up to 1024m, such as 8, 64k or 1m");
    return number * scale;
}

int main(int count, char **words) {
    uint32_t size;
    check(mw_join(&job));
    check(mw_group_of_all(job, &both));
    check(mw_group_position(job, both, &rank, &size));
    if (size != 2) die("start it with: matchwire run -n 2");
    other = rank ^ 1;

    if (rank == 0) printf("%-20s%12s%14s%9s\n", "benchmark", "bytes", "ns/message", "GB/s");
    for (int at = 0; count == 1 && at < BENCHMARK_COUNT; at++) measure_usual(&BENCHMARKS[at]);
    for (int at = 1; at < count;) {
        const Benchmark *benchmark = named(words[at++]);
        const int first = at;
        while (at < count && isdigit((unsigned char)*words[at])) measure(benchmark, size_from(words[at++]));
        if (at == first) measure_usual(benchmark);
    }
    check(mw_leave(&job));
}
