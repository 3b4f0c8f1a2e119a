/* Deletes a library that it has loaded, as JIT compilers do, and dies without any clean-up. */
#include <dlfcn.h>
#include <unistd.h>

int main(int argc, char **argv) {
    void (*function)(void) = dlsym(dlopen(argv[1], RTLD_NOW), "first_plugin");
    for (int round = 0; round < 4; round++) function();
    unlink(argv[1]);
    function();
    _exit(0);
}
