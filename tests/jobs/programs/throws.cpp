// An error handler throws through MPI_Send, as MPI's own C++ bindings do.
#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <mpi.h>

#include <cstdio>

static int errors;

static void handler(MPI_Comm *, int *code, ...) {
  errors++;
  throw *code;
}

int main() {
  MPI_Init(nullptr, nullptr);
  MPI_Errhandler thrower;
  MPI_Comm_create_errhandler(handler, &thrower);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, thrower);
  try {
    MPI_Send(&errors, 1, MPI_DATATYPE_NULL, 0, 0, MPI_COMM_WORLD);
  } catch (int) {
    std::printf("caught after %d error\n", errors);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  return MPI_Finalize();
}
