/* Lets a test program say how long a launch lasts on the KFD double:
 *
 *     __global__ void work(uint64_t duration, float *data) {}
 *     work<<<1, 64>>>(takes_ns(250000), data);
 *
 * It must be the kernel's first argument. */
#ifndef KFD_DOUBLE_TAKES_H
#define KFD_DOUBLE_TAKES_H

#include <stdint.h>

#define TAKES_TAG 0xD0B1E5ull
#define TAKES_BITS 40

static inline uint64_t takes_ns(uint64_t ns) { return TAKES_TAG << TAKES_BITS | ns; }

#endif
