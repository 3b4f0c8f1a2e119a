// Every kind of ROCTX call around a small HIP workload, on two threads.
//
//     hipcc roctx.hip -I roctx-stub -lrocprofiler-sdk-roctx -o roctx
//     rocsys-run ./roctx
#include <hip/hip_runtime.h>
#include <roctx.h>

#include <cstdio>
#include <cstdlib>
#include <thread>

static void check(hipError_t status) {
    if (status == hipSuccess) return;
    std::fprintf(stderr, "roctx: %s\n", hipGetErrorString(status));
    std::exit(1);
}

__global__ void hipKernelLaunch(int *squares) {
    int i = __builtin_amdgcn_workitem_id_x();
    squares[i] = i * i;
}

static void workload() {
    constexpr int count = 256;
    roctx_range_id_t compute = roctxRangeStart("roctxRangeStart_GPU_Compute");
    roctxRangePush("roctxRangePush_HIP_Kernel");
    int *squares;
    check(hipMalloc(&squares, count * sizeof(int)));
    hipKernelLaunch<<<1, count>>>(squares);
    check(hipDeviceSynchronize());
    check(hipFree(squares));
    roctxRangePop();
    roctxRangeStop(compute);
}

static void worker() {
    roctxNameOsThread("worker");
    roctxMark("roctxMark_Thread_Start");
    workload();
    roctxMark("roctxMark_End");
}

int main() {
    int device;
    hipStream_t stream;
    check(hipGetDevice(&device));
    roctxNameHipDevice("first GPU", device);
    check(hipStreamCreate(&stream));
    roctxNameHipStream("idle stream", stream);

    roctxMark("roctxMark_GPU_workload");
    roctxRangePush("roctxRangePush_run_profiling");
    workload();

    roctx_thread_id_t main_thread;
    roctxGetThreadId(&main_thread);
    // An HSA agent is a 64-bit handle. Naming one that does not exist is harmless.
    const uint64_t agent = 0x1234;
    roctxNameOsThread("main");
    roctxNameHsaAgent("no such agent", reinterpret_cast<const hsa_agent_s *>(&agent));
    roctxNameHipDevice("compute GPU", 0);
    roctxNameHipStream("default stream", nullptr);

    // This pauses the main thread alone, so the worker is still recorded. So are marks.
    roctxProfilerPause(main_thread);
    roctxMark("roctxMark_RoctxProfilerPause_End");
    std::thread(worker).join();
    roctxProfilerResume(main_thread);

    roctxRangePop();
    roctxMark("roctxMark_Finished_GPU");
    check(hipStreamDestroy(stream));
}
