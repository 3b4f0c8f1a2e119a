// For each line of input, asks the loader for things that depend on which module is asking.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

#define KEEP __attribute__((noipa))
#define PLUGIN "libplugin.so"

static int closes(void *library) { return library && dlclose(library) == 0; }

KEEP int opens(void) { return closes(dlopen(PLUGIN, RTLD_NOW)); }
KEEP int opens_in_namespace(void) { return closes(dlmopen(LM_ID_BASE, PLUGIN, RTLD_NOW)); }
KEEP int finds(void) { return dlsym(RTLD_NEXT, "puts") != NULL; }
KEEP int finds_version(void) { return dlvsym(RTLD_NEXT, "puts", "GLIBC_2.2.5") != NULL; }

KEEP void *jumps_to_loader(const char *name) { return dlopen(name, RTLD_NOW); }
KEEP int opens_by_wrapper(void) { return closes(jumps_to_loader(PLUGIN)); }

int main(void) {
    char line[64];
    puts("ready");
    fflush(stdout);
    for (int number = 1; fgets(line, sizeof line, stdin); number++) {
        int found = opens() + opens_in_namespace() + finds() + finds_version() + opens_by_wrapper();
        printf("line %d: %d\n", number, found);
        fflush(stdout);
    }
}
