/* One CPU, and some GPUs that describe themselves as gfx90a. */
#include "double.h"

#include <stdio.h>

enum { MAX_GPUS = 16, NAME_BYTES = 64 };
/* Asked by HIP 7, whose headers are newer than ours. */
enum { AGENT_INFO_SCRATCH_LIMIT_MAX = 0xA116 };

static const char ISA[] = "amdgcn-amd-amdhsa--gfx90a:sramecc+:xnack-";
static struct agent agents[1 + MAX_GPUS];
static int agent_count;

void create_agents(void) {
    /* The driver numbers the CPU nodes first. */
    uint32_t first_node = setting("HSA_DOUBLE_FIRST_NODE", 1);
    int gpus = setting("HSA_DOUBLE_GPUS", 1);
    agents[agent_count++] = (struct agent){.gpu = -1};
    for (int gpu = 0; gpu < gpus && gpu < MAX_GPUS; gpu++)
        agents[agent_count++] = (struct agent){.gpu = gpu, .node = first_node + gpu};
}

hsa_status_t hsa_iterate_agents(hsa_status_t (*visit)(hsa_agent_t, void *), void *data) {
    hsa_status_t status = agent_count ? OK : HSA_STATUS_ERROR_NOT_INITIALIZED;
    for (int i = 0; i < agent_count && status == OK; i++)
        status = visit((hsa_agent_t)HANDLE(&agents[i]), data);
    return status;
}

static hsa_status_t answer_name(void *value, const char *name) {
    strncpy(value, name, NAME_BYTES);
    return OK;
}

hsa_status_t hsa_agent_get_info(hsa_agent_t handle, hsa_agent_info_t attribute, void *value) {
    static uint32_t flush_registers[2];
    const struct agent *agent = agent_of(handle);
    bool is_gpu = agent->gpu >= 0;
    switch ((unsigned)attribute) {
    case HSA_AGENT_INFO_NAME: return answer_name(value, is_gpu ? "gfx90a" : "CPU");
    case HSA_AMD_AGENT_INFO_PRODUCT_NAME: return answer_name(value, "HSA double");
    case HSA_AMD_AGENT_INFO_UUID: sprintf(value, "GPU-%016x", 0xD0B1E000 + agent->node); return OK;
    case HSA_AGENT_INFO_DEVICE: ANSWER(uint32_t, is_gpu ? HSA_DEVICE_TYPE_GPU : HSA_DEVICE_TYPE_CPU);
    case HSA_AGENT_INFO_NODE:
    case HSA_AMD_AGENT_INFO_DRIVER_NODE_ID: ANSWER(uint32_t, agent->node);
    case HSA_AGENT_INFO_PROFILE: ANSWER(uint32_t, HSA_PROFILE_BASE);
    case HSA_AGENT_INFO_WAVEFRONT_SIZE: ANSWER(uint32_t, 64);
    case HSA_AGENT_INFO_WORKGROUP_MAX_SIZE: ANSWER(uint32_t, 1024);
    case HSA_AGENT_INFO_WORKGROUP_MAX_DIM: ANSWER(uint16_t, 1024, 1024, 1024);
    case HSA_AGENT_INFO_QUEUE_MAX_SIZE: ANSWER(uint32_t, 131072);
    case HSA_AGENT_INFO_CACHE_SIZE: ANSWER(uint32_t, 16 << 10, 8 << 20, 0, 0);
    case HSA_AGENT_INFO_EXTENSIONS: memset(value, 0, 128); return OK;
    case HSA_AGENT_INFO_VERSION_MAJOR:
    case HSA_AGENT_INFO_VERSION_MINOR: ANSWER(uint16_t, 1);
    case HSA_AMD_AGENT_INFO_MEMORY_PROPERTIES: ANSWER(uint64_t, 0);
    case HSA_AMD_AGENT_INFO_CHIP_ID: ANSWER(uint32_t, 0x740F);
    case HSA_AMD_AGENT_INFO_CACHELINE_SIZE: ANSWER(uint32_t, 64);
    case HSA_AMD_AGENT_INFO_ASIC_REVISION: ANSWER(uint32_t, 1);
    case HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT:
    case HSA_AMD_AGENT_INFO_COOPERATIVE_COMPUTE_UNIT_COUNT: ANSWER(uint32_t, 104);
    case HSA_AMD_AGENT_INFO_MAX_WAVES_PER_CU: ANSWER(uint32_t, 32);
    case HSA_AMD_AGENT_INFO_NUM_SIMDS_PER_CU: ANSWER(uint32_t, 4);
    case HSA_AMD_AGENT_INFO_MAX_CLOCK_FREQUENCY:
    case HSA_AMD_AGENT_INFO_MEMORY_MAX_FREQUENCY: ANSWER(uint32_t, 1600);
    case HSA_AMD_AGENT_INFO_MEMORY_WIDTH: ANSWER(uint32_t, 4096);
    case HSA_AMD_AGENT_INFO_MEMORY_AVAIL: ANSWER(uint64_t, 64ull << 30);
    case HSA_AMD_AGENT_INFO_BDFID: ANSWER(uint32_t, (0x10 + agent->node) << 8);
    case HSA_AMD_AGENT_INFO_DOMAIN: ANSWER(uint32_t, 0);
    case HSA_AMD_AGENT_INFO_NUM_SDMA_ENG: ANSWER(uint32_t, 2);
    case HSA_AMD_AGENT_INFO_HDP_FLUSH: ANSWER(uint32_t *, &flush_registers[0], &flush_registers[1]);
    case HSA_AMD_AGENT_INFO_COOPERATIVE_QUEUES:
    case HSA_AMD_AGENT_INFO_SVM_DIRECT_HOST_ACCESS: ANSWER(bool, false);
    case HSA_AMD_AGENT_INFO_TIMESTAMP_FREQUENCY: ANSWER(uint64_t, 25000000);
    case HSA_AMD_AGENT_INFO_NUM_XCC: ANSWER(uint32_t, 1);
    case AGENT_INFO_SCRATCH_LIMIT_MAX: ANSWER(uint64_t, 1 << 30);
    default: return refuse("agent", attribute);
    }
}

hsa_status_t hsa_agent_iterate_isas(hsa_agent_t agent, hsa_status_t (*visit)(hsa_isa_t, void *),
                                    void *data) {
    return visit((hsa_isa_t)HANDLE(ISA), data);
}

hsa_status_t hsa_isa_get_info_alt(hsa_isa_t isa, hsa_isa_info_t attribute, void *value) {
    switch (attribute) {
    case HSA_ISA_INFO_NAME_LENGTH: ANSWER(uint32_t, sizeof ISA);
    case HSA_ISA_INFO_NAME: strcpy(value, ISA); return OK;
    default: return refuse("ISA", attribute);
    }
}
