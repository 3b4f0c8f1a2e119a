/* The KFD double: a preloaded stand-in for AMD's kernel driver and its GPUs, on which the real ROCr
 * and HIP run. docs/testing.md describes its settings and its log.
 *
 * Functions that answer a request of the driver return 0 or an errno value. */
#ifndef KFD_DOUBLE_H
#define KFD_DOUBLE_H

#define _GNU_SOURCE
#include <errno.h>
#include <linux/kfd_ioctl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#pragma GCC visibility push(hidden)

#define EXPORTED __attribute__((visibility("default")))
#define NS_PER_SECOND 1000000000ull

enum {
    MAX_GPUS = 16,
    /* make-topology gives GPU n the id FIRST_GPU_ID + n. */
    FIRST_GPU_ID = 1000,
    PAGE_BYTES = 4096,
    DOORBELL_BYTES_PER_GPU = 8192,
};

/* The parts of the device file. */
#define EVENT_PAGE_OFFSET (1ull << 16)
#define DOORBELLS_OFFSET (1ull << 20)
#define BUFFERS_OFFSET (1ull << 24)
#define DEVICE_FILE_BYTES (1ull << 44)

/* device.c */

/* Guards the buffers and the queues. */
extern pthread_mutex_t device_lock;
/* One sparse file stands for /dev/kfd and for every render node, so mmap needs no hook. It is -1
 * until one of them is opened. */
extern int device_file;
int open_device(void);
uint64_t setting(const char *name, uint64_t otherwise);
uint64_t now_ns(void);
/* The GPU's clock differs from the host's, so that ROCr has to translate. */
static inline uint64_t gpu_ticks(uint64_t ns) { return ns - 1000000; }

/* topology.c */

uint32_t gpu_count(void);

/* log.c */

struct work {
    const char *kind, *name;
    int name_length;
    uint64_t begin_ns, end_ns, bytes;
    uint32_t grid[3], block[3], shared_bytes, scratch_bytes;
};
void open_log(void);
void log_work(int gpu, int queue, const struct work *work);

/* events.c */

int create_event(struct kfd_ioctl_create_event_args *request);
int destroy_event(uint32_t id);
int set_event(uint32_t id);
int reset_event(uint32_t id);
int wait_for_events(struct kfd_ioctl_wait_events_args *request);
void forget_events(void);

/* memory.c; the caller holds device_lock, except to import. */

struct buffer {
    struct buffer *next, **link;
    uint64_t address, bytes;
    /* Its place in the device file or, for the program's own memory, its CPU address. */
    uint64_t offset;
    uint32_t flags;
};
int allocate_buffer(struct kfd_ioctl_alloc_memory_of_gpu_args *request);
int free_buffer(struct buffer *buffer);
int map_buffer(struct buffer *buffer);
int map_buffer_at(struct buffer *buffer, uint64_t offset, uint64_t bytes, uint64_t address);
int export_buffer(struct buffer *buffer, uint32_t *file);
struct buffer *import_buffer(int file);
uint64_t available_vram(void);
struct buffer *buffer_at(uint64_t gpu_address);
bool is_vram(uint64_t gpu_address);
void *on_host(uint64_t gpu_address);
void forget_buffers(void);

/* kernels.c; the caller holds device_lock. */

/* Does what a kernel would to memory, if it is one that copies or fills, and describes it. */
struct work run_kernel(uint64_t descriptor, const uint64_t *arguments, uint32_t grid_x);

/* queues.c; the caller holds device_lock. */

struct queue {
    bool is_used;
    int id, gpu;
    /* Works on the next packet, and says whether that is finished. */
    bool (*step)(struct queue *);
    char *ring;
    uint64_t ring_bytes;
    _Atomic int64_t *doorbell, *read_position;
    /* What is running; its begin_ns is 0 between two pieces of work. */
    struct work work;
};
int create_queue(struct kfd_ioctl_create_queue_args *request);
int destroy_queue(uint32_t id);
void forget_queues(void);

/* compute_queue.c and copy_queue.c */

bool step_compute_queue(struct queue *queue);
bool step_copy_queue(struct queue *queue);

#pragma GCC visibility pop

#endif
