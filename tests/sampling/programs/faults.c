/* Causes a known number of page faults in two functions, in brief threads and in a child process.
 * Prints the tid of each thread, and how many pages it touched. */
#include "spin.h"
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, BRIEF_THREADS = 20 };

INLINE void touch(long count) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS;
    volatile char *pages = mmap(0, count * PAGE, PROT_READ | PROT_WRITE, flags, -1, 0);
    madvise((void *)pages, count * PAGE, MADV_NOHUGEPAGE);
    for (long page = 0; page < count; page++) pages[page * PAGE] = 1;
}

/* Each spins afterwards, so that a sample of its own reads its last faults. */
FUNCTION static void many_pages(void) {
    touch(6000);
    SPIN(30);
}

FUNCTION static void few_pages(void) {
    touch(2000);
    SPIN(30);
}

FUNCTION static void no_pages(void) { SPIN(60); }

static void *brief(void *count) {
    touch((long)count);
    dprintf(1, "%d %ld\n", gettid(), (long)count);
    return NULL;
}

int main(void) {
    pthread_t threads[BRIEF_THREADS];
    for (long at = 0; at < BRIEF_THREADS; at++)
        pthread_create(&threads[at], NULL, brief, (void *)(100 + 20 * at));
    for (int at = 0; at < BRIEF_THREADS; at++) pthread_join(threads[at], NULL);
    if (fork() == 0) {
        brief((void *)3000);
        exit(0);
    }
    wait(NULL);

    /* A sample reads only what was counted on its own CPU. */
    cpu_set_t one_cpu;
    CPU_ZERO(&one_cpu);
    CPU_SET(sched_getcpu(), &one_cpu);
    sched_setaffinity(0, sizeof one_cpu, &one_cpu);
    SPIN(30);
    many_pages();
    no_pages();
    few_pages();
    /* These come too late for any sample. */
    touch(50);
    dprintf(1, "%d %d\n", gettid(), 8050);
}
