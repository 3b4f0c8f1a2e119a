/* The driver's ioctl requests. They are told apart by number alone, since their sizes grow from one
 * version to the next. */
#include "double.h"

#include <stdarg.h>
#include <sys/syscall.h>

#define NUMBER(name) _IOC_NR(AMDKFD_IOC_##name)
#define FIELD(type, name) (((struct kfd_ioctl_##type##_args *)request)->name)
#define BUFFER(type) ((struct buffer *)FIELD(type, handle))

/* These are newer than Debian 12's header. */
enum { EXPORT_DMABUF = 0x24, RUNTIME_ENABLE = 0x25, LEGACY_IPC_EXPORT = 0x81 };
struct export_request {
    struct buffer *buffer;
    uint32_t flags, file;
};

static int get_version(struct kfd_ioctl_get_version_args *request) {
    request->major_version = 1;
    request->minor_version = 17;
    return 0;
}

static int get_apertures(struct kfd_ioctl_get_process_apertures_new_args *request) {
    struct kfd_process_device_apertures *apertures = (void *)request->kfd_process_device_apertures_ptr;
    uint32_t count = gpu_count();
    if (apertures && count > request->num_of_nodes) count = request->num_of_nodes;
    for (uint32_t gpu = 0; apertures && gpu < count; gpu++)
        apertures[gpu] = (struct kfd_process_device_apertures){
            .lds_base = 1ull << 48,
            .lds_limit = (1ull << 48) + UINT32_MAX,
            .scratch_base = 2ull << 48,
            .scratch_limit = (2ull << 48) + UINT32_MAX,
            .gpuvm_base = 0x10000,
            .gpuvm_limit = (1ull << 47) - 1,
            .gpu_id = FIRST_GPU_ID + gpu,
        };
    request->num_of_nodes = count;
    return 0;
}

static int get_clocks(struct kfd_ioctl_get_clock_counters_args *request) {
    uint64_t now = now_ns();
    request->system_clock_counter = request->cpu_clock_counter = now;
    request->system_clock_freq = NS_PER_SECOND;
    request->gpu_clock_counter = gpu_ticks(now);
    return 0;
}

/* A negative mode asks for the current one. Page faults are never retried here. */
static int set_xnack_mode(struct kfd_ioctl_set_xnack_mode_args *request) {
    if (request->xnack_enabled > 0) return EPERM;
    request->xnack_enabled = 0;
    return 0;
}

static int answer_with_lock(unsigned number, void *request) {
    switch (number) {
    case NUMBER(GET_VERSION): return get_version(request);
    case NUMBER(GET_PROCESS_APERTURES_NEW): return get_apertures(request);
    case NUMBER(SET_XNACK_MODE): return set_xnack_mode(request);
    case NUMBER(CREATE_QUEUE): return create_queue(request);
    case NUMBER(DESTROY_QUEUE): return destroy_queue(FIELD(destroy_queue, queue_id));
    case NUMBER(ALLOC_MEMORY_OF_GPU): return allocate_buffer(request);
    case NUMBER(FREE_MEMORY_OF_GPU): return free_buffer(BUFFER(free_memory_of_gpu));
    case NUMBER(MAP_MEMORY_TO_GPU):
        FIELD(map_memory_to_gpu, n_success) = FIELD(map_memory_to_gpu, n_devices);
        return map_buffer(BUFFER(map_memory_to_gpu));
    case NUMBER(UNMAP_MEMORY_FROM_GPU):
        FIELD(unmap_memory_from_gpu, n_success) = FIELD(unmap_memory_from_gpu, n_devices);
        return 0;
    case NUMBER(AVAILABLE_MEMORY): FIELD(get_available_memory, available) = available_vram(); return 0;
    case NUMBER(GET_TILE_CONFIG):
        FIELD(get_tile_config, num_tile_configs) = FIELD(get_tile_config, num_macro_tile_configs) = 0;
        return 0;
    case EXPORT_DMABUF: {
        struct export_request *export = request;
        return export_buffer(export->buffer, &export->file);
    }
    case NUMBER(ACQUIRE_VM):
    case NUMBER(ALLOC_QUEUE_GWS):
    case NUMBER(SET_CU_MASK):
    case NUMBER(SET_MEMORY_POLICY):
    case NUMBER(SET_SCRATCH_BACKING_VA):
    case NUMBER(SET_TRAP_HANDLER):
    case NUMBER(SVM):
    case NUMBER(UPDATE_QUEUE):
    case RUNTIME_ENABLE:
    case LEGACY_IPC_EXPORT: return 0;
    default: fprintf(stderr, "kfd-double: unknown request %#x\n", number); return EINVAL;
    }
}

/* The frequent requests, and the one that sleeps, do not wait for the queues' thread. */
static int answer(unsigned number, void *request) {
    switch (number) {
    case NUMBER(GET_CLOCK_COUNTERS): return get_clocks(request);
    case NUMBER(CREATE_EVENT): return create_event(request);
    case NUMBER(DESTROY_EVENT): return destroy_event(FIELD(destroy_event, event_id));
    case NUMBER(SET_EVENT): return set_event(FIELD(set_event, event_id));
    case NUMBER(RESET_EVENT): return reset_event(FIELD(reset_event, event_id));
    case NUMBER(WAIT_EVENTS): return wait_for_events(request);
    }
    pthread_mutex_lock(&device_lock);
    int error = answer_with_lock(number, request);
    pthread_mutex_unlock(&device_lock);
    return error;
}

EXPORTED int ioctl(int file, unsigned long code, ...) {
    va_list rest;
    va_start(rest, code);
    void *request = va_arg(rest, void *);
    va_end(rest);
    /* The console's requests have the same letter, but no size. */
    bool is_ours = device_file >= 0 && _IOC_TYPE(code) == AMDKFD_IOCTL_BASE && _IOC_SIZE(code) > 0;
    if (!is_ours) return syscall(SYS_ioctl, file, code, request);
    int error = answer(_IOC_NR(code), request);
    if (error) errno = error;
    return error ? -1 : 0;
}
