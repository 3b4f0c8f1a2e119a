// Has an allocator of its own, which notices if a thread enters it twice. The main thread waits for
// a line, and then allocates without rest until standard input ends.
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static _Alignas(16) char heap[64 << 20];
static atomic_size_t used;
static atomic_int is_done;
static __thread volatile int is_inside;

__attribute__((noinline)) void *malloc(size_t size) {
    if (is_inside++) _exit(write(2, "harmed: malloc within malloc\n", 29) ? 1 : 2);
    for (volatile int i = 0; i < 20000; i++) {}
    sched_yield();
    char *block = heap + atomic_fetch_add(&used, (size + 15) & ~15ul);
    is_inside--;
    return block;
}

void free(void *block) {}

void *calloc(size_t count, size_t size) {
    void *(*volatile allocate)(size_t) = malloc;
    return allocate(count * size);
}

void *realloc(void *block, size_t size) {
    void *larger = malloc(size);
    return block ? memmove(larger, block, size) : larger;
}

static void *await_end(void *unused) {
    while (getchar() != EOF) {}
    is_done = 1;
    return unused;
}

int main(void) {
    puts("ready"), fflush(stdout);
    getchar();
    pthread_t reader;
    pthread_create(&reader, NULL, await_end, NULL);
    puts("line 1: allocating"), fflush(stdout);
    for (void *(*volatile allocate)(size_t) = malloc; !is_done;) allocate(0);
    puts("unharmed");
    return 0;
}
