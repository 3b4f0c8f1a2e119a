// For STEPS steps, each rank works, exchanges borders with its neighbours in a ring, and joins a sum
// on a second communicator. Rank 2 works five times as long. They sleep, so that any machine will do.
#include <mpi.h>
#include <roctx.h>
#include <stdlib.h>
#include <unistd.h>

enum { BORDER = 64, LATE_RANK = 2 };

static void exchange(int left, int right) {
    static double out[BORDER], in[2][BORDER];
    MPI_Request requests[4];
    MPI_Irecv(in[0], BORDER, MPI_DOUBLE, left, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Irecv(in[1], BORDER, MPI_DOUBLE, right, 1, MPI_COMM_WORLD, &requests[1]);
    MPI_Isend(out, BORDER, MPI_DOUBLE, left, 1, MPI_COMM_WORLD, &requests[2]);
    MPI_Isend(out, BORDER, MPI_DOUBLE, right, 0, MPI_COMM_WORLD, &requests[3]);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
}

int main(int argc, char **argv) {
    int rank, size, steps = atoi(argv[1]);
    MPI_Comm solver;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_dup(MPI_COMM_WORLD, &solver);
    for (int step = 0; step < steps; step++) {
        double own = step, sum;
        roctxRangePushA("step");
        roctxRangePushA("forces");
        usleep(rank == LATE_RANK ? 25000 : 5000);
        roctxRangePop();
        exchange((rank + size - 1) % size, (rank + 1) % size);
        MPI_Allreduce(&own, &sum, 1, MPI_DOUBLE, MPI_SUM, solver);
        roctxRangePop();
    }
    return MPI_Finalize();
}
