// The kernels that measure a GPU's ceilings, for hiprtc and NVRTC. Each runs in groups of 256
// threads and takes the same arguments. Results are stored only under a condition that never
// holds, which the compiler cannot know.

#define KERNEL(name)                                                                               \
    extern "C" __global__ void __launch_bounds__(256)                                              \
        name(const Quad* __restrict__ in, Quad* __restrict__ out, unsigned mask, unsigned rounds)

#ifdef __HIP__
typedef float Quad __attribute__((ext_vector_type(4)));
// Pairs become packed instructions where the GPU has them.
typedef float Floats __attribute__((ext_vector_type(2)));
typedef _Float16 Halves __attribute__((ext_vector_type(2)));
#define LOAD_PAST_L1(address) (*(address))
#else
typedef float4 Quad;
#define LOAD_PAST_L1(address) __ldcg(address)
#endif

// Each thread copies QUADS times 16 bytes.
template <int QUADS> __device__ void copy(const Quad* in, Quad* out) {
    unsigned first = blockIdx.x * (256 * QUADS) + threadIdx.x;
    Quad held[QUADS];
#pragma unroll
    for (int i = 0; i < QUADS; i++) held[i] = in[first + 256 * i];
#pragma unroll
    for (int i = 0; i < QUADS; i++) out[first + 256 * i] = held[i];
}
KERNEL(copy_1) { copy<1>(in, out); }
KERNEL(copy_2) { copy<2>(in, out); }
KERNEL(copy_4) { copy<4>(in, out); }

// Each thread reads 8 times 16 bytes a round from the first `mask + 1` elements. Groups start far
// apart, so that one's reads are not answered by what its neighbour just fetched.
template <bool PAST_L1>
__device__ void sweep(const Quad* in, Quad* out, unsigned mask, unsigned rounds) {
    unsigned at = blockIdx.x * 2654435761u * 256 + threadIdx.x;
    float sum = 0;
    for (unsigned round = 0; round < rounds; round++) {
#pragma unroll
        for (int i = 0; i < 8; i++, at += 256) {
            Quad quad = PAST_L1 ? LOAD_PAST_L1(in + (at & mask)) : in[at & mask];
            sum += (quad.x + quad.y) + (quad.z + quad.w);
        }
    }
    if (sum == 0.5f) out->x = sum;
}
KERNEL(read_near) { sweep<false>(in, out, mask, rounds); }
KERNEL(read_far) { sweep<true>(in, out, mask, rounds); }

// Each thread reads 16 times 4 bytes a round, with no bank conflict.
KERNEL(read_shared) {
    __shared__ float table[256 * 8];
    for (int i = 0; i < 8; i++) table[threadIdx.x + 256 * i] = i;
    __syncthreads();
    float sum = 0;
    for (unsigned round = 0; round < rounds; round++) {
        const float* mine = table + ((threadIdx.x + round) & mask);
#pragma unroll
        for (int i = 0; i < 16; i++) sum += mine[64 * i];
    }
    if (sum == 0.5f) out->x = sum;
}

template <typename T> __device__ T step(T x, T y) { return x * x + y; }
#ifndef __HIP__
struct Halves {
    unsigned bits;
    Halves() = default;
    __device__ Halves(unsigned bits) : bits(bits) {}
};
template <> __device__ Halves step(Halves x, Halves y) {
    asm("fma.rn.f16x2 %0, %0, %0, %1;" : "+r"(x.bits) : "r"(y.bits));
    return x;
}
#endif

// Each thread does 256 multiply-adds of T a round, in 8 independent chains.
template <typename T> __device__ void multiply_add(const Quad* in, Quad* out, unsigned rounds) {
    const T* values = (const T*)in + threadIdx.x;
    T chains[8], addend = values[8];
#pragma unroll
    for (int i = 0; i < 8; i++) chains[i] = values[i];
    for (unsigned round = 0; round < rounds; round++) {
#pragma unroll
        for (int i = 0; i < 256; i++) chains[i % 8] = step(chains[i % 8], addend);
    }
    if (in->x == 0.5f) {
#pragma unroll
        for (int i = 0; i < 8; i++) ((T*)out)[i] = chains[i];
    }
}
KERNEL(fp16) { multiply_add<Halves>(in, out, rounds); }
KERNEL(fp64) { multiply_add<double>(in, out, rounds); }
KERNEL(int8) { multiply_add<unsigned char>(in, out, rounds); }
KERNEL(int32) { multiply_add<unsigned>(in, out, rounds); }
KERNEL(int64) { multiply_add<unsigned long long>(in, out, rounds); }
#ifdef __HIP__
KERNEL(fp32) { multiply_add<Floats>(in, out, rounds); }

