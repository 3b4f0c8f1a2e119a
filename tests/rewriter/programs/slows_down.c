// A function is cheap until it has been throttled, and then slow, in a thread and a child too.
#include "opaque.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

KEEP int work(int ms, int depth) {
    if (depth) return opaque(work(ms, depth - 1)) + 1;
    return ms ? opaque(usleep(ms * 1000)) : 0;
}

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static long slow_ns;

static void *slowly(void *unused) {
    long began = now();
    for (int i = 0; i < 4; i++) work(100, 1);
    slow_ns += now() - began;
    return NULL;
}

int main(void) {
    // The ring holds far fewer records, so the collector has seen most of them by the end.
    for (int i = 0; i < 5000000; i++) work(0, 0);
    slowly(NULL);
    pthread_t thread;
    pthread_create(&thread, NULL, slowly, NULL);
    pthread_join(thread, NULL);
    if (fork() == 0) return work(0, 2) - 2;
    wait(NULL);
    // None of this is the function's.
    usleep(500000);
    printf("%ld\n", slow_ns);
}
