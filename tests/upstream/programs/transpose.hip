// What upstream's transpose rules describe: two threads that each copy a matrix in, transpose it
// 500 times and copy it out. Each also spends CPU time, so that there is something to sample.
#include <hip/hip_runtime.h>
#include <roctx.h>

#include <cstdlib>
#include <ctime>
#include <thread>
#include <vector>

constexpr int SIDE = 256;
constexpr size_t BYTES = SIDE * SIDE * sizeof(int);

static void check(hipError_t status) {
    if (status != hipSuccess) std::exit(1);
}

__global__ void clear(int *matrix) {}
__global__ void transpose_a(const int *from, int *to) {}

__attribute__((noinline)) static void prepare(std::vector<int> &matrix) {
    for (timespec used{}; used.tv_sec == 0 && used.tv_nsec < 600'000'000;) {
        for (int &cell : matrix) cell = cell * 3 + 1;
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    }
}

static void work() {
    std::vector<int> matrix(SIDE * SIDE);
    prepare(matrix);
    hipStream_t stream;
    int *from, *to;
    check(hipStreamCreate(&stream));
    check(hipMalloc(&from, BYTES));
    check(hipMalloc(&to, BYTES));
    check(hipMemcpy(from, matrix.data(), BYTES, hipMemcpyHostToDevice));
    clear<<<SIDE, SIDE, 0, stream>>>(to);
    for (int batch = 0; batch < 10; batch++) {
        roctxRangePush("batch");
        for (int i = 0; i < 50; i++) transpose_a<<<SIDE, SIDE, 0, stream>>>(from, to);
        check(hipStreamSynchronize(stream));
        roctxRangePop();
    }
    check(hipMemcpy(matrix.data(), to, BYTES, hipMemcpyDeviceToHost));
    check(hipFree(from));
    check(hipFree(to));
}

int main() {
    check(hipSetDevice(0));
    std::thread first(work), second(work);
    first.join();
    second.join();
}
