// Makes a tail call as rewritten code does. This stands for what has been released, so it must not
// follow a change to the product.
#include <stdio.h>

long target(long a, long b, long c, long d, long e, long f, long on_stack) { return a + on_stack; }

// It adds 1000 if it is resumed.
long jumps(long, long, long, long, long, long, long);
asm(".weak rocsys_probe_tail_call_v1\n"
    "jumps: push %rax; push %rdx; lea 16(%rsp), %rdx; lea 1f(%rip), %rax\n"
    "call *rocsys_probe_tail_call_v1@GOTPCREL(%rip); jz 2f\n"
    "mov %rax, -16(%rsp); lea 3f(%rip), %rax; mov %rax, -8(%rsp)\n"
    "pop %rdx; pop %rax; lea 8(%rsp), %rsp; jmp *-40(%rsp)\n"
    "1: add $1000, %rax; ret\n"
    "2: pop %rdx; pop %rax\n"
    "3: jmp target");

int main(void) { printf("%ld\n", jumps(1, 0, 0, 0, 0, 0, 20)); }