template <typename T, int N> using Vector = T __attribute__((ext_vector_type(N)));

// Each wave issues 2 matrix instructions a round, in independent chains. `CALL` names one, with
// operands `x` and accumulator `sum`.
#define MATRIX(name, Operand, Sum, CALL)                                                           \
    KERNEL(name) {                                                                                 \
        auto issue = [x = ((const Operand*)in)[threadIdx.x]](Sum sum) {                            \
            return __builtin_amdgcn_mfma_##CALL;                                                   \
        };                                                                                         \
        Sum first = ((const Sum*)in)[0], second = ((const Sum*)in)[1];                             \
        for (unsigned round = 0; round < rounds; round++) {                                        \
            first = issue(first);                                                                  \
            second = issue(second);                                                                \
        }                                                                                          \
        if (in->x == 0.5f) *(Sum*)out = first + second;                                            \
    }
typedef Vector<float, 16> F32x16;
typedef Vector<double, 4> F64x4;
typedef Vector<_Float16, 4> F16x4;
typedef Vector<_Float16, 8> F16x8;
typedef Vector<short, 2> I16x2;
typedef Vector<short, 4> I16x4;
typedef Vector<int, 4> I32x4;
typedef Vector<int, 8> I32x8;
typedef Vector<int, 16> I32x16;
#ifdef __gfx950__
typedef Vector<__bf16, 8> BF16x8;
#endif
#else
KERNEL(fp32) { multiply_add<float>(in, out, rounds); }

// The tensor kernels multiply zeros, which `mask` is. That draws the least power, and so
// allows the highest clock.

// Each warp issues 16 instructions a round, in 4 independent chains. The arguments after `SUMS`
// are those of an `asm` statement, with operands `x` and accumulators `sum`.
#define WARP_MATRIX(name, Operand, Sum, SUMS, ...)                                                 \
    KERNEL(name) {                                                                                 \
        Operand x = mask;                                                                          \
        Sum chains[4][SUMS];                                                                       \
        _Pragma("unroll") for (int i = 0; i < 4 * SUMS; i++) chains[i % 4][i / 4] = mask * i;      \
        for (unsigned round = 0; round < rounds; round++) {                                        \
            _Pragma("unroll") for (int i = 0; i < 16; i++) {                                       \
                Sum* sum = chains[i % 4];                                                          \
                asm volatile(__VA_ARGS__);                                                         \
            }                                                                                      \
        }                                                                                          \
        if (in->x == 0.5f) *(Sum*)out = chains[0][0] + chains[1][0] + chains[2][0] + chains[3][0]; \
    }

// The same for Hopper's groups of four warps, in one chain. `x` describes a matrix in shared
// memory: its address, and the 128 and 256 bytes between its tiles, all in units of 16 bytes.
#define WARP_GROUP_MATRIX(name, Operand, Sum, SUMS, ...)                                           \
    KERNEL(name) {                                                                                 \
        __shared__ __align__(128) unsigned matrix[2048];                                           \
        for (int i = 0; i < 8; i++) matrix[threadIdx.x + 256 * i] = mask;                          \
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");                               \
        __syncthreads();                                                                           \
        Operand x = (__cvta_generic_to_shared(matrix) & 0x3ffff) >> 4 | 8 << 16 | 16ull << 32;     \
        Sum sum[SUMS] = {};                                                                        \
        for (unsigned round = 0; round < rounds; round++) {                                        \
            asm volatile("wgmma.fence.sync.aligned;" ::: "memory");                                \
            _Pragma("unroll") for (int i = 0; i < 16; i++) asm volatile(__VA_ARGS__);              \
            asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");                         \
            asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");                         \
        }                                                                                          \
        if (in->x == 0.5f) *(Sum*)out = sum[0];                                                    \
    }
#endif
