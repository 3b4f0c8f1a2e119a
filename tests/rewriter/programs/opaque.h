// Keeps optimisers from changing how often functions are called and loops are run.
#pragma once

#ifdef __clang__
#define KEEP __attribute__((noinline))
#define ROLLED _Pragma("clang loop unroll(disable) vectorize(disable)")
#else
#define KEEP __attribute__((noipa))
#define ROLLED _Pragma("GCC unroll 1")
#endif

#define HIDE(value) __asm__ volatile("" : "+r"(value))

static inline __attribute__((always_inline)) int opaque(int value) {
    HIDE(value);
    return value;
}
