/* mpi_probes CALLS: the cheapest traced call of MPI that has exactly two arguments in a trace,
 * `comm` and `comm_size`. Its end has a result. */
#include <mpi.h>
#include <stdlib.h>

#include "event_cost.h"

static void probes(long calls) {
    int is_there;
    for (long i = 0; i < calls; i++)
        MPI_Iprobe(MPI_PROC_NULL, MPI_ANY_TAG, MPI_COMM_WORLD, &is_there, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    measure(probes, atol(argv[1]));
    return MPI_Finalize();
}
