// A tiny function that is called very often, beside a tiny one that loops for a long time.
#include "opaque.h"
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

KEEP int tiny(int value) { return opaque(value) * 3 + 1001; }

KEEP void patient(time_t seconds) {
    struct timespec start, now;
    clock_gettime(CLOCK_MONOTONIC, &start);
    do {
        nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
        clock_gettime(CLOCK_MONOTONIC, &now);
    } while ((now.tv_sec - start.tv_sec) * 1000000000 + now.tv_nsec - start.tv_nsec < seconds * 1000000000);
}

int main(int count, char **arguments) {
    unsigned sum = 0;
    ROLLED for (long calls = atol(arguments[1]); calls > 0; calls--) sum += tiny(calls & 255);
    patient(atol(arguments[2]));
    printf("%u\n", sum);
    return 0;
}
