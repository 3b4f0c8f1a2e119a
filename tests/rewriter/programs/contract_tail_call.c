// Calls the tail-call probe as rewritten code does. This stands for what has been released, so it
// must not follow a change to the product.
#include <stdio.h>

static char probe(long bytes, long *key) {
    char is_copied;
    asm volatile(".weak rocsys_probe_tail_call_v1; lea -128(%%rsp), %%rsp\n"
                 "call *rocsys_probe_tail_call_v1@GOTPCREL(%%rip); lea 128(%%rsp), %%rsp"
                 : "+a"(bytes), "+d"(key), "=@ccnz"(is_copied) : : "memory");
    return is_copied;
}

int main(void) {
    // A word that must be kept, the room, the return address and the arguments.
    long stack[] = {0, 0, 0, 0, -1, 11, 22, 33};
    char is_copied = probe(24, &stack[4]);
    probe(0, &stack[4]);
    printf("copied %d: %ld %ld %ld, kept %ld\n", is_copied, stack[1], stack[2], stack[3], stack[0]);
}
