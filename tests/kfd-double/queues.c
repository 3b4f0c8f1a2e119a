/* The queues of all GPUs. Ringing a doorbell is a plain store, so one thread polls them all. */
#include "double.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>

enum { MAX_QUEUES = 256 };
/* The thread polls less often once nothing has happened for a while. */
enum { SHORT_POLL_NS = 20000, LONG_POLL_NS = 500000, SHORT_POLLS = 200 };

static struct queue queues[MAX_QUEUES];
/* One past the last queue that was ever used. */
static struct queue *queues_end = queues;
static char *doorbells;

/* Returns the time at which there is more to do, as far as that is known. */
static uint64_t step_all(bool *has_advanced) {
    uint64_t next_ns = UINT64_MAX;
    pthread_mutex_lock(&device_lock);
    for (struct queue *queue = queues; queue < queues_end; queue++) {
        if (!queue->is_used) continue;
        *has_advanced |= queue->step(queue);
        if (queue->work.end_ns && queue->work.end_ns < next_ns) next_ns = queue->work.end_ns;
    }
    pthread_mutex_unlock(&device_lock);
    return next_ns;
}

static void *run_queues(void *unused) {
    prctl(PR_SET_NAME, "kfd-double");
    prctl(PR_SET_TIMERSLACK, 1000);
    for (uint64_t idle_polls = 0;;) {
        bool has_advanced = false;
        uint64_t next_ns = step_all(&has_advanced), now = now_ns();
        idle_polls = has_advanced ? 0 : idle_polls + 1;
        if (has_advanced || next_ns < now + SHORT_POLL_NS) continue;
        uint64_t pause_ns = idle_polls < SHORT_POLLS ? SHORT_POLL_NS : LONG_POLL_NS;
        nanosleep(&(struct timespec){.tv_nsec = next_ns - now < pause_ns ? next_ns - now : pause_ns}, NULL);
    }
    return NULL;
}

/* The thread takes none of the program's signals, as a GPU would not. */
static void start_thread(void) {
    doorbells = mmap(NULL, MAX_GPUS * DOORBELL_BYTES_PER_GPU, PROT_READ | PROT_WRITE, MAP_SHARED,
                     device_file, DOORBELLS_OFFSET);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    if (doorbells == MAP_FAILED || pthread_create(&thread, NULL, run_queues, NULL) != 0) {
        perror("kfd-double: cannot start the GPU");
        abort();
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

int create_queue(struct kfd_ioctl_create_queue_args *request) {
    /* That type is a queue of PM4 commands. */
    if (request->queue_type == KFD_IOC_QUEUE_TYPE_COMPUTE) return EINVAL;
    int id = 0, gpu = request->gpu_id - FIRST_GPU_ID;
    while (id < MAX_QUEUES && queues[id].is_used) id++;
    if (id == MAX_QUEUES) return ENOMEM;
    if (!doorbells) start_thread();

    uint64_t doorbell = gpu * DOORBELL_BYTES_PER_GPU + id * sizeof(int64_t);
    queues[id] = (struct queue){
        .is_used = true,
        .id = id,
        .gpu = gpu,
        .step = request->queue_type == KFD_IOC_QUEUE_TYPE_COMPUTE_AQL ? step_compute_queue : step_copy_queue,
        .ring = (char *)request->ring_base_address,
        .ring_bytes = request->ring_size,
        .doorbell = (void *)(doorbells + doorbell),
        .read_position = (void *)request->read_pointer_address,
    };
    *queues[id].doorbell = -1;
    if (queues_end == &queues[id]) queues_end++;
    request->queue_id = id;
    request->doorbell_offset = DOORBELLS_OFFSET + doorbell;
    return 0;
}

int destroy_queue(uint32_t id) {
    if (id >= MAX_QUEUES) return EINVAL;
    queues[id].is_used = false;
    return 0;
}

void forget_queues(void) {
    memset(queues, 0, sizeof queues);
    queues_end = queues;
    doorbells = NULL;
}
