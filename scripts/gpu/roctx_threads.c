/* roctx_threads THREADS EVENTS: each thread emits that many events at once.
 * Prints the CPU and the wall nanoseconds of a thread for each. */
#include <pthread.h>
#include <roctx.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { NAMES = 64, MAX_THREADS = 256 };

static char names[NAMES][25];
static long events;
static pthread_barrier_t barrier;

static double now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static void emit(long count) {
    for (long i = 0; i < count / 2; i++) {
        roctxRangePush(names[i % NAMES]);
        roctxRangePop();
    }
}

static void *run(void *result) {
    emit(events / 10);
    pthread_barrier_wait(&barrier);
    double cpu = now(CLOCK_THREAD_CPUTIME_ID), wall = now(CLOCK_MONOTONIC);
    emit(events);
    ((double *)result)[0] = now(CLOCK_THREAD_CPUTIME_ID) - cpu;
    ((double *)result)[1] = now(CLOCK_MONOTONIC) - wall;
    return NULL;
}

int main(int argc, char **argv) {
    int count = atoi(argv[1]);
    events = atol(argv[2]);
    for (int i = 0; i < NAMES; i++) snprintf(names[i], sizeof names[i], "solver/assemble/block_%02d", i);
    pthread_t threads[MAX_THREADS];
    double results[MAX_THREADS][2], cpu = 0, wall = 0;
    pthread_barrier_init(&barrier, NULL, count);
    for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, run, results[i]);
    for (int i = 0; i < count; i++) {
        pthread_join(threads[i], NULL);
        cpu += results[i][0];
        wall += results[i][1];
    }
    printf("cpu %f\nwall %f\n", cpu / count / events, wall / count / events);
}
