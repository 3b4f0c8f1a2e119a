// Says where it is, and writes beside itself: by its path, and by the kernel's word for that.
#define _GNU_SOURCE
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static void write_beside(char *program, const char *name) {
    FILE *file = fopen(strcat(dirname(program), name), "w");
    fputs("42", file);
    fclose(file);
}

int main(void) {
    char linked[8192] = "", raw[8192] = "", resolved[8192];
    if (readlink("/proc/self/exe", linked, 4096) < 0) return 1;
    printf("%s\n%s\n%s\n", linked, realpath("/proc/self/exe", resolved), realpath("/proc/self/exe", NULL));
    write_beside(linked, "/result");
    syscall(SYS_readlink, "/proc/self/exe", raw, 4096);
    write_beside(raw, "/../raw");
}
