/* A job of an MPI communicator, whose ranks are those of the world in reverse. */
#include "check.h"

#include <mpi.h>

int main(void) {
    int world_rank;
    MPI_Comm reversed;
    FAILS(JOIN, "MPI_Init", mw_join_mpi((uintptr_t)MPI_COMM_WORLD, &job));
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
    MPI_Comm_split(MPI_COMM_WORLD, 0, -world_rank, &reversed);
    FAILS(JOIN, "null", mw_join_mpi((uintptr_t)MPI_COMM_NULL, &job));
    OK(mw_join_mpi((uintptr_t)reversed, &job));
    MPI_Comm_free(&reversed);

    meet();
    send_int(next, 0, world_rank);
    REQUIRE(size == 3 && recv_int(previous, 0) == 2 - (int)previous);
    OK(mw_leave(&job));
    return MPI_Finalize();
}
