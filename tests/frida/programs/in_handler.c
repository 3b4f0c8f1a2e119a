// Waits for a line of input in a signal handler that has interrupted the C library.
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static char *page;

static void on_fault(int number) {
    char line[64];
    if (write(1, "ready\n", 6) < 0 || read(0, line, sizeof line) < 0) _exit(1);
    mprotect(page, 4096, PROT_READ);
}

int main(void) {
    page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    signal(SIGSEGV, on_fault);
    printf("line 1: %zu\n", strlen(page));
    fflush(stdout);
    // The line can arrive in two pieces, of which the handler reads only the first.
    while (getchar() != EOF) continue;
}
