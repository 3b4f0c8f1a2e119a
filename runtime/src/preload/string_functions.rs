//! Private copies of the functions that the compiler calls for slices and C strings.
//!
//! A program or its sanitizer can replace libc's, and its versions may be probed, take locks or
//! not be ready yet. These symbols are hidden, so only this library's calls reach them.

use core::arch::global_asm;

macro_rules! hidden_function {
    ($($name:literal),+: $($line:literal),+ $(,)?) => {
        global_asm!(
            ".pushsection .text.rocsys_string_functions,\"ax\",@progbits",
            ".balign 16",
            $(concat!(".globl ", $name, "; .hidden ", $name, "; .type ", $name, ",@function; ", $name, ":"),)+
            ".cfi_startproc",
            $($line,)+
            ".cfi_endproc",
            ".popsection",
        );
    };
}

// Short copies load everything before they store, so they may overlap. `rep movsb` takes tens of
// cycles to start, and is left for long ones.
hidden_function!("memcpy", "memmove":
    "mov rax, rdi",
    "cmp rdx, 16; jb 3f",
    "movdqu xmm1, [rsi + rdx - 16]",
    "cmp rdx, 32; ja 2f",
    "movdqu xmm0, [rsi]; movdqu [rdi], xmm0; movdqu [rdi + rdx - 16], xmm1; ret",
    // The target starts inside the source, so copy from the end.
    "2: mov rcx, rdi; sub rcx, rsi; cmp rcx, rdx; jb 7f",
    "cmp rdx, 512; ja 6f",
    "sub rdx, 16; xor ecx, ecx",
    "22: movdqu xmm0, [rsi + rcx]; movdqu [rdi + rcx], xmm0; add rcx, 16; cmp rcx, rdx; jb 22b",
    "movdqu [rdi + rdx], xmm1; ret",
    "3: cmp edx, 8; jb 4f",
    "mov rcx, [rsi]; mov rsi, [rsi + rdx - 8]; mov [rdi], rcx; mov [rdi + rdx - 8], rsi; ret",
    "4: cmp edx, 4; jb 5f",
    "mov ecx, [rsi]; mov esi, [rsi + rdx - 4]; mov [rdi], ecx; mov [rdi + rdx - 4], esi; ret",
    "5: test edx, edx; jz 8f",
    "mov r8d, edx; shr r8d, 1",
    "mov cl, [rsi]; mov r9b, [rsi + r8]; mov sil, [rsi + rdx - 1]",
    "mov [rdi], cl; mov [rdi + r8], r9b; mov [rdi + rdx - 1], sil; ret",
    "6: mov rcx, rdx; rep movsb; ret",
    "7: mov cl, [rsi + rdx - 1]; mov [rdi + rdx - 1], cl; dec rdx; jnz 7b",
    "8: ret",
);

hidden_function!("memset":
    "mov r8, rdi; mov eax, esi; mov rcx, rdx; rep stosb; mov rax, r8; ret",
);

hidden_function!("memcmp", "bcmp":
    "xor ecx, ecx",
    "2: lea r8, [rcx + 8]; cmp r8, rdx; ja 3f",
    "mov rax, [rdi + rcx]; cmp rax, [rsi + rcx]; jne 3f",
    "mov rcx, r8; jmp 2b",
    "3: xor eax, eax; cmp rcx, rdx; je 4f",
    "movzx eax, byte ptr [rdi + rcx]; movzx r8d, byte ptr [rsi + rcx]; inc rcx",
    "sub eax, r8d; jz 3b",
    "4: ret",
);

hidden_function!("strlen": "mov rsi, -1; jmp strnlen");

// Aligned loads may pass either end of the string, but never leave its pages.
hidden_function!("strnlen":
    "xor eax, eax; test rsi, rsi; jz 4f",
    "pxor xmm0, xmm0; mov r8, rdi; and r8, -16; mov ecx, edi; and ecx, 15",
    "movdqa xmm1, [r8]; pcmpeqb xmm1, xmm0; pmovmskb edx, xmm1; shr edx, cl",
    "2: test edx, edx; jnz 3f",
    "add r8, 16; mov rax, r8; sub rax, rdi; cmp rax, rsi; jae 5f",
    "movdqa xmm1, [r8]; pcmpeqb xmm1, xmm0; pmovmskb edx, xmm1; jmp 2b",
    "3: bsf edx, edx; add rax, rdx",
    "5: cmp rax, rsi; cmova rax, rsi",
    "4: ret",
);

// The compiler's exit code calls this for the library's own exit handlers, and there are none.
hidden_function!("__cxa_finalize": "ret");
