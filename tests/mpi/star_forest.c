/* What `matchwire bench exchange` does, with PETSc's star forest: the same patterns, checks and
 * batches. For each count of indices in its arguments, it prints the median nanoseconds of an
 * exchange and of two set-ups: `setup` matches both lists through a directory, and `layout` is told
 * that the ranks hold consecutive blocks, where they do. For two ranks. */
#include <math.h>
#include <petscsf.h>
#include <stdint.h>

#include "check.h"

enum { BATCHES = 15, STAMPED = 16 };

static PetscInt side, held_count, wanted_count, *held, *wanted;
static double *source, *target;
static PetscInt probes[4 * STAMPED], probe_count, stamped[STAMPED], stamped_count, stamp_every;
static PetscSF forest;

static PetscInt first_row(int of) { return side * of / ranks; }

static void halo(void) {
    for (PetscInt row = first_row(rank) - 1; row <= first_row(rank + 1); row++)
        for (PetscInt column = -1; column <= side; column++)
            wanted[wanted_count++] = (row + side) % side * side + (column + side) % side;
}

static void transpose(void) {
    for (PetscInt column = first_row(rank); column < first_row(rank + 1); column++)
        for (PetscInt row = 0; row < side; row++) wanted[wanted_count++] = row * side + column;
}

static void permutation(void) {
    uint64_t count = (uint64_t)side * side;
    int bits = 64 - __builtin_clzll(count);
    for (PetscInt at = 0; at < held_count; at++) {
        uint64_t index = held[at];
        do {
            for (int round = 0; round < 4; round++) {
                index = (index * 0x9e3779b97f4a7c15 + 1) & ((UINT64_C(1) << bits) - 1);
                index ^= index >> (bits + 1) / 2;
            }
        } while (index >= count);
        wanted[wanted_count++] = index;
    }
}

static void shuffle(void) {
    permutation();
    CHECK(!PetscArraycpy(held, wanted, held_count));
    wanted_count = 0;
    permutation();
}

static void set_up(int matches) {
    PetscLayout layout;
    CHECK(!PetscSFDestroy(&forest));
    CHECK(!PetscLayoutCreateFromSizes(WORLD, held_count, side * side, 1, &layout));
    if (matches) {
        CHECK(!PetscSFCreateByMatchingIndices(layout, held_count, held, NULL, 0, wanted_count, wanted, NULL, 0, NULL, &forest));
    } else {
        CHECK(!PetscSFCreate(WORLD, &forest));
        CHECK(!PetscSFSetGraphLayout(forest, layout, wanted_count, NULL, PETSC_OWN_POINTER, wanted));
    }
    CHECK(!PetscSFSetUp(forest));
    CHECK(!PetscLayoutDestroy(&layout));
}

static void set_up_by_matching(void) { set_up(1); }
static void set_up_by_layout(void) { set_up(0); }

static void exchange(void) {
    static double stamp;
    stamp++;
    for (PetscInt at = 0; at < stamped_count; at++) source[stamped[at]] = held[stamped[at]] + stamp;
    CHECK(!PetscSFBcastBegin(forest, MPI_DOUBLE, source, target, MPI_REPLACE));
    CHECK(!PetscSFBcastEnd(forest, MPI_DOUBLE, source, target, MPI_REPLACE));
    for (PetscInt probe = 0; probe < probe_count; probe++)
        CHECK(target[probes[probe]] == wanted[probes[probe]] + stamp);
}

static void check_everything(void) {
    for (PetscInt at = 0; at < wanted_count; at++) target[at] = -1;
    exchange();
    for (PetscInt at = 0; at < wanted_count; at++) CHECK(wanted[at] % stamp_every == 0 || target[at] == wanted[at]);
}

static double batch(void (*round)(void), long rounds) {
    MPI_Barrier(WORLD);
    double begun = MPI_Wtime();
    for (long done = 0; done < rounds; done++) round();
    return MPI_Wtime() - begun;
}

static void time_it(const char *what, const char *pattern, const char *indices, void (*round)(void)) {
    PetscReal times[BATCHES];
    long rounds = 1;
    for (;; rounds *= 2) {
        int is_short = batch(round, rounds) < 0.005;
        MPI_Allreduce(MPI_IN_PLACE, &is_short, 1, MPI_INT, MPI_LOR, WORLD);
        if (!is_short) break;
    }
    for (int at = 0; at < BATCHES; at++) times[at] = batch(round, rounds) / rounds * 1e9;
    check_everything();
    CHECK(!PetscSortReal(BATCHES, times));
    if (rank == 0) printf("%s.%s.%s %.1f\n", what, pattern, indices, times[BATCHES / 2]);
}

static void run(const char *pattern, void (*want)(void), const char *indices) {
    side = lround(sqrt(atof(indices)));
    held_count = (first_row(rank + 1) - first_row(rank)) * side;
    PetscInt most = held_count + 4 * side + 4;
    CHECK(!PetscMalloc4(held_count, &held, most, &wanted, held_count, &source, most, &target));
    for (PetscInt at = 0; at < held_count; at++) held[at] = first_row(rank) * side + at;
    wanted_count = probe_count = stamped_count = 0;
    want();
    stamp_every = side * side / STAMPED + 1;
    for (PetscInt at = 0; at < held_count; at++) {
        source[at] = held[at];
        if (held[at] % stamp_every == 0) stamped[stamped_count++] = at;
    }
    for (PetscInt at = 0; at < wanted_count && probe_count < 4 * STAMPED; at++)
        if (wanted[at] % stamp_every == 0) probes[probe_count++] = at;

    time_it("setup", pattern, indices, set_up_by_matching);
    if (want != shuffle) time_it("layout", pattern, indices, set_up_by_layout);
    time_it("exchange", pattern, indices, exchange);
    CHECK(!PetscSFDestroy(&forest));
    CHECK(!PetscFree4(held, wanted, source, target));
}

int main(int count, char **arguments) {
    start(MPI_THREAD_SINGLE);
    CHECK(!PetscInitializeNoArguments());
    for (int at = 1; at < count; at++) {
        run("halo", halo, arguments[at]);
        run("transpose", transpose, arguments[at]);
        run("random", permutation, arguments[at]);
        run("shuffled", shuffle, arguments[at]);
    }
    CHECK(!PetscFinalize());
    return finish();
}
