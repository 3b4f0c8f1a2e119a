// Rank 1 computes for longer before each collective.
#include <mpi.h>
#include <roctx.h>
#include <unistd.h>

int main(int count, char **arguments) {
    int rank, sum;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int step = 0; step < 10; step++) {
        roctxRangePush("compute");
        usleep(rank == 1 ? 100000 : 5000);
        roctxRangePop();
        MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
