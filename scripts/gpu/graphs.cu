// Replays graphs. Knows nothing of rocsys.
//   graphs replay|launches --steps N --turns SOCKET   takes turns, as turns.py describes
//   graphs known                                      replays several kinds of graph 300 times each
//   graphs busy                                       replays on three threads until its input ends
// Every kernel counts itself, and the status is 1 if a count is wrong.
#include <cuda.h>
#include <cuda_runtime.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#define CHECK(call) \
    if (int status = call) fprintf(stderr, "%s gave %d\n", #call, status), exit(1)

using Kernel = void (*)(long *);

// In a graph, one of these takes about 3 us.
__device__ void work(long *count) {
    for (long long begin = clock64(); clock64() - begin < 3600;) continue;
    ++*count;
}

__global__ void by_runtime(long *count) { work(count); }
__global__ void by_driver(long *count) { work(count); }
__global__ void with_copies(long *count) { work(count); }
__global__ void updated(long *count) { work(count); }
__global__ void threaded(long *count) { work(count); }
__global__ void single(long *count) { work(count); }

struct Stream {
    cudaStream_t stream;
    long *count, *copy, expected = 0;

    Stream() {
        CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
        CHECK(cudaMalloc(&count, 16));
        CHECK(cudaMallocHost(&copy, 8));
        CHECK(cudaMemsetAsync(count, 0, 16, stream));
    }

    ~Stream() {
        CHECK(cudaMemcpyAsync(copy, count, 8, cudaMemcpyDeviceToHost, stream));
        wait();
        CHECK(*copy != expected);
    }

    void wait() { CHECK(cudaStreamSynchronize(stream)); }

    void enqueue(Kernel kernel, int times) {
        void *arguments[] = {&count};
        for (int i = 0; i < times; i++) CHECK(cudaLaunchKernel((void *)kernel, 1, 1, arguments, 0, stream));
    }

    void launch(int times) { enqueue(single, times), expected += times; }

    cudaGraph_t capture(Kernel kernel, int nodes) {
        cudaGraph_t graph;
        CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
        if (kernel == with_copies) CHECK(cudaMemsetAsync(count + 1, 0, 8, stream));
        enqueue(kernel, nodes);
        if (kernel == with_copies) CHECK(cudaMemcpyAsync(copy, count, 8, cudaMemcpyDeviceToHost, stream));
        CHECK(cudaStreamEndCapture(stream, &graph));
        return graph;
    }

    // Gives a function that replays the graph and waits for it.
    std::function<void()> make(Kernel kernel, int nodes) {
        cudaGraphExec_t made;
        cudaGraph_t graph = capture(kernel, nodes);
        if (kernel == by_driver) {
            CHECK(cuGraphInstantiateWithFlags(&made, graph, 0));
        } else {
            CHECK(cudaGraphInstantiate(&made, graph, 0));
        }
        return [=] {
            cudaGraphExecUpdateResultInfo result;
            if (kernel == updated) CHECK(cudaGraphExecUpdate(made, graph, &result));
            CHECK(kernel == by_driver ? (int)cuGraphLaunch(made, stream) : (int)cudaGraphLaunch(made, stream));
            expected += nodes;
            wait();
        };
    }
};

static void on_threads(int count, std::function<void(Stream &)> body) {
    std::vector<std::thread> threads;
    for (int i = 0; i < count; i++) threads.emplace_back([&] { Stream own; body(own); });
    for (auto &thread : threads) thread.join();
}

static void replay_300(Stream &stream, Kernel kernel) {
    auto replay = stream.make(kernel, 8);
    for (int i = 0; i < 300; i++) replay(), stream.launch(1);
}

static void known() {
    Stream stream;
    for (Kernel kernel : {by_runtime, by_driver, with_copies, updated}) replay_300(stream, kernel);
    on_threads(4, [](Stream &own) { replay_300(own, threaded); });
}

static void busy() {
    std::atomic<bool> is_over{false};
    Kernel kernels[] = {with_copies, by_driver, updated};
    std::thread reader([&] { while (getchar() != EOF) continue; is_over = true; });
    on_threads(3, [&](Stream &own) {
        auto old = own.make(by_runtime, 8);
        puts("ready"), fflush(stdout);
        for (int round = 0; !is_over; round++) {
            auto fresh = own.make(kernels[round % 3], 8);
            for (int i = 0; i < 300; i++) old(), fresh(), own.launch(2);
        }
    });
    reader.join();
}

static void take_turns(std::string what, int first_steps, const char *path) {
    Stream stream;
    auto replay = what == "replay" ? stream.make(by_runtime, 264) : [&] { stream.launch(200), stream.wait(); };
    auto step = [&] {
        auto began = std::chrono::steady_clock::now();
        for (int i = 0; i < (what == "replay" ? 101 : 10); i++) replay();
        return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
    };
    for (int i = 0; i < first_steps; i++) step();
    sockaddr_un address = {AF_UNIX};
    strcpy(address.sun_path, path);
    int connection = socket(AF_UNIX, SOCK_STREAM, 0);
    CHECK(connect(connection, (sockaddr *)&address, sizeof address));
    FILE *requests = fdopen(connection, "r");
    for (int steps; fscanf(requests, "%d", &steps) == 1; dprintf(connection, "\n")) {
        step();
        while (steps--) dprintf(connection, "%.9f ", step());
    }
}

int main(int, char **argv) {
    std::string what = argv[1];
    if (what == "known") known();
    else if (what == "busy") busy();
    else take_turns(what, atoi(argv[3]), argv[5]);
}
