/* late CODE_OBJECT LIBRARY...
 *
 * Reaches HIP as Triton does: dlopen with RTLD_LOCAL, then hipGetProcAddress. Each library runs
 * one kernel, the first for 1001 ns, the second for 1002. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <takes.h>

enum { HIP_VERSION = 603 };

static void *function(void *library, const char *name) {
    int (*get)(const char *, void **, int, uint64_t, void *) = dlsym(library, "hipGetProcAddress");
    void *found = NULL;
    if (!get || get(name, &found, HIP_VERSION, 0, NULL) != 0 || !found) {
        fprintf(stderr, "no %s\n", name);
        exit(1);
    }
    return found;
}

#define CALL(name, ...)                                          \
    if (((int (*)())function(library, #name))(__VA_ARGS__) != 0) \
    return fprintf(stderr, #name " failed\n"), 1

int main(int argc, char **argv) {
    for (int i = 2; i < argc; i++) {
        void *library = dlopen(argv[i], RTLD_NOW | RTLD_LOCAL), *module, *kernel;
        if (!library) return fprintf(stderr, "%s\n", dlerror()), 1;
        uint64_t duration = takes_ns(999 + i);
        void *arguments[] = {&duration};
        CALL(hipModuleLoad, &module, argv[1]);
        CALL(hipModuleGetFunction, &kernel, module, "loaded");
        CALL(hipModuleLaunchKernel, kernel, 2, 1, 1, 64, 1, 1, 0, NULL, arguments, NULL);
        CALL(hipDeviceSynchronize);
    }
}
