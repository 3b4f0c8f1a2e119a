// Leaves the target of a tail call in every way but a plain return, more often than there are stubs.
#include "opaque.h"
#include <csetjmp>
#include <cstdio>
#include <pthread.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

extern "C" {
struct Huge { long values[20000]; };
extern long (*target)(Huge);
long hands_on(Huge);

KEEP long sum(Huge huge) {
    long total = 0;
    for (long value : huge.values) total = total * 3 % 1000003 + value;
    return total;
}

KEEP int raises(int value) {
    if (opaque(value)) throw value;
    return 0;
}
KEEP int passes_throw(int value) { return raises(value + 1); }
KEEP int passes_twice(int value) { return passes_throw(value + 1); }

jmp_buf back;
KEEP int leaps(int value) {
    if (opaque(value)) longjmp(back, 1);
    return 0;
}
KEEP int passes_leap(int value) { return leaps(value + 1); }

KEEP int quits(int value) {
    if (opaque(value)) pthread_exit(nullptr);
    return 0;
}
KEEP int passes_quit(int value) { return quits(value + 1); }
KEEP void *cleans_up(void *) {
    struct Guard { ~Guard() { puts("cleaned up"); } } guard;
    return (void *)(long)opaque(passes_quit(1));
}

KEEP int forks(int value) { return opaque(fork()) ? value : 0; }
KEEP int passes_fork(int value) { return forks(value + 1); }

// The fiber is suspended on one thread, and returns on another.
ucontext_t fiber, scheduler;
KEEP int yields(int value) { return opaque(swapcontext(&fiber, &scheduler)) + value; }
KEEP int passes_yield(int value) { return yields(value + 1); }
KEEP void in_fiber() { printf("%d\n", opaque(passes_yield(opaque(6))) + 1); }
KEEP void *resumes(void *) { return (void *)(long)opaque(swapcontext(&scheduler, &fiber)); }
}

int main(int count, char **) {
    static Huge huge;
    for (int i = 0; i < 20000; i++) huge.values[i] = i * 7 + 1;
    target = sum;
    printf("%ld\n", hands_on(huge));

    long caught = 0;
    ROLLED for (int i = 0; i < 20000; i++) {
        try { passes_twice(i); } catch (int value) { caught += value; }
    }
    for (volatile int i = 0; i < 20000; i = i + 1) {
        if (!setjmp(back)) passes_leap(i);
    }
    printf("%ld\n", caught);
    fflush(stdout);
    if (!passes_fork(1)) _exit(0);
    wait(nullptr);
    if (count > 1) return 0;

    pthread_t thread;
    pthread_create(&thread, nullptr, cleans_up, nullptr);
    pthread_join(thread, nullptr);

    static char stack[1 << 16];
    getcontext(&fiber);
    fiber.uc_stack = {stack, 0, sizeof stack};
    fiber.uc_link = &scheduler;
    makecontext(&fiber, in_fiber, 0);
    resumes(nullptr);
    pthread_create(&thread, nullptr, resumes, nullptr);
    pthread_join(thread, nullptr);
}
