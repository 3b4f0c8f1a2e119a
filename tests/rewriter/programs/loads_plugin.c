// Loads, uses and unloads the library in its argument, three times over.
#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **arguments) {
    for (int round = 0; round < 3; round++) {
        void *library = dlopen(arguments[1], RTLD_NOW);
        if (!library) return puts(dlerror()), 1;
        int (*sum)(int, int) = (int (*)(int, int))dlsym(library, "plugin_sum");
        printf("%d\n", sum(-1, 4));
        dlclose(library);
        if (dlopen(arguments[1], RTLD_NOW | RTLD_NOLOAD)) return puts("still loaded"), 1;
    }
    return 0;
}
