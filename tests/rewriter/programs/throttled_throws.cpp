// A function is throttled and then left by an exception. Its later runs are slow, and deeper.
#include "opaque.h"
#include <chrono>
#include <cstdio>
#include <unistd.h>

extern "C" {
KEEP int work(int ms, bool fails) {
    if (ms) usleep(ms * 1000);
    if (fails) throw ms;
    return opaque(0);
}

KEEP int deeper(int ms) { return opaque(work(ms, false)) + 1; }
}

int main() {
    for (int i = 0; i < 5000000; i++) work(0, false);
    auto began = std::chrono::steady_clock::now();
    try { work(200, true); } catch (int) {}
    for (int i = 0; i < 3; i++) deeper(100);
    printf("%ld\n", (long)(std::chrono::steady_clock::now() - began).count());
}
