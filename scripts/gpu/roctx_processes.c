/* roctx_processes PROCESSES EVENTS: each process emits that many events at once.
 * Prints the seconds from their start until the last has ended. */
#include <roctx.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { NAMES = 64 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    char names[NAMES][25];
    for (int i = 0; i < NAMES; i++) snprintf(names[i], sizeof names[i], "solver/assemble/block_%02d", i);
    long events = atol(argv[2]);
    int gate[2], status;
    if (pipe(gate) != 0) return 1;
    for (int count = atoi(argv[1]); count > 0; count--) {
        if (fork() != 0) continue;
        /* The read returns once every process has closed its end. */
        close(gate[1]);
        if (read(gate[0], &status, 1) != 0) _exit(1);
        for (long i = 0; i < events / 2; i++) {
            roctxRangePush(names[i % NAMES]);
            roctxRangePop();
        }
        _exit(0);
    }
    double start = now();
    close(gate[1]);
    while (wait(&status) > 0) {
        if (status != 0) return 1;
    }
    printf("seconds %f\n", now() - start);
}
