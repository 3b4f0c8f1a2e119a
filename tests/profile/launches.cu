// For scripts/check-nvidia-profile: kernels with known operation counts, launched in every way that
// `profile` has to tell apart. Launch n of `chain<float>` runs n thousand multiply-adds a thread.

#include <thread>

template <typename T> __global__ void chain(T* out, int steps) {
    T value = threadIdx.x;
    for (int i = 0; i < steps; i++) value = fma(value, value, value);
    out[threadIdx.x] = value;
}

int main() {
    void* out;
    cudaMalloc(&out, 4096);
    auto launch = [&](int thousands, cudaStream_t stream = 0, int threads = 256) {
        chain<<<1024, threads, 0, stream>>>((float*)out, thousands * 1000);
    };
    launch(1);

    launch(9, 0, 4096);
    if (cudaGetLastError() == cudaSuccess) return 1;

    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaStreamCreate(&stream);
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    launch(9, stream);
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiate(&executable, graph, 0);
    cudaGraphLaunch(executable, stream);

    std::thread([&] { launch(2, stream); }).join();

    cudaLaunchConfig_t configuration = {1024, 256};
    cudaLaunchKernelEx(&configuration, chain<float>, (float*)out, 3000);
    if (cudaDeviceSynchronize() != cudaSuccess) return 2;

    cudaDeviceReset();
    cudaMalloc(&out, 4096);
    launch(4);
    chain<<<1024, 256>>>((double*)out, 5000);
    return cudaDeviceSynchronize() != cudaSuccess;
}
