/* The driver's events, on which ROCr's threads sleep until a signal changes. */
#include "double.h"

#include <time.h>

/* A signal event owns a slot of the event page. The other kinds are numbered after those. */
enum { SIGNAL_EVENTS = 4096, EVENTS = 2 * SIGNAL_EVENTS };

static struct event {
    bool is_used, is_signal, is_set, resets_itself;
    uint32_t waiters;
    /* Starts at 1, and goes up each time that the event is set. */
    uint64_t age;
} events[EVENTS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t event_set = PTHREAD_COND_INITIALIZER;

int create_event(struct kfd_ioctl_create_event_args *request) {
    bool is_signal = request->event_type == KFD_IOC_EVENT_SIGNAL;
    bool has_slot = is_signal || request->event_type == KFD_IOC_EVENT_DEBUG_EVENT;
    uint32_t id = has_slot ? 1 : SIGNAL_EVENTS, end = has_slot ? SIGNAL_EVENTS : EVENTS;
    pthread_mutex_lock(&lock);
    while (id < end && events[id].is_used) id++;
    if (id < end)
        events[id] = (struct event){
            .is_used = true, .is_signal = is_signal, .resets_itself = request->auto_reset, .age = 1};
    pthread_mutex_unlock(&lock);
    request->event_id = request->event_trigger_data = request->event_slot_index = id;
    request->event_page_offset = has_slot ? EVENT_PAGE_OFFSET : 0;
    return id < end ? 0 : ENOSPC;
}

int destroy_event(uint32_t id) {
    if (id >= EVENTS) return EINVAL;
    pthread_mutex_lock(&lock);
    events[id].is_used = false;
    pthread_mutex_unlock(&lock);
    return 0;
}

int set_event(uint32_t id) {
    if (id >= EVENTS) return EINVAL;
    pthread_mutex_lock(&lock);
    struct event *event = &events[id];
    bool is_awaited = event->waiters > 0;
    event->age++;
    event->is_set = !event->resets_itself || !is_awaited;
    pthread_mutex_unlock(&lock);
    if (is_awaited) pthread_cond_broadcast(&event_set);
    return 0;
}

int reset_event(uint32_t id) {
    if (id >= EVENTS) return EINVAL;
    pthread_mutex_lock(&lock);
    events[id].is_set = false;
    pthread_mutex_unlock(&lock);
    return 0;
}

/* For a signal event, an entry begins with the last age that the caller saw, or with 0 if it keeps
 * no ages. Debian 12's header does not have that field yet. */
static uint64_t *last_age(struct kfd_event_data *entry) {
    uint64_t *age = (uint64_t *)entry;
    return events[entry->event_id].is_signal && *age ? age : NULL;
}

/* Returns the age to wait at, or 0 if the event has happened already. */
static uint64_t begin_waiting(struct kfd_event_data *entry) {
    struct event *event = &events[entry->event_id];
    const uint64_t *seen = last_age(entry);
    bool has_happened = event->is_set || (seen && *seen != event->age);
    if (event->resets_itself) event->is_set = false;
    event->waiters++;
    return has_happened ? 0 : event->age;
}

static void end_waiting(struct kfd_event_data *entry, bool is_complete) {
    struct event *event = &events[entry->event_id];
    uint64_t *seen = last_age(entry);
    if (event->waiters > 0) event->waiters--;
    if (is_complete && seen) *seen = event->age;
}

int wait_for_events(struct kfd_ioctl_wait_events_args *request) {
    struct kfd_event_data *entries = (void *)request->events_ptr;
    uint32_t count = request->num_events, needed = request->wait_for_all ? count : 1, happened;
    struct timespec end;
    clock_gettime(CLOCK_MONOTONIC, &end);
    uint64_t ns = end.tv_nsec + request->timeout * 1000000ull;
    end = (struct timespec){end.tv_sec + ns / NS_PER_SECOND, ns % NS_PER_SECOND};

    uint64_t ages[count];
    pthread_mutex_lock(&lock);
    for (uint32_t i = 0; i < count; i++) ages[i] = begin_waiting(&entries[i]);
    do {
        happened = 0;
        for (uint32_t i = 0; i < count; i++) happened += events[entries[i].event_id].age != ages[i];
    } while (happened < needed &&
             pthread_cond_clockwait(&event_set, &lock, CLOCK_MONOTONIC, &end) != ETIMEDOUT);
    for (uint32_t i = 0; i < count; i++) end_waiting(&entries[i], happened >= needed);
    pthread_mutex_unlock(&lock);
    request->wait_result = happened >= needed ? KFD_IOC_WAIT_RESULT_COMPLETE : KFD_IOC_WAIT_RESULT_TIMEOUT;
    return 0;
}

void forget_events(void) {
    memset(events, 0, sizeof events);
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    event_set = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
}
