// Copies 2 GiB of doubles, one per thread: once to warm up, then 1,000 times (or as often as the
// argument says). Prints the bandwidth by the device's own timer, counting reads and writes, and
// that of the runtime's device-to-device copy.
//
//   nvcc -O2 -arch=native memcopy.cu -o memcopy
//   hipcc -O2 -x hip memcopy.cu -o memcopy

#include <cstdio>
#include <cstdlib>

#ifdef __HIP__
#include <hip/hip_runtime.h>
#define GPU(name) hip##name
#else
#define GPU(name) cuda##name
#endif

#define CHECK(call)                                                                                \
    if (auto status = GPU(call)) {                                                                 \
        std::fprintf(stderr, "%s: %s\n", #call, GPU(GetErrorString)(status));                      \
        std::exit(1);                                                                              \
    }

constexpr size_t elements = 268435456, bytes = elements * sizeof(double);

__global__ void memcopy(double* to, const double* from) {
    size_t index = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    to[index] = from[index];
}

template <typename Copy> double gigabytes_per_second(int repeats, Copy copy) {
    GPU(Event_t) start, end;
    CHECK(EventCreate(&start));
    CHECK(EventCreate(&end));
    copy();
    CHECK(EventRecord(start));
    for (int i = 0; i < repeats; i++) copy();
    CHECK(EventRecord(end));
    CHECK(EventSynchronize(end));
    CHECK(GetLastError());
    float milliseconds;
    CHECK(EventElapsedTime(&milliseconds, start, end));
    return 2.0 * bytes * repeats / milliseconds / 1e6;
}

int main(int argc, char** argv) {
    double *from, *to;
    CHECK(Malloc(&from, bytes));
    CHECK(Malloc(&to, bytes));
    CHECK(Memset(from, 1, bytes));
    auto kernel = [&] { memcopy<<<elements / 256, 256>>>(to, from); };
    auto runtime = [&] { CHECK(MemcpyAsync(to, from, bytes, GPU(MemcpyDeviceToDevice))); };
    int repeats = argc > 1 ? std::atoi(argv[1]) : 1000;
    std::printf("kernel: %.1f GB/s\n", gigabytes_per_second(repeats, kernel));
    std::printf("device-to-device copy: %.1f GB/s\n", gigabytes_per_second(20, runtime));
}
