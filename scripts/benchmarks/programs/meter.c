/* meter FILE [NAME=VALUE...] -- COMMAND...
 *
 * Writes the CPU seconds, wall seconds and peak KiB of a command to FILE. Measuring from Python
 * would miss descendants that detach, and would count the interpreter's memory in the peak. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static double seconds(struct timeval time) { return time.tv_sec + time.tv_usec / 1e6; }

int main(int argc, char **argv) {
    if (argc < 4) return 2;
    char **word = argv + 2;
    while (*word && strcmp(*word, "--") != 0) putenv(*word++);
    if (!*word++) return 2;

    prctl(PR_SET_CHILD_SUBREAPER, 1);
    double start = now();
    pid_t command = fork();
    if (command == 0) {
        execvp(word[0], word);
        perror(word[0]);
        _exit(127);
    }
    int status;
    if (command < 0 || waitpid(command, &status, 0) < 0) return perror("meter"), 2;
    double wall = now() - start;
    while (wait(NULL) > 0) continue;

    struct rusage usage;
    getrusage(RUSAGE_CHILDREN, &usage);
    FILE *figures = fopen(argv[1], "w");
    if (!figures) return perror(argv[1]), 2;
    fprintf(figures, "%f %f %ld\n", seconds(usage.ru_utime) + seconds(usage.ru_stime), wall,
            usage.ru_maxrss);
    fclose(figures);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
