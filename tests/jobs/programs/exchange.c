// Messages in a ring, then collectives on the world, its halves and a copy.
// With an argument, that rank kills itself before the last barrier.
#include <errno.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
  int rank, size, sum;
  double out[8] = {0}, in[8];
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  int next = (rank + 1) % size, previous = (rank + size - 1) % size;

  MPI_Request requests[2];
  MPI_Status statuses[2];
  MPI_Irecv(in, 8, MPI_DOUBLE, MPI_ANY_SOURCE, 7, MPI_COMM_WORLD, &requests[0]);
  MPI_Isend(out, 8, MPI_DOUBLE, next, 7, MPI_COMM_WORLD, &requests[1]);
  MPI_Waitall(2, requests, statuses);
  MPI_Sendrecv(&rank, 1, MPI_INT, next, 9, &sum, 1, MPI_INT, previous, 9, MPI_COMM_WORLD, statuses);
  if (sum != previous || statuses[0].MPI_TAG != 9) return 1;

  MPI_Comm half, copy;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
  MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, half);
  MPI_Comm_free(&half);
  MPI_Comm_dup(MPI_COMM_WORLD, &copy);
  for (int step = 0; step < 5; step++) MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, copy);
  int ranks[64] = {0};
  if (rank == 0) MPI_Gather(MPI_IN_PLACE, -1, MPI_DATATYPE_NULL, ranks, 1, MPI_INT, 0, copy);
  else MPI_Gather(&rank, 1, MPI_INT, NULL, -1, MPI_DATATYPE_NULL, 0, copy);

  errno = EDOM;
  MPI_Send(out, 1, MPI_DOUBLE, MPI_PROC_NULL, 0, copy);
  if (rank == 0) printf("sum %d, last %d, errno %d\n", sum, ranks[size - 1], errno);
  if (argc > 1 && rank == atoi(argv[1])) raise(SIGKILL);
  MPI_Barrier(MPI_COMM_WORLD);
  return MPI_Finalize();
}
