/* Every rank talks to every other, and then they reduce. For any number of ranks. */
#include "check.h"

int main(void) {
    int sum;
    start(MPI_THREAD_SINGLE);
    for (int round = 0; round < 3; round++) all_talk_to_all(WORLD);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK(sum == ranks * (ranks - 1) / 2);
    return finish();
}
