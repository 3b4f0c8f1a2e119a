// For scripts/check-nvidia-profile: in F16 and in BF16, each thread runs 4000 multiply-adds of pairs.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

template <typename Pair> __global__ void chain(Pair* values, int steps) {
    Pair value = values[threadIdx.x];
    for (int i = 0; i < steps; i++) value = __hfma2(value, value, value);
    values[threadIdx.x] = value;
}

int main() {
    void* values;
    cudaMalloc(&values, 4096);
    chain<<<1024, 256>>>((__half2*)values, 4000);
    chain<<<1024, 256>>>((__nv_bfloat162*)values, 4000);
    return cudaDeviceSynchronize() != cudaSuccess;
}
