// Checks itself without rest until standard input ends. The main thread, which Frida borrows, is
// always in the allocator, in a probed function or holding a vector register; with an argument it
// is the one that waits in epoll_wait instead.
#include <immintrin.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/time.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "work.h"

static std::atomic<bool> is_done;
static long expected[64];

static void check(bool holds, const char *what) {
    if (holds) return;
    std::fprintf(stderr, "harmed: %s\n", what);
    _exit(1);
}

// Five pushes make five places inside the entry at which a thread can be preempted.
extern "C" long pushes(long);
asm(".text; .type pushes, @function; pushes: .cfi_startproc\n"
    ".rept 5; push %rdi; .cfi_adjust_cfa_offset 8; .endr\n"
    ".rept 5; pop %rax; .cfi_adjust_cfa_offset -8; .endr\n"
    "ret; .cfi_endproc; .size pushes, . - pushes");

__attribute__((target("avx"))) static void hold_a_vector() {
    __m256d ones = _mm256_set1_pd(1);
    for (int i = 0; i < 20000; i++) asm volatile("" : "+x"(ones));
    check(ones[3] == 1, "a vector register");
}

static void spin() {
    void *blocks[256] = {};
    for (unsigned seed = 1; !is_done;) {
        for (int i = 0; i < 200; i++, seed = seed * 1664525 + 1013904223) {
            std::free(blocks[seed >> 24]);
            blocks[seed >> 24] = std::malloc(200 + seed % 5000);
        }
        for (long n = 0; n < 3000; n++) check(pushes(n) == n, "an entry");
        if (__builtin_cpu_supports("avx")) hold_a_vector();
    }
}

static void do_rounds() {
    for (long n = 0; n < 64; n++) check(round_of(n) == expected[n], "a result");
    check(destroyed % 64 == 0, "a destructor");
}

static void await_end() {
    int set = epoll_create1(0);
    epoll_event event = {EPOLLIN, {}};
    epoll_ctl(set, EPOLL_CTL_ADD, 0, &event);
    sigset_t all;
    sigfillset(&all);
    check(epoll_pwait(set, &event, 1, -1, &all) == 1, "epoll_wait");
    is_done = true;
}

int main(int argc, char **) {
    for (long n = 0; n < 64; n++) expected[n] = round_of(n);
    signal(SIGALRM, [](int) { check(red_zone(0) + chooser(0) + 1001 == expected[0], "a handler"); });
    itimerval often = {{0, 2000}, {0, 2000}};
    setitimer(ITIMER_REAL, &often, nullptr);
    std::thread starter([] {
        for (; !is_done; usleep(5000)) {
            std::thread(do_rounds).join();
            do_rounds();
        }
    });
    std::thread other(argc > 1 ? spin : await_end);
    std::puts("ready");
    std::fflush(stdout);
    (argc > 1 ? await_end : spin)();
    other.join();
    starter.join();
    std::puts("unharmed");
}
