/* Passes a number round the ranks, each of which adds its own.
 *
 *     cc ring.c $(pkg-config --cflags --libs matchwire) -o ring && matchwire run -n 4 ./ring
 */
#include <matchwire.h>
#include <stdio.h>
#include <stdlib.h>

static void check(mw_error code) {
    if (code != MW_OK) {
        fprintf(stderr, "ring: %s\n", mw_last_error());
        exit(EXIT_FAILURE);
    }
}

int main(void) {
    const uint64_t bits = 0x2a;
    mw_job job;
    uint32_t rank, size, sum = 0;
    check(mw_join(&job));
    check(mw_rank(job, &rank));
    check(mw_size(job, &size));
    const uint32_t next = (rank + 1) % size, previous = (rank + size - 1) % size;

    if (rank != 0) check(mw_recv(job, previous, bits, 0, &sum, sizeof sum, MW_BYTES, NULL));
    sum += rank;
    check(mw_send(job, next, bits, &sum, sizeof sum, MW_BYTES, MW_STANDARD));
    if (rank == 0) {
        check(mw_recv(job, previous, bits, 0, &sum, sizeof sum, MW_BYTES, NULL));
        printf("the %u ranks add up to %u\n", size, sum);
    }
    check(mw_leave(&job));
}
