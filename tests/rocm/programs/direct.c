/* Uses ROCr by hand. The first argument is a code object, and the others name steps. */
#include <fcntl.h>
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <takes.h>

#define CHECK(call) ((call) == HSA_STATUS_SUCCESS ? 0 : (fprintf(stderr, "failed: " #call "\n"), exit(1), 0))

static hsa_agent_t cpu, gpu;
static hsa_queue_t *queue;
static hsa_executable_t executable;
static hsa_code_object_reader_t reader;
static hsa_signal_t done;
static const hsa_signal_t NONE;

static hsa_status_t note_agent(hsa_agent_t agent, void *data) {
    hsa_device_type_t type;
    hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type);
    *(type == HSA_DEVICE_TYPE_GPU ? &gpu : &cpu) = agent;
    return HSA_STATUS_SUCCESS;
}

static hsa_status_t first_pool(hsa_amd_memory_pool_t pool, void *found) {
    return *(hsa_amd_memory_pool_t *)found = pool, HSA_STATUS_INFO_BREAK;
}

static void *allocate(hsa_agent_t agent, size_t bytes) {
    hsa_amd_memory_pool_t pool;
    void *address;
    hsa_amd_agent_iterate_memory_pools(agent, first_pool, &pool);
    CHECK(hsa_amd_memory_pool_allocate(pool, bytes, 0, &address));
    CHECK(hsa_amd_agents_allow_access(1, &gpu, NULL, address));
    return address;
}

static void start(const char *code) {
    CHECK(hsa_init());
    CHECK(hsa_iterate_agents(note_agent, NULL));
    CHECK(hsa_queue_create(gpu, 64, HSA_QUEUE_TYPE_MULTI, NULL, NULL, -1, -1, &queue));
    CHECK(hsa_code_object_reader_create_from_file(open(code, O_RDONLY), &reader));
    CHECK(hsa_executable_create_alt(HSA_PROFILE_BASE, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT, NULL, &executable));
    CHECK(hsa_executable_load_agent_code_object(executable, gpu, reader, NULL, NULL));
    CHECK(hsa_executable_freeze(executable, NULL));
    CHECK(hsa_signal_create(1, 0, NULL, &done));
}

static void launch(const char *name, uint64_t ns, hsa_signal_t signal) {
    static uint64_t arguments[4096][32], used;
    hsa_executable_symbol_t symbol;
    hsa_kernel_dispatch_packet_t packet = {HSA_PACKET_TYPE_INVALID, 1, 64, 1, 1, 0, 256, 1, 1, .completion_signal = signal};
    CHECK(hsa_executable_get_symbol_by_name(executable, name, &gpu, &symbol));
    CHECK(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT, &packet.kernel_object));
    *(uint64_t *)(packet.kernarg_address = arguments[used++]) = takes_ns(ns);
    uint64_t index = hsa_queue_add_write_index_relaxed(queue, 1);
    while (index - hsa_queue_load_read_index_scacquire(queue) >= queue->size) {}
    hsa_kernel_dispatch_packet_t *slot = (hsa_kernel_dispatch_packet_t *)queue->base_address + index % queue->size;
    *slot = packet;
    __atomic_store_n(&slot->header, HSA_PACKET_TYPE_KERNEL_DISPATCH, __ATOMIC_RELEASE);
    hsa_signal_store_screlease(queue->doorbell_signal, index);
}

static void wait_and_reset(void) {
    while (hsa_signal_wait_scacquire(done, HSA_SIGNAL_CONDITION_LT, 1, -1, HSA_WAIT_STATE_BLOCKED) > 0) {}
    hsa_signal_store_relaxed(done, 1);
}

/* Never calls a wait, so the times have to be read when the signal is next used, or at exit. */
static void poll_and_reset(void) {
    while (hsa_signal_load_scacquire(done) > 0) {}
    hsa_signal_store_relaxed(done, 1);
}

int main(int count, char **names) {
    start(names[1]);
    for (char **name = names + 2; *name; name++) {
        if (!strcmp(*name, "polled")) {
            for (int i = 1; i <= 3; i++) launch("first.kd", i * 1000, done), poll_and_reset();
        } else if (!strcmp(*name, "flood")) {
            /* Many more than the queue holds, and only the last has a signal. */
            for (int i = 0; i < 999; i++) launch("first.kd", 20000, NONE);
            launch("second.kd", 1000, done), wait_and_reset();
        } else if (!strcmp(*name, "counted")) {
            hsa_signal_store_relaxed(done, 4);
            for (int i = 1; i <= 4; i++) launch("second.kd", i * 50000, done);
            wait_and_reset();
        } else if (!strcmp(*name, "own-times")) {
            hsa_amd_profiling_dispatch_time_t time;
            CHECK(hsa_amd_profiling_set_profiler_enabled(queue, 1));
            launch("second.kd", 123456, done), wait_and_reset();
            CHECK(hsa_amd_profiling_get_dispatch_time(gpu, done, &time));
            printf("the program measured %lu ns\n", time.end - time.start);
        } else if (!strcmp(*name, "copy")) {
            CHECK(hsa_amd_memory_async_copy(allocate(gpu, 65536), gpu, allocate(cpu, 65536), cpu, 65536, 0, NULL, done));
            poll_and_reset();
        } else if (!strcmp(*name, "counted-copies")) {
            hsa_signal_store_relaxed(done, 3);
            for (int i = 0; i < 3; i++)
                CHECK(hsa_amd_memory_async_copy(allocate(gpu, 65536), gpu, allocate(cpu, 65536), cpu, 65536, 0, NULL, done));
            wait_and_reset();
        } else if (!strcmp(*name, "cooperative")) {
            CHECK(hsa_queue_create(gpu, 64, HSA_QUEUE_TYPE_COOPERATIVE, NULL, NULL, -1, -1, &queue));
        } else if (!strcmp(*name, "endless")) {
            launch("first.kd", 1000000000000, done);
        } else if (!strcmp(*name, "restart")) {
            CHECK(hsa_queue_destroy(queue));
            CHECK(hsa_shut_down());
            start(names[1]);
        }
    }
}
