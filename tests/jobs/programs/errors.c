/* Makes one call that succeeds and one that fails, and prints what they return. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    printf("%d\n", MPI_Send(&argc, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD));
    printf("%d\n", MPI_Send(&argc, 1, MPI_INT, 99, 0, MPI_COMM_WORLD));
    return MPI_Finalize();
}
