// A profiling tool, which passes one call on by PMPI and one by dlsym.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>

static int reductions;

int MPI_Allreduce(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
  reductions++;
  return PMPI_Allreduce(in, out, count, type, op, comm);
}

int MPI_Barrier(MPI_Comm comm) {
  printf("the tool saw %d reductions\n", reductions);
  return ((int (*)(MPI_Comm))dlsym(RTLD_NEXT, "MPI_Barrier"))(comm);
}
