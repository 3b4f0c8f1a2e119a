/* Spends time in each of the places that are hard to unwind from. Arguments: two plugins. */
#include "spin.h"
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

FUNCTION void in_handler(int signal) { SPIN(80); }

FUNCTION void interrupted(void) {
    signal(SIGUSR1, in_handler);
    raise(SIGUSR1);
    KEEP_FRAME;
}

FUNCTION void asks_the_time(void) {
    struct timespec now;
    for (long end = cpu_microseconds() + 80000; cpu_microseconds() < end;)
        for (int round = 0; round < 20000; round++) clock_gettime(CLOCK_MONOTONIC, &now);
}

/* Its frame can only be found through a DWARF expression. */
FUNCTION void realigned(int len) {
    char aligned[64] __attribute__((aligned(256))), variable[len];
    __asm__ volatile("" : : "r"(aligned), "r"(variable) : "memory");
    SPIN(80);
}

FUNCTION void below_huge_frame(void) { SPIN(80); }

FUNCTION void huge_frame(void) {
    char array[48 << 10] = {1};
    __asm__ volatile("" : : "r"(array) : "memory");
    below_huge_frame();
    __asm__ volatile("" : : "r"(array) : "memory");
}

FUNCTION void in_coroutine(void) { SPIN(80); }

/* A copy of this stack that ran past its top would hit the unmapped page above it. */
FUNCTION void runs_coroutine(void) {
    size_t len = 64 << 10;
    char *stack = mmap(NULL, len + 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    mprotect(stack + len, 4096, PROT_NONE);
    ucontext_t caller, coroutine;
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = stack, .ss_size = len};
    coroutine.uc_link = &caller;
    makecontext(&coroutine, in_coroutine, 0);
    swapcontext(&caller, &coroutine);
}

FUNCTION void uses_plugin(const char *path, const char *name) {
    void *plugin = dlopen(path, RTLD_NOW);
    ((void (*)(void))dlsym(plugin, name))();
    dlclose(plugin);
}

FUNCTION void *with_signals_blocked(void *unused) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    SPIN(80);
    return NULL;
}

FUNCTION void after_fork(void) { SPIN(80); }

FUNCTION void after_exec(void) {
    SPIN(80);
    raise(SIGKILL);
}

int main(int argc, char **argv) {
    if (strcmp(argv[1], "executed") == 0) after_exec();
    interrupted();
    asks_the_time();
    realigned(argc);
    huge_frame();
    runs_coroutine();
    uses_plugin(argv[1], "first_plugin");
    uses_plugin(argv[2], "second_plugin");
    pthread_t thread;
    pthread_create(&thread, NULL, with_signals_blocked, NULL);
    pthread_join(thread, NULL);
    if (fork() == 0) {
        after_fork();
        execl(argv[0], argv[0], "executed", NULL);
    }
    return wait(NULL) < 0;
}
