// Stands in for the runtime, and prints what version 1 of the contract says that a probe is given.
#include "contract_v1.h"
#include <stdio.h>

void show_enter(struct site *site, void *key) {
    printf("enter %.*s: id %u, loop %u, depth %u, key %p\n", site->name_length,
           (char *)site + site->name_offset, site->id, site->is_loop, site->loop_depth, key);
    site->id = 77;
}

// A site that has been left once is turned off.
void show_exit(struct site *site, void *key) {
    printf("exit %.*s: id %u, key %p\n", site->name_length, (char *)site + site->name_offset,
           site->id, key);
    site->is_off = 1;
}

void show_resync(uintptr_t depth, void *key) { printf("resync: depth %lu, key %p\n", depth, key); }

// They spoil all that they may: rax, rdx and the flags. The caller uses no vector registers.
asm(".irp kind, enter, exit, resync\n"
    ".globl rocsys_probe_\\kind\\()_v1; .type rocsys_probe_\\kind\\()_v1, @function\n"
    "rocsys_probe_\\kind\\()_v1:\n"
    "push %rcx; push %rsi; push %rdi; push %r8; push %r9; push %r10; push %r11; push %rbp\n"
    "mov %rsp, %rbp; and $-16, %rsp\n"
    "mov %rax, %rdi; mov %rdx, %rsi; call show_\\kind@PLT\n"
    "leave; pop %r11; pop %r10; pop %r9; pop %r8; pop %rdi; pop %rsi; pop %rcx\n"
    "mov $-1, %rax; xor %edx, %edx; ret\n"
    ".endr");
