// Functions that end in a jump. Those named `ends_*` wait 20 ms in their target, and their caller
// waits 300 ms more, with no probe, after the last of them.
#include "opaque.h"
#include <cstdio>
#include <cstdlib>
#include <execinfo.h>
#include <pthread.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

extern "C" {
KEEP int waits(unsigned microseconds) { return opaque(usleep(microseconds)) + 1; }
int (*volatile pointer)(unsigned) = waits;

KEEP int ends_directly(int ms) { return waits(ms * 1000); }
KEEP int ends_indirectly(int ms) { return pointer(ms * 1000); }
KEEP int ends_in_library(int ms) { return usleep(ms * 1000); }
KEEP int ends_in_another(int ms) { return ends_directly(opaque(ms)); }
KEEP int ends_callback(const void *a, const void *) { return waits(*(const int *)a * 1000); }

struct Large { long values[700]; };
KEEP long sum(Large large) {
    long total = 0;
    for (long value : large.values) total = total * 3 % 1000003 + value;
    return total;
}
long (*volatile sum_pointer)(Large) = sum;
long counted;
KEEP long passes_large(Large large) { return counted++, sum(large); }
KEEP long passes_large_on(Large large) { return counted++, sum_pointer(large); }

#define TEN long a, long b, long c, long d, long e, long f, long g, long h, double x, long double y
KEEP long mixes(TEN) { return a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g + 8 * h + x * y; }
KEEP long passes_many(TEN) { return mixes(b, a, c, d, e, f, h, g, x + 1, y); }

KEEP int raises(int value) {
    if (opaque(value)) throw value;
    return 0;
}
KEEP int passes_throw(int value) { return raises(value + 1); }

void *outermost;
KEEP int finds_outermost(int value) {
    void *frames[64];
    return frames[backtrace(frames, 64) - 1] == outermost ? value : 0;
}
KEEP int passes_unwinder(int value) { return finds_outermost(value + 1); }

KEEP long pong(long count);
KEEP long ping(long count) { return count ? pong(count - 1) : 7; }
KEEP long pong(long count) { return count ? ping(count - 1) : 9; }

KEEP int descends(int depth);
KEEP int dispatches(int depth) { return descends(depth - 1); }
KEEP int descends(int depth) { return depth ? opaque(dispatches(depth)) + 1 : 0; }

KEEP void *on_small_stack(void *) {
    printf("%ld %d\n", ping(opaque(100000)), descends(opaque(5000)));
    return nullptr;
}

KEEP void notes(int value) { counted += value; }
KEEP void at_stack_top(int value) { notes(value + 1); }
}

int main() {
    void *frames[64];
    outermost = frames[backtrace(frames, 64) - 1];
    static Large large;
    for (int i = 0; i < 700; i++) large.values[i] = i * 7 + 1;
    printf("%ld %ld\n", passes_large(large), passes_large_on(large));
    printf("%ld %d\n", passes_many(1, 2, 3, 4, 5, 6, 7, 8, 0.5, 1000), passes_unwinder(0));
    ROLLED for (int i = 0; i < 100; i++) {
        try { passes_throw(i); } catch (int value) { counted += value; }
    }

    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 256 << 10);
    pthread_create(&thread, &attributes, on_small_stack, nullptr);
    pthread_join(thread, nullptr);

    // Nothing can be read above this stack.
    char *stack = (char *)mmap(nullptr, 68 << 10, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(stack, 64 << 10, PROT_READ | PROT_WRITE);
    static ucontext_t fiber, back;
    getcontext(&fiber);
    fiber.uc_stack = {stack, 0, 64 << 10};
    fiber.uc_link = &back;
    makecontext(&fiber, (void (*)())at_stack_top, 1, 41);
    swapcontext(&back, &fiber);

    int pair[] = {20, 20};
    counted += ends_directly(20) + ends_indirectly(20) + ends_in_library(20) + ends_in_another(20);
    qsort(pair, 2, sizeof(int), ends_callback);
    waits(300000);
    printf("%ld\n", counted);
}
