/* Signals, and the thread that calls their handlers. Every wait sleeps on a futex. */
#include "double.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

struct handler {
    struct handler *next;
    struct signal *signal;
    hsa_signal_condition_t condition;
    int64_t operand;
    hsa_amd_signal_handler call;
    void *argument;
};

static _Atomic(struct handler *) new_handlers;
static struct event handlers_changed;

void event_raise(struct event *event) {
    event->count++;
    if (event->sleepers) syscall(SYS_futex, &event->count, FUTEX_WAKE_PRIVATE, INT_MAX);
}

void event_wait(struct event *event, uint32_t seen, uint64_t deadline_ns) {
    uint64_t now = now_ns(), left = deadline_ns > now ? deadline_ns - now : 0;
    struct timespec timeout = {left / 1000000000, left % 1000000000};
    event->sleepers++;
    syscall(SYS_futex, &event->count, FUTEX_WAIT_PRIVATE, seen,
            deadline_ns == FOREVER ? NULL : &timeout);
    event->sleepers--;
}

static bool holds(hsa_signal_condition_t condition, int64_t value, int64_t operand) {
    switch (condition) {
    case HSA_SIGNAL_CONDITION_EQ: return value == operand;
    case HSA_SIGNAL_CONDITION_NE: return value != operand;
    case HSA_SIGNAL_CONDITION_LT: return value < operand;
    default: return value >= operand;
    }
}

static void announce(struct signal *signal) {
    event_raise(&signal->changed);
    if (signal->handlers) event_raise(&handlers_changed);
}

int64_t await_signal(hsa_signal_t handle, hsa_signal_condition_t condition, int64_t operand,
                     int64_t mask, uint64_t deadline_ns) {
    struct signal *signal = signal_of(handle);
    for (;;) {
        uint32_t seen = signal->changed.count;
        int64_t value = signal->value;
        if (holds(condition, value & mask, operand) || now_ns() >= deadline_ns) return value;
        event_wait(&signal->changed, seen, deadline_ns);
    }
}

void await_zero(hsa_signal_t signal) {
    if (signal.handle) await_signal(signal, HSA_SIGNAL_CONDITION_EQ, 0, ~0ll, FOREVER);
}

void complete(hsa_signal_t signal, uint64_t begin_ns, uint64_t end_ns) {
    if (!signal.handle) return;
    signal_of(signal)->begin_ns = begin_ns;
    signal_of(signal)->end_ns = end_ns;
    hsa_signal_subtract_relaxed(signal, 1);
}

hsa_status_t hsa_signal_create(hsa_signal_value_t value, uint32_t consumer_count,
                               const hsa_agent_t *consumers, hsa_signal_t *handle) {
    struct signal *signal = aligned_alloc(_Alignof(struct signal), sizeof *signal);
    *signal = (struct signal){.kind = 1, .value = value};
    *handle = (hsa_signal_t)HANDLE(signal);
    return OK;
}

hsa_status_t hsa_amd_signal_create(hsa_signal_value_t value, uint32_t consumer_count,
                                   const hsa_agent_t *consumers, uint64_t attributes,
                                   hsa_signal_t *handle) {
    return hsa_signal_create(value, consumer_count, consumers, handle);
}

hsa_signal_value_t hsa_signal_load_relaxed(hsa_signal_t signal) { return signal_of(signal)->value; }

void hsa_signal_silent_store_relaxed(hsa_signal_t signal, hsa_signal_value_t value) {
    signal_of(signal)->value = value;
}

void hsa_signal_store_screlease(hsa_signal_t handle, hsa_signal_value_t value) {
    struct signal *signal = signal_of(handle);
    if (signal->is_doorbell) {
        /* Threads that share a queue may ring out of order. */
        int64_t highest = signal->value;
        while (highest < value && !atomic_compare_exchange_weak(&signal->value, &highest, value)) {}
    } else {
        signal->value = value;
    }
    announce(signal);
}

void hsa_signal_store_relaxed(hsa_signal_t signal, hsa_signal_value_t value) {
    hsa_signal_store_screlease(signal, value);
}

void hsa_signal_add_relaxed(hsa_signal_t signal, hsa_signal_value_t value) {
    signal_of(signal)->value += value;
    announce(signal_of(signal));
}

void hsa_signal_subtract_relaxed(hsa_signal_t signal, hsa_signal_value_t value) {
    hsa_signal_add_relaxed(signal, -value);
}

hsa_signal_value_t hsa_signal_wait_scacquire(hsa_signal_t signal, hsa_signal_condition_t condition,
                                             hsa_signal_value_t operand, uint64_t timeout_ns,
                                             hsa_wait_state_t hint) {
    uint64_t deadline_ns;
    if (__builtin_add_overflow(now_ns(), timeout_ns, &deadline_ns)) deadline_ns = FOREVER;
    return await_signal(signal, condition, operand, ~0ll, deadline_ns);
}

hsa_status_t hsa_amd_profiling_get_dispatch_time(hsa_agent_t agent, hsa_signal_t signal,
                                                 hsa_amd_profiling_dispatch_time_t *time) {
    time->start = signal_of(signal)->begin_ns;
    time->end = signal_of(signal)->end_ns;
    return OK;
}

hsa_status_t hsa_amd_profiling_get_async_copy_time(hsa_signal_t signal,
                                                   hsa_amd_profiling_async_copy_time_t *time) {
    time->start = signal_of(signal)->begin_ns;
    time->end = signal_of(signal)->end_ns;
    return OK;
}

hsa_status_t hsa_amd_signal_async_handler(hsa_signal_t signal, hsa_signal_condition_t condition,
                                          hsa_signal_value_t operand, hsa_amd_signal_handler call,
                                          void *argument) {
    struct handler *handler = malloc(sizeof *handler);
    *handler = (struct handler){new_handlers, signal_of(signal), condition, operand, call, argument};
    handler->signal->handlers++;
    while (!atomic_compare_exchange_weak(&new_handlers, &handler->next, handler)) {}
    event_raise(&handlers_changed);
    return OK;
}

/* Appends the newly registered handlers to `waiting`, oldest first. */
static void adopt_new_handlers(struct handler **waiting) {
    while (*waiting) waiting = &(*waiting)->next;
    for (struct handler *handler = atomic_exchange(&new_handlers, NULL), *next; handler; handler = next) {
        next = handler->next;
        handler->next = *waiting;
        *waiting = handler;
    }
}

static void *call_handlers(void *unused) {
    uint64_t delay_ns = setting("HSA_DOUBLE_HANDLER_DELAY_NS", 0);
    for (struct handler *waiting = NULL;;) {
        uint32_t seen = handlers_changed.count;
        bool called = false;
        adopt_new_handlers(&waiting);
        for (struct handler **link = &waiting, *handler; (handler = *link);) {
            int64_t value = handler->signal->value;
            bool keep = true;
            if (holds(handler->condition, value, handler->operand)) {
                pass_time_until(now_ns() + delay_ns);
                keep = handler->call(value, handler->argument);
                called = true;
            }
            if (keep) {
                link = &handler->next;
            } else {
                *link = handler->next;
                handler->signal->handlers--;
                free(handler);
            }
        }
        if (!called) event_wait(&handlers_changed, seen, FOREVER);
    }
    return NULL;
}

void start_signal_handlers(void) { start_thread("hsa-handlers", call_handlers, NULL); }
