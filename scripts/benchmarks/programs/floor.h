/* The floor for any tracer: one rdtsc and a 16-byte store per event. */
#include <stdint.h>

static inline void floor_event(uint64_t index) {
    enum { SLOTS = 1 << 16 };
    static volatile struct {
        uint64_t time, what;
    } ring[SLOTS];
    ring[index % SLOTS].time = __builtin_ia32_rdtsc();
    ring[index % SLOTS].what = index;
}
