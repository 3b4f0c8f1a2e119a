/* graphs WORD...: makes and replays graphs on the CUDA double, a step for each word.
 *   make, update, destroy   act on the current graph, which has the kernels gemm, add and add
 *   0, 1                    choose the current graph
 *   xN                      replays it N times
 *   wN                      the same, and waits for the GPU after each replay
 *   long                    launches a kernel that the host gets far ahead of
 *   driver                  uses the driver's functions from now on
 *   threads                 has four threads replay both graphs 250 times each, and make others
 *   spin                    does the like in the background, with single kernels too, until the end
 *   blocked                 has a thread launch the graph, and another then wait to make one
 *   fork, signal            destroys a graph in a child, or at an exit from that other thread's handler
 *   ask                     prints what CUPTI has enabled, and waits for a line of input
 * and others, as below. */
#define _GNU_SOURCE
#include <cupti.h>
#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

cudaError_t cudaProfilerStart(void);

static cudaGraphExec_t graphs[2];
static int uses_driver;
static _Atomic int is_over;

static void launch_for(const char *name, uint64_t nanoseconds) {
    cudaLaunchKernel(name, (dim3){1, 1, 1}, (dim3){1, 1, 1}, (void *[]){&nanoseconds}, 0, 0);
}

static void launch(const char *name) { launch_for(name, 5000); }

static cudaGraph_t capture(const char *first) {
    cudaGraph_t graph;
    cudaStreamBeginCapture(0, cudaStreamCaptureModeThreadLocal);
    launch(first), launch("add"), launch("add");
    cudaStreamEndCapture(0, &graph);
    return graph;
}

static cudaGraphExec_t make(void) {
    cudaGraphExec_t made;
    if (uses_driver) cuGraphInstantiateWithFlags(&made, capture("gemm"), 0);
    else cudaGraphInstantiate(&made, capture("gemm"), 0);
    return made;
}

static void replay(cudaGraphExec_t graph, int count) {
    for (int i = 0; i < count; i++) {
        nvtxRangePushA("step");
        if (uses_driver) cuGraphLaunch(graph, 0);
        else cudaGraphLaunch(graph, 0);
        nvtxRangePop();
    }
}

static void replay_and_wait(cudaGraphExec_t graph, int count) {
    while (count--) replay(graph, 1), cudaDeviceSynchronize();
}

static void *replay_both(void *unused) {
    for (int i = 0; i < 25; i++) {
        replay(graphs[0], 10), replay(graphs[1], 10);
        cudaGraphExecDestroy(make());
    }
    return NULL;
}

static void *spin(void *unused) {
    while (!is_over) {
        cudaGraphExec_t own = make();
        replay(graphs[0], 1), replay(own, 10), replay_and_wait(own, 5), launch("single");
        cudaGraphExecDestroy(own);
        cudaDeviceSynchronize();
        usleep(2000);
    }
    return NULL;
}

static void *replay_once(void *unused) { return replay(graphs[0], 1), NULL; }
static void *make_one(void *unused) { return make(), pause(), NULL; }
static void destroy_second(void) { cudaGraphExecDestroy(graphs[1]), puts("destroyed"), fflush(stdout); }

/* Gives the thread that waits. */
static pthread_t block(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, replay_once, NULL), usleep(100000);
    pthread_create(&thread, NULL, make_one, NULL), usleep(10000);
    return thread;
}

static void exit_well(int signal) { exit(0); }

static void *loaded_cupti(void) { return dlopen("libcupti.so.13", RTLD_NOW | RTLD_NOLOAD); }

static void ask(void) {
    void *cupti = loaded_cupti();
    int (*kinds)(void) = cupti ? dlsym(cupti, "double_enabled_kinds") : NULL;
    int (*calls)(void) = cupti ? dlsym(cupti, "double_reports_launches") : NULL;
    static int count;
    if (cupti) printf("ask %d: kinds %d, calls %d\n", ++count, kinds() > 0, calls());
    else printf("ask %d: unloaded\n", ++count);
    fflush(stdout);
    for (int it = 0; it != '\n' && it != EOF;) it = getchar();
}

static void ignore(void *data, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *call) {}

static void start_own_profiler(void) {
    __typeof__(cuptiSubscribe) *subscribe = dlsym(dlopen("libcupti.so.13", RTLD_NOW), "cuptiSubscribe");
    CUpti_SubscriberHandle handle;
    printf("subscribed: %d\n", subscribe(&handle, ignore, NULL));
}

int main(int argc, char **argv) {
    cuInit(0);
    cudaGraphExec_t *graph = graphs;
    pthread_t threads[4], spinners[2];
    int spinner_count = 0;
    for (char **word = argv + 1; *word; word++) {
#define IS(name) !strcmp(*word, name)
        if (**word == 'x') replay(*graph, atoi(*word + 1));
        else if (**word == 'w') replay_and_wait(*graph, atoi(*word + 1));
        else if (IS("long")) launch_for("long", 1000000000);
        else if (IS("0") || IS("1")) graph = graphs + atoi(*word);
        else if (IS("make")) *graph = make();
        else if (IS("update")) cudaGraphExecUpdate(*graph, capture("other"), NULL);
        else if (IS("destroy")) cudaGraphExecDestroy(*graph);
        else if (IS("driver")) uses_driver = 1;
        else if (IS("fail")) cudaGraphLaunch(*graph, (cudaStream_t)-1);
        else if (IS("single")) launch("single");
        else if (IS("sync")) cudaDeviceSynchronize();
        else if (IS("resume")) cudaProfilerStart();
        else if (IS("profiler")) start_own_profiler();
        else if (IS("blocked")) threads[0] = block();
        else if (IS("fork")) fork() ? (void)wait(NULL) : (alarm(20), destroy_second(), _exit(0));
        else if (IS("signal")) {
            atexit(destroy_second), signal(SIGUSR1, exit_well), alarm(20);
            pthread_kill(threads[0], SIGUSR1), pause();
        } else if (IS("ask")) ask();
        else if (IS("spin")) pthread_create(&spinners[spinner_count++], NULL, spin, NULL);
        else if (IS("threads")) {
            for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, replay_both, NULL);
            for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
        } else abort();
    }
    is_over = 1;
    while (spinner_count) pthread_join(spinners[--spinner_count], NULL);
    puts("done");
}
