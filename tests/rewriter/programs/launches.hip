// Probed host code around ROCTX ranges and kernel launches.
#include <cstdio>
#include <hip/hip_runtime.h>
#include <roctx.h>

__global__ void advance(int *) {}

__attribute__((noinline)) void launch_all(int count) {
#pragma clang loop unroll(disable)
    for (int i = 0; i < count; i++) advance<<<1, 64>>>(nullptr);
    if (hipDeviceSynchronize() != hipSuccess) std::puts("failed");
}

__attribute__((noinline)) void step(int count) {
    roctxRangePush("launching");
    launch_all(count);
    roctxRangePop();
    std::puts("stepped");
}

int main(int count, char **) {
    step(count + 2);
    step(count + 2);
}
