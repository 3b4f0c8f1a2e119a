// What the stand-in for the driver must get right for real programs. It prints what went wrong.
#include <hip/hip_runtime.h>
#include <takes.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

#define DEMAND(condition)                              \
    if (!(condition)) {                                \
        std::fprintf(stderr, "not so: " #condition "\n"); \
        std::exit(1);                                  \
    }
#define CHECK(call) DEMAND((call) == hipSuccess)

__global__ void work(uint64_t duration) {}

constexpr size_t BYTES = 300000;

static bool holds_only(const char *device, char value, hipStream_t stream) {
    std::vector<char> host(BYTES);
    CHECK(hipMemcpyAsync(host.data(), device, BYTES, hipMemcpyDeviceToHost, stream));
    CHECK(hipStreamSynchronize(stream));
    return std::count(host.begin(), host.end(), value) == BYTES;
}

int main() {
    hipStream_t stream;
    CHECK(hipStreamCreate(&stream));
    char *plain, *pooled, *pinned;
    CHECK(hipMalloc(&plain, BYTES));
    CHECK(hipHostMalloc(&pinned, BYTES));
    for (char value : {1, 2}) {
        CHECK(hipMallocAsync((void **)&pooled, BYTES, stream));
        CHECK(hipMemsetAsync(pooled, value, BYTES, stream));
        CHECK(hipMemcpyAsync(plain, pooled, BYTES, hipMemcpyDeviceToDevice, stream));
        DEMAND(holds_only(plain, value, stream));

        std::fill_n(pinned, BYTES, -value);
        CHECK(hipMemcpyAsync(pooled, pinned, BYTES, hipMemcpyHostToDevice, stream));
        DEMAND(holds_only(pooled, -value, stream));
        CHECK(hipFreeAsync(pooled, stream));
        CHECK(hipStreamSynchronize(stream));
    }
    DEMAND(hipMalloc(&plain, 65ull << 30) == hipErrorOutOfMemory);

    work<<<dim3(4, 3, 2), dim3(16, 8, 1), 512, stream>>>(takes_ns(7000));
    CHECK(hipStreamSynchronize(stream));
}
