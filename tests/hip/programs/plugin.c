/* A library that is linked to ROCTX, and also looks it up as Python's ctypes would. */
#include <dlfcn.h>
#include <stddef.h>

int roctxRangePushA(const char *), roctxRangePop(void);

void work(const char *roctx) {
    roctxRangePushA("linked");
    ((void (*)(const char *))dlsym(dlopen(roctx, RTLD_NOW), "roctxMarkA"))("looked up");
    roctxRangePop();
}

__attribute__((constructor)) static void start(void) { roctxRangePushA("constructor"), roctxRangePop(); }
