/* Preloaded: the tenth write of a process to a recording takes two seconds, and says so. */
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t write(int descriptor, const void *bytes, size_t length) {
    static int writes;
    char link[32], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (readlink(link, path, sizeof path - 1) > 0 && strstr(path, "recording.rocsys") && ++writes == 10) {
        dprintf(STDERR_FILENO, "the disk stalls\n");
        sleep(2);
    }
    return syscall(SYS_write, descriptor, bytes, length);
}
