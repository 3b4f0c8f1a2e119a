// Takes a signal at every instruction of a probed loop, the probes' own included. The handler is
// probed too, and unwinds the stack from wherever it is. Then it jumps out at each in turn.
#define _GNU_SOURCE
#include "opaque.h"
#include <execinfo.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>

static volatile long signals, lost_stacks;
static void *outermost;

KEEP void *outermost_caller(void) {
    void *frames[64];
    return frames[backtrace(frames, 64) - 1];
}

KEEP void handler(int number) {
    signals++;
    lost_stacks += outermost_caller() != outermost;
}

KEEP int leaf(int count) {
    volatile int cells[16] = {1};
    ROLLED for (int i = 1; i < count; i++) cells[i] = cells[i - 1] * 3 + i;
    return cells[count - 1];
}

KEEP int adds(int value) { return value + 1; }
KEEP int ends_in_jump(int value) { return adds(value + 1); }

KEEP int work(int count) {
    int sum = 0;
    ROLLED for (int i = 0; i < count; i++) sum = sum * 7 + leaf(opaque(5));
    return opaque(ends_in_jump(sum));
}

// Sets or clears the trap flag, which raises SIGTRAP after each instruction.
void single_step(long flag);
__asm__(".text\nsingle_step: .cfi_startproc\n"
        "pushf; .cfi_adjust_cfa_offset 8\n"
        "andq $~0x100, (%rsp); or %rdi, (%rsp)\n"
        "popf; .cfi_adjust_cfa_offset -8\n"
        "ret; .cfi_endproc");

static sigjmp_buf escape;
static volatile int steps_left;

KEEP void count_down(int number) {
    if (--steps_left == 0) siglongjmp(escape, 1);
}

KEEP void escaped(void) { signals += opaque(0); }

KEEP void leave_after(int steps) {
    steps_left = steps;
    if (!sigsetjmp(escape, 1)) {
        single_step(0x100);
        leaf(opaque(3));
        single_step(0);
    }
    escaped();
}

int main(void) {
    outermost = outermost_caller();
    int expected = work(opaque(3));
    signal(SIGTRAP, handler);
    single_step(0x100);
    int found = work(opaque(3));
    single_step(0);
    signal(SIGTRAP, count_down);
    ROLLED for (int steps = 1; steps <= opaque(300); steps++) leave_after(steps);
    printf("%s, %ld stacks lost\n", found == expected ? "same" : "different", lost_stacks);
    fprintf(stderr, "%ld\n", signals);
    return 0;
}
