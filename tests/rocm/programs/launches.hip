// Runs the steps that its arguments name.
#include <dlfcn.h>
#include <hip/hip_runtime.h>
#include <roctx.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <takes.h>
#include <unistd.h>

extern "C" __global__ void plain(uint64_t) {}
extern "C" __global__ void in_graph(uint64_t) {}
extern "C" __global__ void unwanted(uint64_t) {}

static char *device;
static hipStream_t stream;

static void step(const char *name) {
    auto is = [&](const char *other) { return !strcmp(name, other); };
    // The tool is in a library that the test preloads, or has the program load.
    if (is("tool")) return ((void (*)())dlsym(RTLD_DEFAULT, "start_other_tool"))();
    if (is("load-tool")) return (void)dlopen(getenv("TOOL_LIBRARY"), RTLD_NOW | RTLD_GLOBAL);
    if (is("offload")) return ((void (*)())dlsym(dlopen(getenv("OFFLOAD_LIBRARY"), RTLD_NOW), "offload"))();
    if (!device) hipMalloc(&device, 8 << 20), hipStreamCreate(&stream);
    if (is("kernels")) {
        for (int i = 1; i <= 5; i++) plain<<<dim3(i, 2), 64, 128, stream>>>(takes_ns(i * 100000));
    } else if (is("graph")) {
        hipGraph_t graph;
        hipGraphExec_t ready;
        hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal);
        for (int i = 0; i < 3; i++) in_graph<<<7, 32, 0, stream>>>(takes_ns(50000));
        hipStreamEndCapture(stream, &graph);
        hipGraphInstantiate(&ready, graph, nullptr, nullptr, 0);
        hipGraphLaunch(ready, stream);
    } else if (is("copies")) {
        void *pinned;
        hipHostMalloc(&pinned, 4 << 20);
        hipMemcpy(device, pinned, 4 << 20, hipMemcpyHostToDevice);
        hipMemcpy(device + (4 << 20), device, 1 << 20, hipMemcpyDeviceToDevice);
        hipMemcpy(pinned, device, 2 << 20, hipMemcpyDeviceToHost);
        hipMemsetAsync(device, 1, 4096, stream);
    } else if (is("region")) {
        unwanted<<<1, 1, 0, stream>>>(takes_ns(20000000));
        roctxRangePushA("step");
        for (int i = 0; i < 5; i++) plain<<<1, 1, 0, stream>>>(takes_ns(100000));
        roctxRangePop();
        unwanted<<<1, 1, 0, stream>>>(takes_ns(1000));
    } else if (is("pause")) {
        plain<<<1, 1, 0, stream>>>(takes_ns(20000000));
        roctxProfilerPause(0);
        unwanted<<<1, 1, 0, stream>>>(takes_ns(1000));
        hipStreamSynchronize(stream);
        unwanted<<<1, 1, 0, stream>>>(takes_ns(20000000));
        roctxProfilerResume(0);
    } else if (is("too-large")) {
        plain<<<1, 4096, 0, stream>>>(takes_ns(1000));
    } else if (is("sync")) {
        hipStreamSynchronize(stream);
    } else if (is("_exit")) {
        _exit(0);
    }
}

int main(int count, char **names) {
    setvbuf(stdout, nullptr, _IOLBF, 0);
    for (int i = 1; i < count; i++) step(names[i]);
}
