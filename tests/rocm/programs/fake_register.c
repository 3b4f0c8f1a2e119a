/* A stand-in for rocprofiler-register: it starts the SDK if there is a tool, and passes tables on. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>

#include "sdk.h"

int rocprofiler_register_library_api_table(const char *name, void *import, uint32_t version, void **tables,
                                           uint64_t count, uint64_t *id) {
    int has_tool = dlsym(RTLD_DEFAULT, "rocprofiler_configure") != NULL;
    if (!has_tool && !getenv("ROCP_TOOL_LIBRARIES") && !getenv("ROCPROFILER_REGISTER_FORCE_LOAD")) return 1;
    if (!dlsym(RTLD_DEFAULT, "rocprofiler_set_api_table")) dlopen("librocprofiler-sdk.so", RTLD_GLOBAL | RTLD_LAZY);
    int (*set_table)(const char *, uint64_t, uint64_t, void **, uint64_t) = dlsym(RTLD_DEFAULT, "rocprofiler_set_api_table");
    if (!set_table) abort(); /* As the real one does. */
    return set_table(name, version, 0, tables, count);
}
