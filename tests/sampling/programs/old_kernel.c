/* Preloaded, this refuses inherited events that read counters, as Linux does before 6.12. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <sys/syscall.h>

long syscall(long number, long a, long b, long c, long d, long e, long f) {
    struct perf_event_attr *event = (void *)a;
    if (number == SYS_perf_event_open && event->inherit && event->sample_type & PERF_SAMPLE_READ) {
        errno = EINVAL;
        return -1;
    }
    return ((long (*)(long, ...))dlsym(RTLD_NEXT, "syscall"))(number, a, b, c, d, e, f);
}
