// The layout that GCC gives to a switch whose default cannot be reached: the branch leads to an
// empty cold part, and so to the cold part of the next function. Build it with -no-pie -s, so that
// nothing but a word of data says that the second function of each pair is one.
#include <stdio.h>

#define PAIR(name, prologue, epilogue)                                                             \
    __asm__(".intel_syntax noprefix\n.text\n.p2align 4\n"                                          \
            #name "_first: .cfi_startproc\n" prologue                                              \
            "cmp edi, 100; ja " #name "_cold; lea eax, [rdi + 1]\n" epilogue "ret; .cfi_endproc\n" \
            ".p2align 4\n" #name "_second: .cfi_startproc\n"                                       \
            "push rbx; .cfi_def_cfa_offset 16; mov eax, 20; test edi, edi; jz " #name "_cold\n"    \
            "pop rbx; .cfi_def_cfa_offset 8; ret; .cfi_endproc\n"                                  \
            #name "_cold: .cfi_startproc; .cfi_def_cfa_offset 16\n"                                \
            "mov eax, 300; pop rbx; .cfi_def_cfa_offset 8; ret; .cfi_endproc\n.att_syntax\n");     \
    int name##_first(int), name##_second(int);                                                     \
    int (*volatile name##_pointer)(int) = name##_second

// Only the unwind rules of the first pair tell whose cold part it is.
PAIR(distinct, "", "");
PAIR(alike, "push rbx; .cfi_def_cfa_offset 16\n", "pop rbx; .cfi_def_cfa_offset 8\n");

int main(void) {
    for (int i = 0; i < 7; i++) printf("%d %d\n", distinct_first(i), alike_first(i));
    for (int i = 0; i < 11; i++) printf("%d %d\n", distinct_pointer(i), alike_pointer(i));
    return 0;
}
