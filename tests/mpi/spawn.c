/* Spawns two jobs in turn and merges with each, so that the children meet through their parents. */
#include "check.h"

static MPI_Comm merged(MPI_Comm inter, int high) {
    MPI_Comm all;
    MPI_Intercomm_merge(inter, high, &all);
    all_talk_to_all(all);
    return all;
}

static MPI_Comm grown(MPI_Comm comm, char *program, char *generation, int children) {
    MPI_Comm inter;
    MPI_Comm_spawn(program, (char *[]){generation, NULL}, children, MPI_INFO_NULL, 0, comm, &inter, MPI_ERRCODES_IGNORE);
    return merged(inter, 0);
}

int main(int argc, char **argv) {
    MPI_Comm parent;
    int size;
    start(MPI_THREAD_SINGLE);
    MPI_Comm_get_parent(&parent);
    MPI_Comm all = argc == 1 ? grown(WORLD, argv[0], "first", 3) : merged(parent, 1);
    if (argc == 1 || !strcmp(argv[1], "first")) all = grown(all, argv[0], "second", 1);
    MPI_Comm_size(all, &size);
    CHECK(size == 6);
    MPI_Barrier(all);
    return finish();
}
