// Known work on several streams. Prints what CUDA's events measured for each timed kernel.
#include <cuda.h>
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtCudaRt.h>

#include <cstdio>
#include <cstdlib>
#include <thread>

#define CHECK(call) ((call) == 0 ? (void)0 : (fprintf(stderr, "%s failed\n", #call), exit(1)))

enum { STREAMS = 4, ROUNDS = 25, GRAPH_KERNELS = 3, GRAPH_LAUNCHES = 5, BYTES = 1 << 20 };

__device__ void spin(long cycles) {
    for (long start = clock64(); clock64() - start < cycles;) {}
}

__global__ void timed(long cycles) { spin(cycles); }
__global__ void concurrent(long cycles) { spin(cycles); }
__global__ void in_graph(long cycles) { spin(cycles); }
__global__ void by_driver() {}
__global__ void at_reset(long cycles) { spin(cycles); }
__global__ void at_exit(long cycles) { spin(cycles); }

// The kernel before it keeps the stream busy, so that no launch latency lies between the events.
__attribute__((noinline)) void run_timed(cudaStream_t stream) {
    cudaEvent_t begin, end;
    CHECK(cudaEventCreate(&begin));
    CHECK(cudaEventCreate(&end));
    for (int i = 1; i <= 10; i++) {
        concurrent<<<1, 32, 0, stream>>>(4000000);
        CHECK(cudaEventRecord(begin, stream));
        timed<<<2, 64, 128, stream>>>(i * 2000000);
        CHECK(cudaEventRecord(end, stream));
        CHECK(cudaEventSynchronize(end));
        float milliseconds;
        CHECK(cudaEventElapsedTime(&milliseconds, begin, end));
        printf("%.0f\n", milliseconds * 1e6);
    }
}

__attribute__((noinline)) void run_concurrent(cudaStream_t stream) {
    nvtxRangePushA("rounds");
    for (int i = 0; i < ROUNDS; i++) concurrent<<<1, 32, 0, stream>>>(500000);
    CHECK(cudaStreamSynchronize(stream));
    nvtxRangePop();
}

__attribute__((noinline)) void run_graph(cudaStream_t stream) {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (int i = 0; i < GRAPH_KERNELS; i++) in_graph<<<1, 32, 0, stream>>>(100000);
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiate(&executable, graph));
    for (int i = 0; i < GRAPH_LAUNCHES; i++) CHECK(cudaGraphLaunch(executable, stream));
    CHECK(cudaStreamSynchronize(stream));
}

int main() {
    char *host, *first, *second;
    CHECK(cudaMallocHost(&host, BYTES));
    CHECK(cudaMalloc(&first, BYTES));
    CHECK(cudaMalloc(&second, BYTES));
    cudaStream_t streams[STREAMS];
    for (auto &stream : streams) CHECK(cudaStreamCreate(&stream));
    nvtxNameCudaStreamA(streams[0], "main");

    nvtxRangePushA("transfers");
    CHECK(cudaMemcpy(first, host, BYTES, cudaMemcpyHostToDevice));
    CHECK(cudaMemsetAsync(second, 1, BYTES, streams[0]));
    CHECK(cudaMemcpyAsync(second, first, BYTES / 2, cudaMemcpyDefault, streams[0]));
    CHECK(cudaMemcpyAsync(host, second, BYTES / 4, cudaMemcpyDeviceToHost, streams[0]));
    nvtxRangePop();

    // The first launch of a kernel loads it, which must not fall between two events.
    cudaFuncAttributes attributes;
    CHECK(cudaFuncGetAttributes(&attributes, timed));
    run_timed(streams[0]);
    std::thread threads[STREAMS];
    for (int i = 0; i < STREAMS; i++) threads[i] = std::thread(run_concurrent, streams[i]);
    for (auto &thread : threads) thread.join();
    run_graph(streams[1]);

    cudaFunction_t function;
    CHECK(cudaGetFuncBySymbol(&function, (void *)by_driver));
    CHECK(cuLaunchKernel(function, 3, 2, 1, 32, 1, 1, 0, streams[2], nullptr, nullptr));
    // No GPU has blocks this large, so this launch must not count as a lost record.
    by_driver<<<1, 4096>>>();
    CHECK(cudaGetLastError() == cudaSuccess);
    // Nothing waits for these two.
    at_reset<<<1, 32>>>(2000000);
    CHECK(cudaDeviceReset());
    at_exit<<<1, 32>>>(200000000);
}
