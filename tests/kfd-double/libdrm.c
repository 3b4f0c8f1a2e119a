/* The functions of libdrm that ROCr calls. A device's handle is the device file, and a buffer
 * object's handle is our buffer. */
#include "double.h"

#include <fcntl.h>

enum { CHIP_ID = 0x740f, FAMILY_AI = 141, COUNTER_KHZ = 1000000 };
enum { GPU_INFO_BYTES = 416, INFO_DEVICE = 0x16, COMMAND_GEM_MMAP = 1, VA_OP_MAP = 1 };

EXPORTED int drmOpenRender(int minor) {
    char path[32];
    snprintf(path, sizeof path, "/dev/dri/renderD%d", minor);
    return open(path, O_RDWR);
}

EXPORTED int amdgpu_device_initialize(int file, uint32_t *major, uint32_t *minor, intptr_t *device) {
    *major = 3;
    *minor = 61;
    *device = device_file;
    return 0;
}

EXPORTED int amdgpu_device_initialize2(int file, bool deduplicate, uint32_t *major, uint32_t *minor,
                                       intptr_t *device) {
    return amdgpu_device_initialize(file, major, minor, device);
}

EXPORTED int amdgpu_device_deinitialize(intptr_t device) { return 0; }

EXPORTED int amdgpu_device_get_fd(intptr_t device) { return device; }

EXPORTED const char *amdgpu_get_marketing_name(intptr_t device) { return "KFD double"; }

EXPORTED int amdgpu_query_gpu_info(intptr_t device, uint32_t *words) {
    memset(words, 0, GPU_INFO_BYTES);
    words[0] = CHIP_ID;
    words[3] = FAMILY_AI;
    words[14] = COUNTER_KHZ;
    return 0;
}

EXPORTED int amdgpu_query_info(intptr_t device, unsigned subject, unsigned bytes, uint32_t *words) {
    memset(words, 0, bytes);
    if (subject == INFO_DEVICE && bytes >= 8 * sizeof *words) {
        words[0] = CHIP_ID;
        words[4] = FAMILY_AI;
        words[7] = COUNTER_KHZ;
    }
    return 0;
}

/* The rest serves ROCr's virtual memory interface, on which hipMallocAsync is built. */

struct imported {
    struct buffer *buffer;
    uint64_t bytes;
};

EXPORTED int amdgpu_bo_import(intptr_t device, int type, uint32_t file, struct imported *result) {
    struct buffer *buffer = import_buffer(file);
    if (!buffer) return -EINVAL;
    *result = (struct imported){buffer, buffer->bytes};
    return 0;
}

EXPORTED int amdgpu_bo_free(struct buffer *buffer) { return 0; }

/* The kernel's handle of a buffer is the number of its first page in the device file. */
EXPORTED int amdgpu_bo_export(struct buffer *buffer, int type, uint32_t *handle) {
    *handle = buffer->offset / PAGE_BYTES;
    return 0;
}

EXPORTED int drmCommandWriteRead(int file, unsigned long command, void *data, unsigned long bytes) {
    if (command != COMMAND_GEM_MMAP) return -EINVAL;
    uint64_t page = *(uint32_t *)data;
    *(uint64_t *)data = page * PAGE_BYTES;
    return 0;
}

/* Unmapping does nothing, because all GPUs share the one mapping. */
EXPORTED int amdgpu_bo_va_op(struct buffer *buffer, uint64_t offset, uint64_t bytes, uint64_t address,
                             uint64_t flags, uint32_t operation) {
    if (operation != VA_OP_MAP) return 0;
    pthread_mutex_lock(&device_lock);
    int error = map_buffer_at(buffer, offset, bytes, address);
    pthread_mutex_unlock(&device_lock);
    return -error;
}
