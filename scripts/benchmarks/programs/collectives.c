// Calls MPI_Allreduce COUNT times, and prints the nanoseconds of CPU time per call.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double cpu_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int count = atoi(argv[1]), sum;
    double start = cpu_ns();
    for (int i = 0; i < count; i++) MPI_Allreduce(&i, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("%f\n", (cpu_ns() - start) / count);
    return MPI_Finalize();
}
