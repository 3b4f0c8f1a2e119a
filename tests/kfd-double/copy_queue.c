/* A queue of the copy engine (SDMA). For one transfer ROCr submits polls for what it depends on,
 * copies between two timestamps, a change to the completion signal, and an interrupt. */
#include "double.h"

/* The first half of a packet's first word. */
enum {
    NOTHING = 0,
    COPY = 1,
    FENCE = 5,
    INTERRUPT = 6,
    POLL = 8,
    ATOMIC_ADD = 10,
    FILL = 11,
    TIMESTAMP = 0x20d,
    COPY_RECTANGLE = 0x401,
};
enum { LATENCY_NS = 1000, BYTES_PER_NS = 16 };

static uint64_t pair_at(const uint32_t *words) { return words[0] | (uint64_t)words[1] << 32; }

static void *pointer_at(const uint32_t *words) { return on_host(pair_at(words)); }

static void add_to_transfer(struct work *work, uint64_t from, uint64_t to, uint64_t bytes) {
    static const char *const DIRECTIONS[2][2] = {
        {"HOST_TO_HOST", "HOST_TO_DEVICE"},
        {"DEVICE_TO_HOST", "DEVICE_TO_DEVICE"},
    };
    if (!work->begin_ns) work->begin_ns = now_ns();
    work->kind = "copy";
    work->name = DIRECTIONS[is_vram(from)][is_vram(to)];
    work->name_length = strlen(work->name);
    work->bytes += bytes;
    work->end_ns = work->begin_ns + LATENCY_NS + work->bytes / BYTES_PER_NS;
}

/* Logs the transfer, if there is one, before anybody can learn that it is over. */
static void end_transfer(struct queue *queue) {
    if (queue->work.bytes) log_work(queue->gpu, queue->id, &queue->work);
    queue->work = (struct work){0};
}

static void copy(struct work *work, const uint32_t *packet) {
    uint64_t bytes = packet[1] + 1ull;
    add_to_transfer(work, pair_at(packet + 3), pair_at(packet + 5), bytes);
    memmove(pointer_at(packet + 5), pointer_at(packet + 3), bytes);
}

/* Each side of a rectangle is five words: an address, x and y, z and the pitch, the slice's pitch. */
static char *row_of(const uint32_t *side, uint64_t element_bytes, uint64_t y, uint64_t z) {
    uint64_t x = side[2] & 0x3fff, pitch = (side[3] >> 13) + 1, slice_pitch = side[4] + 1ull;
    y += side[2] >> 16 & 0x3fff;
    z += side[3] & 0x7ff;
    return (char *)pointer_at(side) + element_bytes * (x + y * pitch + z * slice_pitch);
}

static void copy_rectangle(struct work *work, const uint32_t *packet) {
    const uint32_t *from = packet + 1, *to = packet + 6;
    uint64_t element_bytes = 1 << (packet[0] >> 29);
    uint64_t row_bytes = element_bytes * ((packet[11] & 0x3fff) + 1);
    uint64_t height = (packet[11] >> 16 & 0x3fff) + 1, depth = (packet[12] & 0x7ff) + 1;
    add_to_transfer(work, pair_at(from), pair_at(to), row_bytes * height * depth);
    for (uint64_t z = 0; z < depth; z++)
        for (uint64_t y = 0; y < height; y++)
            memmove(row_of(to, element_bytes, y, z), row_of(from, element_bytes, y, z), row_bytes);
}

static void fill(const uint32_t *packet) {
    uint32_t *words = pointer_at(packet + 1);
    for (uint32_t i = 0; i <= packet[4] / sizeof *words; i++) words[i] = packet[3];
}

/* A poll of a register, as opposed to memory, passes at once. */
static bool is_poll_satisfied(const uint32_t *packet) {
    bool is_memory = packet[0] >> 31;
    return !is_memory || (*(_Atomic uint32_t *)pointer_at(packet + 1) & packet[4]) == packet[3];
}

/* Returns the packet's length in words, or 0 if it has to wait. */
static uint32_t execute(struct queue *queue, const uint32_t *packet) {
    struct work *work = &queue->work;
    uint32_t operation = packet[0] & 0xffff;
    if (operation != COPY && operation != COPY_RECTANGLE && now_ns() < work->end_ns) return 0;
    switch (operation) {
    case NOTHING: return 1 + (packet[0] >> 16 & 0x3fff);
    case POLL: return is_poll_satisfied(packet) ? 6 : 0;
    case COPY: copy(work, packet); return 7;
    case COPY_RECTANGLE: copy_rectangle(work, packet); return 13;
    case FILL: fill(packet); return 5;
    case INTERRUPT: set_event(packet[1]); return 2;
    case TIMESTAMP:
        if (!work->bytes) work->begin_ns = work->end_ns = now_ns();
        *(uint64_t *)pointer_at(packet + 1) = gpu_ticks(work->end_ns);
        return 3;
    case FENCE:
        end_transfer(queue);
        *(_Atomic uint32_t *)pointer_at(packet + 1) = packet[3];
        return 4;
    case ATOMIC_ADD:
        end_transfer(queue);
        *(_Atomic uint64_t *)pointer_at(packet + 1) += pair_at(packet + 3);
        return 8;
    default: fprintf(stderr, "kfd-double: unknown SDMA packet %#x\n", packet[0]); abort();
    }
}

/* The doorbell holds the number of bytes that were submitted. */
bool step_copy_queue(struct queue *queue) {
    int64_t position = *queue->read_position;
    if (*queue->doorbell <= position) return false;
    uint32_t words = execute(queue, (const void *)(queue->ring + position % queue->ring_bytes));
    *queue->read_position = position + words * sizeof(uint32_t);
    return words > 0;
}
