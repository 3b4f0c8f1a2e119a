// For each number on standard input, launches that many kernels.
#include <hip/hip_runtime.h>

#include <cstdio>

__global__ void step() {}

extern "C" __attribute__((noinline)) int launch_all(int count) {
    while (count--) step<<<1, 64>>>();
    return hipDeviceSynchronize();
}

int main() {
    std::puts("ready");
    for (int line = 1, count; std::fflush(stdout), std::scanf("%d", &count) == 1; line++) {
        std::printf("line %d: status %d\n", line, launch_all(count));
    }
}
