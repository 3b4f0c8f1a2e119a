/* late CODE_OBJECT LIBRARY...
 *
 * Loads each library with RTLD_LOCAL, or RTLD_DEEPBIND if DEEPBIND is set, and runs one kernel on
 * it, for 1001 ns, then 1002.
 * The first is reached as Triton does, through hipGetProcAddress. That only ever gives functions
 * of the first copy, so the others are reached through dlsym. */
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

#define CALL(name, ...) \
    if (((int (*)())(i == 2 ? function(library, #name) : dlsym(library, #name)))(__VA_ARGS__) != 0) \
    return fprintf(stderr, #name " failed\n"), 1

int main(int argc, char **argv) {
    for (int i = 2; i < argc; i++) {
        void *library = dlopen(argv[i], RTLD_NOW | (getenv("DEEPBIND") ? RTLD_DEEPBIND : RTLD_LOCAL)), *module, *kernel;
        if (!library) return fprintf(stderr, "%s\n", dlerror()), 1;
        uint64_t duration = takes_ns(999 + i);
        void *arguments[] = {&duration};
        CALL(hipModuleLoad, &module, argv[1]);
        CALL(hipModuleGetFunction, &kernel, module, "loaded");
        CALL(hipModuleLaunchKernel, kernel, 2, 1, 1, 64, 1, 1, 0, NULL, arguments, NULL);
    }
}
