// 1,000 steps, each of which launches a kernel that finishes after it.
#include <hip/hip_runtime.h>
#include <roctx.h>
#include <takes.h>

#include <string>

__global__ void work(uint64_t duration) {}

int main() {
    roctxRangePush("epoch");
    for (int step = 1; step <= 1000; step++) {
        roctxRangePush("step");
        roctxMark(("step " + std::to_string(step)).c_str());
        work<<<1, 64>>>(takes_ns(step >= 95 && step <= 110 ? 2000000 + step : 1000));
        roctxRangePop();
    }
    roctxRangePop();
    return hipDeviceSynchronize() != hipSuccess;
}
