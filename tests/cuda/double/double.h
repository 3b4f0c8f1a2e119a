/* Stand-ins for NVIDIA's driver, runtime and CUPTI. They are compiled against NVIDIA's headers, so
 * what they pass to rocsys has the real layouts. */
#include <cupti.h>
#include <pthread.h>
#include <time.h>

#if CUPTI_API_VERSION >= 130000
typedef CUpti_ActivityKernel10 Kernel;
#else
typedef CUpti_ActivityKernel9 Kernel;
#endif

/* A record, whose times are on CLOCK_BOOTTIME until CUPTI hands it over. */
typedef union {
    CUpti_Activity any;
    Kernel kernel;
    CUpti_ActivityMemcpy6 copy;
    CUpti_ActivityMemcpyPtoP4 peer;
    CUpti_ActivityMemset4 fill;
    CUpti_ActivityGraphTrace2 graph;
} Work;

/* An executable graph. Its handle is its address. */
typedef struct {
    Work nodes[16];
    int node_count;
    pthread_mutex_t lock;
    /* Set by CUPTI if it traced whole graphs when this one was instantiated. */
    int can_be_whole;
    /* The correlation of its latest launch, and of the latest whose kernels were recorded. */
    uint32_t correlation, recorded_correlation;
} Graph;

/* What the driver tells CUPTI about a graph. It answers LAUNCHING with whether to trace it whole. */
typedef enum { INSTANTIATED, LAUNCHING, LAUNCHED } GraphEvent;

/* The beginning and the end. */
static inline uint64_t *times_of(Work *work) {
    return work->any.kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE ? &work->graph.start : &work->kernel.start;
}

/* Set by CUPTI when it is loaded. */
extern void (*double_on_call)(CUpti_CallbackDomain, CUpti_CallbackId, const CUpti_CallbackData *);
extern void (*double_on_work)(const Work *);
extern int (*double_on_graph)(Graph *, GraphEvent);

static inline uint64_t clock_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}
