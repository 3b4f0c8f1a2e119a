// Leaves no room within 2 GiB below its libraries, as a JVM does, or with an argument above them.
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>

#define FLAGS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE)

int plugin_sum(int from, int to);

// Reserves all that is free in a range.
static void reserve(uintptr_t start, uintptr_t len) {
    if (mmap((void *)start, len, PROT_NONE, FLAGS, -1, 0) != MAP_FAILED || len == 4096) return;
    reserve(start, len / 2);
    reserve(start + len / 2, len / 2);
}

int main(int count, char **arguments) {
    const uintptr_t megabyte = 1 << 20, reach = 4096 * megabyte;
    uintptr_t library = (uintptr_t)plugin_sum & -4096, stack = (uintptr_t)&library & -4096;
    reserve(library - reach, reach);
    for (uintptr_t at = library; at < library + (count > 1 ? reach : 4 * megabyte); at += megabyte)
        if (at + 4 * megabyte < stack) reserve(at, megabyte);
    char line[64];
    puts("ready");
    fflush(stdout);
    for (int number = 1; fgets(line, sizeof line, stdin); number++) {
        printf("line %d: %d\n", number, plugin_sum(-1, 4));
        fflush(stdout);
    }
}
