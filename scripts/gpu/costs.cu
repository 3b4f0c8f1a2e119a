// costs launches|ranges|domain COUNT: prints the nanoseconds for each, over all of them.
#include <nvtx3/nvToolsExt.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>

__global__ void empty() {}

static void launches(long count) {
    for (long i = 0; i < count; i++) empty<<<1, 1>>>();
    if (cudaDeviceSynchronize() != cudaSuccess) exit(1);
}

static void ranges(long count) {
    for (long i = 0; i < count / 2; i++) {
        nvtxRangePushA("solver/assemble/block_07");
        nvtxRangePop();
    }
}

static void domain(long count) {
    nvtxDomainHandle_t domain = nvtxDomainCreateA("solver");
    nvtxEventAttributes_t attributes = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
    attributes.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    attributes.message.registered = nvtxDomainRegisterStringA(domain, "solver/assemble/block_07");
    for (long i = 0; i < count / 2; i++) {
        nvtxDomainRangePushEx(domain, &attributes);
        nvtxDomainRangePop(domain);
    }
}

int main(int, char **argv) {
    using Clock = std::chrono::steady_clock;
    std::string what = argv[1];
    auto loop = what == "launches" ? launches : what == "ranges" ? ranges : domain;
    long count = atol(argv[2]);
    loop(count / 20);
    auto start = Clock::now();
    loop(count);
    printf("cost %f\n", std::chrono::duration<double, std::nano>(Clock::now() - start).count() / count);
    printf("end %f\n", std::chrono::duration<double>(Clock::now().time_since_epoch()).count());
}
