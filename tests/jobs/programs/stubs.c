// What serial builds link to in place of MPI.
#include <stdio.h>

int MPI_Init(int *count, char ***arguments) { return puts("the stub ran") < 0; }
