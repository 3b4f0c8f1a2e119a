// Launches COUNT kernels on two streams, ten to a step: summary_launches COUNT.
#include <hip/hip_runtime.h>
#include <roctx.h>

#include <cstdlib>

__global__ void work() {}

int main(int, char **arguments) {
    hipStream_t streams[2];
    for (hipStream_t &stream : streams) hipStreamCreateWithFlags(&stream, hipStreamNonBlocking);
    for (long step = 0; step < std::atol(arguments[1]) / 10; step++) {
        roctxRangePush("step");
        for (int i = 0; i < 10; i++) work<<<1, 64, 0, streams[i % 2]>>>();
        roctxRangePop();
    }
    return hipDeviceSynchronize() != hipSuccess;
}
