/* A stand-in for the HSA runtime (ROCr) and its GPUs, so that the real HIP runtime can run real
 * programs on a machine with no GPU. It is preloaded, and does nothing before hsa_init.
 * Kernels take time and are logged, but are not executed. docs/testing.md lists the settings. */
#ifndef HSA_DOUBLE_H
#define HSA_DOUBLE_H

#define _GNU_SOURCE
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC visibility push(hidden)

#define OK HSA_STATUS_SUCCESS
#define HANDLE(pointer) {(uint64_t)(pointer)}

/* Answers an attribute query whose output pointer is named `value`. */
#define ANSWER(type, ...) return memcpy(value, (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__})), OK

/* system.c */
uint64_t setting(const char *name, uint64_t otherwise);
uint64_t now_ns(void);
void pass_time_until(uint64_t end_ns);
void start_thread(const char *name, void *(*body)(void *), void *argument);
hsa_status_t refuse(const char *query, unsigned attribute);

struct work {
    const char *kind, *name;
    int gpu;
    uint64_t queue, begin_ns, end_ns, bytes;
};
void log_work(struct work work);

/* agents.c */
struct agent {
    int gpu; /* The ordinal, or -1 for the CPU. */
    uint32_t node;
};
void create_agents(void);
static inline struct agent *agent_of(hsa_agent_t agent) { return (struct agent *)agent.handle; }

/* signals.c */
struct event {
    _Atomic uint32_t count, sleepers;
};
void event_raise(struct event *event);
/* Sleeps until the count differs from `seen`, or at most until the deadline. */
void event_wait(struct event *event, uint32_t seen, uint64_t deadline_ns);
#define FOREVER UINT64_MAX

/* HIP may look inside the first 64 bytes, so they are laid out as ROCr's are. */
struct signal {
    _Alignas(64) int64_t kind;
    _Atomic int64_t value;
    uint64_t unused[2], begin_ns, end_ns, more_unused[2];
    struct event changed;
    _Atomic int handlers;
    bool is_doorbell;
};
_Static_assert(offsetof(struct signal, begin_ns) == 32, "the layout of amd_signal_t");

static inline struct signal *signal_of(hsa_signal_t signal) { return (struct signal *)signal.handle; }
void start_signal_handlers(void);
int64_t await_signal(hsa_signal_t signal, hsa_signal_condition_t condition, int64_t operand,
                     int64_t mask, uint64_t deadline_ns);
/* Both accept the null signal. */
void await_zero(hsa_signal_t signal);
void complete(hsa_signal_t signal, uint64_t begin_ns, uint64_t end_ns);

/* memory.c */
void guard_memory_across_fork(void);

/* copies.c */
void start_copy_engine(void);

/* code.c: a kernel object is the address of one of these. */
struct kernel {
    _Alignas(64) struct {
        uint32_t group_bytes, private_bytes, argument_bytes, rest[13];
    } descriptor;
    char *name;
    uint64_t duration_ns;
};

#pragma GCC visibility pop
#endif
