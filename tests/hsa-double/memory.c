/* Memory pools. All of them are ordinary host memory. */
#include "double.h"

#include <pthread.h>
#include <sys/mman.h>

enum {
    FINE = HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED,
    COARSE = HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED,
    ARGUMENTS = HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT,
};

static const struct pool {
    bool on_gpu;
    hsa_amd_segment_t segment;
    uint32_t flags;
    uint64_t bytes;
} POOLS[] = {
    {false, HSA_AMD_SEGMENT_GLOBAL, FINE, 64ull << 30},
    {false, HSA_AMD_SEGMENT_GLOBAL, FINE | ARGUMENTS, 64ull << 30},
    {false, HSA_AMD_SEGMENT_GLOBAL, COARSE, 64ull << 30},
    {true, HSA_AMD_SEGMENT_GLOBAL, COARSE, 64ull << 30},
    {true, HSA_AMD_SEGMENT_GROUP, 0, 64 << 10},
};

/* A pool's handle is its agent's, with the index into POOLS in the top byte. */
enum { POOL_SHIFT = 56 };
static const struct pool *pool_of(hsa_amd_memory_pool_t pool) { return &POOLS[pool.handle >> POOL_SHIFT]; }
static hsa_agent_t owner_of(hsa_amd_memory_pool_t pool) {
    return (hsa_agent_t){pool.handle & ((1ull << POOL_SHIFT) - 1)};
}

static struct allocation {
    struct allocation *next;
    char *base;
    size_t bytes;
    hsa_agent_t owner;
} *allocations;
static pthread_mutex_t allocations_lock = PTHREAD_MUTEX_INITIALIZER;

static void lock(void) { pthread_mutex_lock(&allocations_lock); }
static void unlock(void) { pthread_mutex_unlock(&allocations_lock); }
void guard_memory_across_fork(void) { pthread_atfork(lock, unlock, unlock); }

hsa_status_t hsa_amd_agent_iterate_memory_pools(
    hsa_agent_t agent, hsa_status_t (*visit)(hsa_amd_memory_pool_t, void *), void *data) {
    hsa_status_t status = OK;
    for (uint64_t i = 0; i < sizeof POOLS / sizeof *POOLS && status == OK; i++)
        if (POOLS[i].on_gpu == (agent_of(agent)->gpu >= 0))
            status = visit((hsa_amd_memory_pool_t){agent.handle | i << POOL_SHIFT}, data);
    return status;
}

hsa_status_t hsa_amd_memory_pool_get_info(hsa_amd_memory_pool_t pool,
                                          hsa_amd_memory_pool_info_t attribute, void *value) {
    switch (attribute) {
    case HSA_AMD_MEMORY_POOL_INFO_SEGMENT: ANSWER(uint32_t, pool_of(pool)->segment);
    case HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS: ANSWER(uint32_t, pool_of(pool)->flags);
    case HSA_AMD_MEMORY_POOL_INFO_SIZE: ANSWER(uint64_t, pool_of(pool)->bytes);
    case HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_GRANULE:
    case HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_REC_GRANULE: ANSWER(uint64_t, 4096);
    default: return refuse("pool", attribute);
    }
}

hsa_status_t hsa_amd_agent_memory_pool_get_info(hsa_agent_t agent, hsa_amd_memory_pool_t pool,
                                                hsa_amd_agent_memory_pool_info_t attribute,
                                                void *value) {
    /* Like a GPU whose memory the CPU cannot map, so that every copy is submitted as work. */
    bool hidden = agent_of(agent)->gpu < 0 && pool_of(pool)->on_gpu;
    switch (attribute) {
    case HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS:
        ANSWER(uint32_t, hidden ? HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED
                                : HSA_AMD_MEMORY_POOL_ACCESS_DISALLOWED_BY_DEFAULT);
    case HSA_AMD_AGENT_MEMORY_POOL_INFO_NUM_LINK_HOPS: ANSWER(uint32_t, 1);
    case HSA_AMD_AGENT_MEMORY_POOL_INFO_LINK_INFO:
        *(hsa_amd_memory_pool_link_info_t *)value = (hsa_amd_memory_pool_link_info_t){
            .atomic_support_32bit = true,
            .atomic_support_64bit = true,
            .link_type = HSA_AMD_LINK_INFO_TYPE_PCIE,
            .numa_distance = 20,
        };
        return OK;
    default: return refuse("agent and pool", attribute);
    }
}

hsa_status_t hsa_amd_memory_pool_allocate(hsa_amd_memory_pool_t pool, size_t bytes, uint32_t flags,
                                          void **address) {
    void *base = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (base == MAP_FAILED) return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
    struct allocation *allocation = malloc(sizeof *allocation);
    lock();
    *allocation = (struct allocation){allocations, base, bytes, owner_of(pool)};
    allocations = allocation;
    unlock();
    *address = base;
    return OK;
}

/* Returns the link to the allocation that holds `address`, or the null link at the list's end. */
static struct allocation **find(const char *address) {
    struct allocation **link = &allocations;
    while (*link && !(address >= (*link)->base && address < (*link)->base + (*link)->bytes))
        link = &(*link)->next;
    return link;
}

hsa_status_t hsa_amd_memory_pool_free(void *address) {
    lock();
    struct allocation **link = find(address), *found = *link;
    if (found) *link = found->next;
    unlock();
    if (!found) return HSA_STATUS_ERROR_INVALID_ALLOCATION;
    munmap(found->base, found->bytes);
    free(found);
    return OK;
}

hsa_status_t hsa_amd_pointer_info(const void *address, hsa_amd_pointer_info_t *info,
                                  void *(*allocate)(size_t), uint32_t *agent_count,
                                  hsa_agent_t **agents) {
    lock();
    const struct allocation *found = *find(address);
    info->type = found ? HSA_EXT_POINTER_TYPE_HSA : HSA_EXT_POINTER_TYPE_UNKNOWN;
    if (found) {
        info->agentBaseAddress = info->hostBaseAddress = found->base;
        info->sizeInBytes = found->bytes;
        info->agentOwner = found->owner;
    }
    unlock();
    if (agent_count) *agent_count = 0;
    return OK;
}

hsa_status_t hsa_amd_memory_lock_to_pool(void *host, size_t bytes, hsa_agent_t *agents, int count,
                                         hsa_amd_memory_pool_t pool, uint32_t flags, void **device) {
    *device = host;
    return OK;
}

hsa_status_t hsa_memory_copy(void *to, const void *from, size_t bytes) {
    memmove(to, from, bytes);
    return OK;
}
