// Assembly that keeps state where compilers seldom do, across every kind of probe.
#include <errno.h>
#include <stdio.h>

#define FUNCTION(name, body)                                                                       \
    __asm__(".intel_syntax noprefix\n.text\n.p2align 4\n.globl " #name "\n.type " #name            \
            ", @function\n" #name ":\n.cfi_startproc\n" body "\n.cfi_endproc\n.size " #name        \
            ", . - " #name "\n.att_syntax\n")

const float factors[16] = {1.5f, 2.25f, -3.1f, 0.7f, 5, 6.6f, 7, 8.1f, 9, 1.01f, 2, 3, 4, 5, 6, 7};

// RIP-relative operands at the entry and the loop's head; some have an immediate after them.
FUNCTION(vex, "vmovups ymm0, [rip + factors]; vmovaps ymm15, ymm0\n"
              "1: vshufps ymm1, ymm0, [rip + factors + 32], 0x1b\n"
              "vaddps ymm0, ymm1, ymm15; dec esi; jnz 1b\n"
              "vmovups [rdi], ymm0; vmovups [rdi + 32], ymm15; vzeroupper; ret");
FUNCTION(evex, "vmovups zmm31, [rip + factors]; mov eax, 0x5a5a; kmovw k7, eax\n"
               "1: vmulps zmm31{k7}, zmm31, dword ptr [rip + factors + 4]{1to16}\n"
               "vshufps zmm31, zmm31, [rip + factors], 0x39; dec esi; jnz 1b\n"
               "vmovups [rdi], zmm31; vzeroupper; ret");

// The carry flows into the loop and out of it, and the overflow flag out.
FUNCTION(carries, "mov rcx, rdi; movabs rax, 0x7ffffffffffffffc; stc\n"
                  "1: adc rax, 1; loop 1b\n"
                  "seto dl; movzx edx, dl; lea rax, [rax + rdx * 8]; ret");
FUNCTION(counts, "mov rcx, rdi; xor eax, eax\n"
                 "1: jrcxz 2f; add eax, 3; dec rcx; jmp 1b\n"
                 "2: ret");

// A caller may keep values in the scratch registers that its callee does not touch.
FUNCTION(leaves_registers, "nop dword ptr [rax + rax]; lea rdi, [rdi + 1]; ret");
FUNCTION(keeps_registers, "mov eax, 1; mov ecx, 2; mov edx, 4; mov esi, 8; mov r8d, 16\n"
                          "mov r9d, 32; mov r10d, 64; mov r11d, 128; call leaves_registers\n"
                          ".irp other, rcx, rdx, rsi, rdi, r8, r9, r10, r11; add rax, \\other; .endr\n"
                          "ret");

FUNCTION(landing, "lea eax, [rdi + rdi * 4 + 100]; add eax, eax; ret");
FUNCTION(conditional_tail, "test edi, 1; jnz landing; mov eax, edi; ret");

// None of these can be probed.
__asm__(".text; .type generated, @function; generated: mov $1, %eax; ret; .size generated, 6");
FUNCTION(returns_flags, "cmp edi, 1000; ret");
FUNCTION(reads_flags, "call returns_flags; setb al; movzx eax, al; ret");
FUNCTION(shares_code, "mov eax, 5; .Lshared: add eax, edi; ret");
FUNCTION(borrows_code, "mov eax, 9; jmp .Lshared");

void vex(float *, int), evex(float *, int);
long carries(long), counts(long), keeps_registers(long);
int conditional_tail(int), reads_flags(int), shares_code(int), borrows_code(int);

int main(void) {
    float out[32] = {0};
    errno = ENOTTY;
    if (__builtin_cpu_supports("avx2")) vex(out, 9);
    if (__builtin_cpu_supports("avx512f")) evex(out + 16, 9);
    long sums[] = {carries(3), carries(5), counts(7), counts(0), keeps_registers(255)};
    if (errno != ENOTTY) return 1;
    for (int i = 0; i < 32; i++) printf("%a\n", out[i]);
    for (int i = 0; i < 5; i++) printf("%lx\n", sums[i]);
    for (int i = 0; i < 4; i++) printf("%d\n", conditional_tail(i));
    printf("%d %d %d %d\n", reads_flags(1), reads_flags(2000), shares_code(1), borrows_code(1));
    return 0;
}
