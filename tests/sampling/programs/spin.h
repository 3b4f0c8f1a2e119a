/* Burns CPU time in the caller's own frame, however busy the machine is. */
#define _GNU_SOURCE
#include <time.h>

#define FUNCTION __attribute__((noinline, noclone))
#define INLINE static inline __attribute__((always_inline))
/* After a call, this keeps it from becoming a jump. */
#define KEEP_FRAME __asm__ volatile("")

INLINE long cpu_microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* A thread that is preempted as it asks for the time can miss its timer's tick. */
#ifndef ROUNDS
#define ROUNDS 500000
#endif

#define SPIN(milliseconds)                                                                  \
    for (long end = cpu_microseconds() + 1000 * (milliseconds); cpu_microseconds() < end;) \
        for (int round = 0; round < ROUNDS; round++) __asm__ volatile("")
