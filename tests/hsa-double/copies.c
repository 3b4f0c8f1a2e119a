/* The copy engine. Unlike the copies that HIP does with kernels, these move data. */
#include "double.h"

#include <pthread.h>

enum { BYTES_PER_NS = 16, LATENCY_NS = 1000 };

struct copy {
    struct copy *next;
    void *to;
    const void *from;
    size_t bytes;
    int to_gpu, from_gpu;
    hsa_signal_t done;
    uint32_t dependency_count;
    hsa_signal_t dependencies[];
};

static struct copy *first, **last = &first;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t submitted = PTHREAD_COND_INITIALIZER;

static struct copy *next_copy(void) {
    pthread_mutex_lock(&lock);
    while (!first) pthread_cond_wait(&submitted, &lock);
    struct copy *copy = first;
    if (!(first = copy->next)) last = &first;
    pthread_mutex_unlock(&lock);
    return copy;
}

static const char *direction(const struct copy *copy) {
    if (copy->from_gpu < 0) return copy->to_gpu < 0 ? "HOST_TO_HOST" : "HOST_TO_DEVICE";
    return copy->to_gpu < 0 ? "DEVICE_TO_HOST" : "DEVICE_TO_DEVICE";
}

static void *run_copies(void *unused) {
    for (;;) {
        struct copy *copy = next_copy();
        for (uint32_t i = 0; i < copy->dependency_count; i++) await_zero(copy->dependencies[i]);
        uint64_t begin_ns = now_ns(), end_ns = begin_ns + LATENCY_NS + copy->bytes / BYTES_PER_NS;
        memmove(copy->to, copy->from, copy->bytes);
        pass_time_until(end_ns);
        int gpu = copy->to_gpu < 0 ? copy->from_gpu : copy->to_gpu;
        log_work((struct work){"copy", direction(copy), gpu, 0, begin_ns, end_ns, copy->bytes});
        complete(copy->done, begin_ns, end_ns);
        free(copy);
    }
    return NULL;
}

void start_copy_engine(void) { start_thread("hsa-copies", run_copies, NULL); }

hsa_status_t hsa_amd_memory_async_copy(void *to, hsa_agent_t to_agent, const void *from,
                                       hsa_agent_t from_agent, size_t bytes, uint32_t count,
                                       const hsa_signal_t *dependencies, hsa_signal_t done) {
    struct copy *copy = malloc(sizeof *copy + count * sizeof *dependencies);
    *copy = (struct copy){
        NULL, to, from, bytes, agent_of(to_agent)->gpu, agent_of(from_agent)->gpu, done, count,
    };
    for (uint32_t i = 0; i < count; i++) copy->dependencies[i] = dependencies[i];
    pthread_mutex_lock(&lock);
    *last = copy;
    last = &copy->next;
    pthread_cond_signal(&submitted);
    pthread_mutex_unlock(&lock);
    return OK;
}

hsa_status_t hsa_amd_memory_async_copy_on_engine(void *to, hsa_agent_t to_agent, const void *from,
                                                 hsa_agent_t from_agent, size_t bytes,
                                                 uint32_t count, const hsa_signal_t *dependencies,
                                                 hsa_signal_t done, hsa_amd_sdma_engine_id_t engine,
                                                 bool force) {
    return hsa_amd_memory_async_copy(to, to_agent, from, from_agent, bytes, count, dependencies, done);
}

hsa_status_t hsa_amd_memory_copy_engine_status(hsa_agent_t to, hsa_agent_t from, uint32_t *engines) {
    *engines = 3;
    return OK;
}

hsa_status_t hsa_amd_memory_get_preferred_copy_engine(hsa_agent_t to, hsa_agent_t from,
                                                      uint32_t *engines) {
    *engines = 0;
    return OK;
}
