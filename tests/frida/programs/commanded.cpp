// For each number on standard input, three lasting threads and a new one do that many rounds.
// Prints a checksum, and what ROCTX returned.
#include <pthread.h>
#include <roctx.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <thread>

#include "work.h"

static pthread_barrier_t barrier;
static long rounds;
static std::atomic<long> sum;

static void batch() {
    sum += roctxRangePush("batch");
    for (long n = 0; n < rounds; n++) sum += round_of(n);
    sum += roctxRangePop() + destroyed;
}

int main() {
    pthread_barrier_init(&barrier, nullptr, 4);
    for (int i = 0; i < 3; i++) {
        std::thread([] {
            roctxRangePush("thread");
            for (;;) {
                pthread_barrier_wait(&barrier);
                batch();
                pthread_barrier_wait(&barrier);
            }
        }).detach();
    }
    char path[4096] = {};
    std::printf("ready: %s\n", readlink("/proc/self/exe", path, sizeof path - 1) > 0 ? path : "");
    for (int line = 1;; line++) {
        roctxRangePush("waiting");
        roctx_range_id_t waiting = roctxRangeStart("waiting");
        std::fflush(stdout);
        if (std::scanf("%ld", &rounds) != 1) return 7;
        roctxRangeStop(waiting);
        int level = roctxRangePop();
        roctx_range_id_t id = roctxRangeStart("line");
        pthread_barrier_wait(&barrier);
        std::thread(batch).join();
        pthread_barrier_wait(&barrier);
        roctxRangeStop(id);
        std::printf("line %d: sum %ld, level %d, id %ld\n", line, sum.load(), level, (long)id);
    }
}
