// Runs the main function of a library that it loads as Python loads mpi4py.
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
  void *library = dlopen(argv[1], RTLD_LAZY | RTLD_LOCAL);
  if (!library) return puts(dlerror());
  return ((int (*)(int, char **))dlsym(library, "main"))(argc - 1, argv + 1);
}
