/* Rank 1 vanishes, and mpirun is told not to mind. Rank 0 must not wait for ever. */
#include <unistd.h>

#include "check.h"

int main(void) {
    start(MPI_THREAD_SINGLE);
    if (rank == 1) _exit(0);
    MPI_Ssend(&rank, 1, MPI_INT, 1, 0, WORLD);
    return finish();
}
