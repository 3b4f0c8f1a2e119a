// Does what a program that the first release rewrote does. Build it with -O0 -mno-red-zone.
#include "contract_v1.h"
#include <stdio.h>
#include <stdlib.h>

asm(".pushsection .rocsys.settings.v1; .asciz \"GREETING=hello\", \"NAME=a=b\"; .popsection");

static struct {
    struct site function, loop, inner_loop, callee;
    char names[64];
} data = {
    {0, 0, 0, 5, 64, 0},
    {0, 0, 1, 9, 48, 1},
    {0, 0, 1, 9, 32 + 9, 2},
    {0, 0, 0, 6, 16 + 18, 0},
    "outer [a]outer [b]callee",
};

// The stack is misaligned for the call.
#define PROBE(kind, argument)                                                       \
    do {                                                                            \
        uintptr_t rax = (uintptr_t)(argument);                                      \
        uintptr_t rdx = (uintptr_t)__builtin_frame_address(0) + 8;                  \
        asm volatile(".weak rocsys_probe_" #kind "_v1; push %%rax\n"                \
                     "call *rocsys_probe_" #kind "_v1@GOTPCREL(%%rip); pop %%rax"   \
                     : "+a"(rax), "+d"(rdx) : : "cc", "memory");                    \
    } while (0)

static void callee(int returns) {
    PROBE(enter, &data.callee);
    if (returns) PROBE(exit, &data.callee);
}

int main(void) {
    PROBE(enter, &data.function);
    PROBE(enter, &data.loop);
    PROBE(enter, &data.inner_loop);
    callee(1), callee(1), callee(0);
    PROBE(resync, 1);
    callee(1);
    PROBE(exit, &data.loop);
    PROBE(exit, &data.function);
    printf("%s %s\n", getenv("GREETING"), getenv("NAME"));
    return 0;
}
