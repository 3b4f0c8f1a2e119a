// Meets each kind of probe, and ends by printing where two frames began. Build it with -O0.
#include <setjmp.h>
#include <stdio.h>

static jmp_buf back;
static char *frames[2];

void callee(int jumps) {
    frames[1] = (char *)__builtin_frame_address(0) + 8;
    if (jumps) longjmp(back, 1);
}

void outer(void) {
    frames[0] = (char *)__builtin_frame_address(0) + 8;
    for (volatile int round = 0; round < 3; round++) {
        if (!setjmp(back)) callee(round == 0);
    }
}

int main(void) {
    outer();
    printf("%p %p\n", frames[0], frames[1]);
    return 0;
}
