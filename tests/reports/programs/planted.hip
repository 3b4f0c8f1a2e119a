// One planted cause of GPU idle time per name on the command line.
#include <hip/hip_runtime.h>
#include <roctx.h>
#include <takes.h>
#include <unistd.h>

#include <map>
#include <string>

__global__ void work(uint64_t duration) {}

struct Range {
    explicit Range(const char *name) { roctxRangePush(name); }
    ~Range() { roctxRangePop(); }
};

static void launch(uint64_t ns, hipStream_t stream = nullptr) {
    work<<<1, 64, 0, stream>>>(takes_ns(ns));
}

static hipStream_t new_stream() {
    hipStream_t stream;
    hipStreamCreateWithFlags(&stream, hipStreamNonBlocking);
    return stream;
}

static void loader() {
    for (int step = 0; step < 10; step++) {
        Range whole("step");
        Range("load_batch"), usleep(30000);
        Range("forward"), launch(2000000);
    }
}

// Without the copy, the bookkeeping would be hidden behind the kernel.
static void hidden_sync() {
    float *device, loss;
    hipMalloc(&device, sizeof loss);
    for (int step = 0; step < 10; step++) {
        Range("forward"), launch(15000000);
        Range("log_loss"), hipMemcpy(&loss, device, sizeof loss, hipMemcpyDeviceToHost);
        Range("bookkeeping"), usleep(10000);
    }
}

static void tiny() {
    Range range("relax");
    for (int i = 0; i < 5000; i++) launch(100);
}

static void overlap() {
    hipStream_t streams[] = {new_stream(), new_stream()};
    for (hipStream_t stream : streams) launch(1000, stream);
    hipDeviceSynchronize();
    for (hipStream_t stream : streams) launch(200000000, stream), usleep(50000);
}

static void graphs() {
    hipStream_t stream = new_stream();
    hipGraph_t graph;
    hipGraphExec_t executable;
    hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal);
    for (int node = 0; node < 3; node++) launch(1000000, stream);
    hipStreamEndCapture(stream, &graph);
    hipGraphInstantiate(&executable, graph, nullptr, nullptr, 0);
    for (int step = 0; step < 10; step++) {
        Range("step"), hipGraphLaunch(executable, stream);
        Range("wait"), hipStreamSynchronize(stream);
    }
}

// The GPU works in every step, and the two stretches named "wanted" are to be recorded.
template <bool pauses> static void stretches() {
    if (pauses) roctxProfilerPause(0);
    for (int stretch = 0; stretch < 4; stretch++) {
        if (pauses && stretch % 2) roctxProfilerResume(0);
        Range range(stretch % 2 ? "wanted" : "other");
        for (int step = 0; step < 3; step++) launch(stretch == 2 ? 100000000 : 5000000), hipDeviceSynchronize();
        if (pauses) roctxProfilerPause(0);
    }
}

int main(int, char **arguments) {
    const std::map<std::string, void (*)()> causes = {
        {"loader", loader}, {"sync", hidden_sync}, {"tiny", tiny}, {"overlap", overlap}, {"graphs", graphs},
        {"paused", stretches<true>}, {"stretches", stretches<false>},
    };
    causes.at(arguments[1])();
    return hipDeviceSynchronize() != hipSuccess;
}
