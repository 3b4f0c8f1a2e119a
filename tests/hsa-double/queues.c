/* Queues: one thread each, working through the packets in order. */
#include "double.h"
#include "takes.h"

#include <stdio.h>

union packet {
    _Atomic uint16_t header;
    hsa_kernel_dispatch_packet_t kernel;
    hsa_barrier_and_packet_t barrier;
    hsa_amd_barrier_value_packet_t value_barrier;
};
_Static_assert(sizeof(union packet) == 64, "the size of an AQL packet");

struct queue {
    hsa_queue_t public;
    /* HIP may treat the above as the start of ROCr's larger amd_queue_t. */
    char padding[512];
    _Atomic uint64_t write_index, read_index;
    _Atomic bool destroyed;
    int gpu;
};

static struct queue *queue_of(const hsa_queue_t *queue) { return (struct queue *)queue; }
static uint8_t type_of(union packet *packet) { return packet->header & 0xFF; }

static uint64_t duration_of(const hsa_kernel_dispatch_packet_t *packet) {
    const struct kernel *kernel = (struct kernel *)packet->kernel_object;
    uint64_t first = 0;
    if (kernel->descriptor.argument_bytes >= sizeof first)
        memcpy(&first, packet->kernarg_address, sizeof first);
    return first >> TAKES_BITS == TAKES_TAG ? first - takes_ns(0) : kernel->duration_ns;
}

static void execute(const struct queue *queue, union packet *packet, struct work *work) {
    *work = (struct work){"barrier", "", queue->gpu, queue->public.id, now_ns()};
    if (type_of(packet) == HSA_PACKET_TYPE_KERNEL_DISPATCH) {
        work->kind = "kernel";
        work->name = ((struct kernel *)packet->kernel.kernel_object)->name;
        work->end_ns = work->begin_ns + duration_of(&packet->kernel);
        pass_time_until(work->end_ns);
        return;
    }
    const hsa_amd_barrier_value_packet_t *until = &packet->value_barrier;
    if (type_of(packet) == HSA_PACKET_TYPE_BARRIER_AND) {
        for (int i = 0; i < 5; i++) await_zero(packet->barrier.dep_signal[i]);
    } else if (type_of(packet) == HSA_PACKET_TYPE_VENDOR_SPECIFIC &&
               until->header.AmdFormat == HSA_AMD_PACKET_TYPE_BARRIER_VALUE) {
        if (until->signal.handle)
            await_signal(until->signal, until->cond, until->value, until->mask, FOREVER);
    } else {
        fprintf(stderr, "hsa-double: unknown packet type %d\n", type_of(packet));
        abort();
    }
    work->end_ns = now_ns();
}

static void *run_queue(void *argument) {
    struct queue *queue = argument;
    struct signal *doorbell = signal_of(queue->public.doorbell_signal);
    union packet *ring = queue->public.base_address;
    for (;;) {
        uint32_t seen = doorbell->changed.count;
        uint64_t index = queue->read_index;
        union packet *packet = &ring[index % queue->public.size];
        if (doorbell->value < (int64_t)index || type_of(packet) == HSA_PACKET_TYPE_INVALID) {
            if (queue->destroyed) break;
            event_wait(&doorbell->changed, seen, FOREVER);
            continue;
        }
        struct work work;
        execute(queue, packet, &work);
        log_work(work);
        hsa_signal_t done = packet->kernel.completion_signal;
        packet->header = HSA_PACKET_TYPE_INVALID;
        queue->read_index++;
        complete(done, work.begin_ns, work.end_ns);
    }
    free(ring);
    return NULL;
}

hsa_status_t hsa_queue_create(hsa_agent_t agent, uint32_t size, hsa_queue_type32_t type,
                              void (*on_error)(hsa_status_t, hsa_queue_t *, void *), void *data,
                              uint32_t private_bytes, uint32_t group_bytes, hsa_queue_t **created) {
    static _Atomic uint64_t last_id;
    union packet *ring = aligned_alloc(sizeof *ring, size * sizeof *ring);
    for (uint32_t i = 0; i < size; i++) ring[i] = (union packet){HSA_PACKET_TYPE_INVALID};

    struct queue *queue = calloc(1, sizeof *queue);
    queue->gpu = agent_of(agent)->gpu;
    queue->public = (hsa_queue_t){
        .type = type,
        .features = HSA_QUEUE_FEATURE_KERNEL_DISPATCH,
        .base_address = ring,
        .size = size,
        .id = ++last_id,
    };
    hsa_signal_create(-1, 0, NULL, &queue->public.doorbell_signal);
    signal_of(queue->public.doorbell_signal)->is_doorbell = true;
    start_thread("hsa-queue", run_queue, queue);
    *created = &queue->public;
    return OK;
}

/* Does not wait for the queue's thread, which a forked child lacks. */
hsa_status_t hsa_queue_destroy(hsa_queue_t *queue) {
    queue_of(queue)->destroyed = true;
    event_raise(&signal_of(queue->doorbell_signal)->changed);
    return OK;
}

uint64_t hsa_queue_add_write_index_screlease(const hsa_queue_t *queue, uint64_t count) {
    return atomic_fetch_add(&queue_of(queue)->write_index, count);
}

uint64_t hsa_queue_load_write_index_relaxed(const hsa_queue_t *queue) {
    return queue_of(queue)->write_index;
}

uint64_t hsa_queue_load_read_index_relaxed(const hsa_queue_t *queue) {
    return queue_of(queue)->read_index;
}

uint64_t hsa_queue_load_read_index_scacquire(const hsa_queue_t *queue) {
    return queue_of(queue)->read_index;
}
