/* A compute queue: AQL packets of kernels and barriers, as the HSA specification lays them out. */
#include "double.h"

enum { VENDOR = 0, INVALID = 1, KERNEL = 2, BARRIER_AND = 3, BARRIER_OR = 5 };
/* AMD's other vendor packet is a buffer of PM4 commands, which is completed unread. */
enum { VENDOR_BARRIER_VALUE = 2 };
enum { EQUAL, NOT_EQUAL, LESS, AT_LEAST };

/* ROCr's amd_signal_t. */
struct signal {
    int64_t kind;
    _Atomic int64_t value;
    uint64_t event_mailbox;
    uint32_t event_id, reserved;
    uint64_t begin_ticks, end_ticks;
};

union packet {
    struct {
        _Atomic uint8_t type;
        uint8_t fences, vendor_format, body[53];
        struct signal *completion;
    };
    struct {
        uint16_t header, setup, block[3], reserved;
        uint32_t grid[3], scratch_bytes, shared_bytes;
        uint64_t descriptor;
        const uint64_t *arguments;
    } kernel;
    struct {
        uint64_t header;
        struct signal *signals[5];
    } barrier;
    struct {
        uint64_t header;
        struct signal *signal;
        int64_t value, mask;
        uint32_t condition;
    } value_barrier;
};
_Static_assert(sizeof(union packet) == 64, "the size of an AQL packet");

static struct work begin(const union packet *packet) {
    if (packet->type != KERNEL) return (struct work){.kind = "barrier", .begin_ns = now_ns()};
    struct work work = run_kernel(packet->kernel.descriptor, packet->kernel.arguments, packet->kernel.grid[0]);
    for (int axis = 0; axis < 3; axis++) {
        work.grid[axis] = packet->kernel.grid[axis];
        work.block[axis] = packet->kernel.block[axis];
    }
    work.shared_bytes = packet->kernel.shared_bytes;
    work.scratch_bytes = packet->kernel.scratch_bytes;
    return work;
}

static bool is_value_reached(const union packet *packet) {
    if (!packet->value_barrier.signal) return true;
    int64_t value = packet->value_barrier.signal->value & packet->value_barrier.mask;
    switch (packet->value_barrier.condition) {
    case EQUAL: return value == packet->value_barrier.value;
    case NOT_EQUAL: return value != packet->value_barrier.value;
    case LESS: return value < packet->value_barrier.value;
    default: return value >= packet->value_barrier.value;
    }
}

static bool is_barrier_open(const union packet *packet) {
    if (packet->type == VENDOR)
        return packet->vendor_format != VENDOR_BARRIER_VALUE || is_value_reached(packet);
    if (packet->type != BARRIER_AND && packet->type != BARRIER_OR) {
        fprintf(stderr, "kfd-double: unknown AQL packet %d\n", packet->type);
        abort();
    }
    int named = 0, done = 0;
    for (int i = 0; i < 5; i++) {
        const struct signal *signal = packet->barrier.signals[i];
        named += signal != NULL;
        done += signal && signal->value == 0;
    }
    return done == named || (packet->type == BARRIER_OR && done > 0);
}

static void complete(struct signal *signal, const struct work *work) {
    /* Its owner may free the signal as soon as the value changes. */
    bool has_event = signal->event_mailbox != 0;
    uint32_t event_id = signal->event_id;
    signal->begin_ticks = gpu_ticks(work->begin_ns);
    signal->end_ticks = gpu_ticks(work->end_ns);
    signal->value--;
    if (has_event) set_event(event_id);
}

/* The doorbell holds the index of the last packet that was submitted. */
bool step_compute_queue(struct queue *queue) {
    int64_t index = *queue->read_position;
    union packet *packet = (void *)(queue->ring + index * sizeof *packet % queue->ring_bytes);
    if (*queue->doorbell < index || packet->type == INVALID) return false;

    struct work *work = &queue->work;
    if (!work->begin_ns) *work = begin(packet);
    if (packet->type == KERNEL ? now_ns() < work->end_ns : !is_barrier_open(packet)) return false;
    if (packet->type != KERNEL) work->end_ns = now_ns();
    log_work(queue->gpu, queue->id, work);

    struct signal *completion = packet->completion;
    packet->fences = 0;
    packet->type = INVALID;
    *queue->read_position = index + 1;
    if (completion) complete(completion, work);
    *work = (struct work){0};
    return true;
}
