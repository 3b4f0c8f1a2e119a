/* threads THREADS EVENTS: each thread makes EVENTS events at once. Prints the CPU ns of one. */
#include <pthread.h>
#include <roctx.h>
#include <stdlib.h>

#include "usage.h"

static long events;
static pthread_barrier_t start_line;

static void ranges(long count) {
    for (long i = 0; i < count / 2; i++) {
        roctxRangePush("solver/assemble/block_00");
        roctxRangePop();
    }
}

static void *work(void *spent) {
    ranges(400000); /* touches the whole ring */
    pthread_barrier_wait(&start_line);
    double start = thread_cpu_ns();
    ranges(events);
    *(double *)spent = thread_cpu_ns() - start;
    return NULL;
}

int main(int argc, char **argv) {
    int count = atoi(argv[1]);
    events = atol(argv[2]);
    pthread_t threads[count];
    double spent[count], sum = 0;
    pthread_barrier_init(&start_line, NULL, count);
    for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, work, &spent[i]);
    for (int i = 0; i < count; i++) {
        pthread_join(threads[i], NULL);
        sum += spent[i];
    }
    printf("%f\n", sum / count / events);
}
