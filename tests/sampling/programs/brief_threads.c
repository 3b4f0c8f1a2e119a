/* Spends all its time in threads that end before their first sample is due. */
#include "spin.h"
#include <pthread.h>

static void *work(void *unused) {
    for (long end = cpu_microseconds() + 1000; cpu_microseconds() < end;) {}
    return NULL;
}

int main(void) {
    for (int round = 0; round < 400; round++) {
        pthread_t thread;
        pthread_create(&thread, NULL, work, NULL);
        pthread_join(thread, NULL);
    }
}
