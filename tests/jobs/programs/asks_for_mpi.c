// Uses MPI only if it is there.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

int MPI_Init(int *, char ***) __attribute__((weak));

int main(void) {
  printf("weak %d, dlsym %d\n", MPI_Init != NULL, dlsym(RTLD_DEFAULT, "MPI_Init") != NULL);
  if (MPI_Init) MPI_Init(NULL, NULL);
}
