/* GPU memory. A GPU address is also the CPU address, except in memory that the program registered. */
#include "double.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#define VRAM_BYTES (64ull << 30)

static struct buffer *buffers;
static uint64_t next_offset = BUFFERS_OFFSET, vram_used;

static bool is_registered(uint32_t flags) { return flags & KFD_IOC_ALLOC_MEM_FLAGS_USERPTR; }

static uint64_t vram_of(uint32_t flags, uint64_t bytes) {
    return flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM ? bytes : 0;
}

uint64_t available_vram(void) { return VRAM_BYTES - vram_used; }

int allocate_buffer(struct kfd_ioctl_alloc_memory_of_gpu_args *request) {
    uint64_t bytes = request->size, vram = vram_of(request->flags, bytes);
    if (vram > available_vram()) return ENOMEM;
    if (!is_registered(request->flags)) {
        if (bytes > DEVICE_FILE_BYTES - next_offset) return ENOMEM;
        request->mmap_offset = next_offset;
        next_offset += (bytes + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES;
    }
    struct buffer *buffer = malloc(sizeof *buffer);
    if (!buffer) return ENOMEM;
    *buffer = (struct buffer){buffers, &buffers, request->va_addr, bytes, request->mmap_offset, request->flags};
    if (buffers) buffers->link = &buffer->next;
    buffers = buffer;
    vram_used += vram;
    request->handle = (uintptr_t)buffer;
    return 0;
}

int free_buffer(struct buffer *buffer) {
    vram_used -= vram_of(buffer->flags, buffer->bytes);
    if (!is_registered(buffer->flags))
        fallocate(device_file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, buffer->offset, buffer->bytes);
    *buffer->link = buffer->next;
    if (buffer->next) buffer->next->link = buffer->link;
    free(buffer);
    return 0;
}

/* ROCr keeps the CPU out of most VRAM, but our GPU is a thread of the CPU. */
int map_buffer(struct buffer *buffer) {
    if (buffer->address && vram_of(buffer->flags, buffer->bytes))
        mprotect((void *)buffer->address, buffer->bytes, PROT_READ | PROT_WRITE);
    return 0;
}

/* For a buffer that was allocated with no address. */
int map_buffer_at(struct buffer *buffer, uint64_t offset, uint64_t bytes, uint64_t address) {
    void *mapped = mmap((void *)address, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                        device_file, buffer->offset + offset);
    if (mapped == MAP_FAILED) return errno;
    buffer->address = address - offset;
    return 0;
}

/* An exported buffer is an eventfd whose count is the buffer's handle. It means nothing to another
 * process. */
int export_buffer(struct buffer *buffer, uint32_t *file) {
    int exported = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (exported < 0 || eventfd_write(exported, (uintptr_t)buffer) != 0) return errno;
    *file = exported;
    return 0;
}

struct buffer *import_buffer(int file) {
    eventfd_t handle;
    if (eventfd_read(file, &handle) != 0 || eventfd_write(file, handle) != 0) return NULL;
    return (struct buffer *)handle;
}

struct buffer *buffer_at(uint64_t gpu_address) {
    struct buffer *buffer = buffers;
    while (buffer && (!buffer->address || gpu_address - buffer->address >= buffer->bytes))
        buffer = buffer->next;
    return buffer;
}

bool is_vram(uint64_t gpu_address) {
    const struct buffer *buffer = buffer_at(gpu_address);
    return buffer && vram_of(buffer->flags, buffer->bytes);
}

void *on_host(uint64_t gpu_address) {
    const struct buffer *buffer = buffer_at(gpu_address);
    if (buffer && is_registered(buffer->flags)) return (void *)(buffer->offset + gpu_address - buffer->address);
    return (void *)gpu_address;
}

void forget_buffers(void) {
    buffers = NULL;
    next_offset = BUFFERS_OFFSET;
    vram_used = 0;
}
