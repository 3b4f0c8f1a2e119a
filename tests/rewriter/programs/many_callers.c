// Reaches one tail call from more places than the runtime has stubs.
#include "opaque.h"
#include <stdio.h>

long total;
KEEP void adds(int value) { total += value; }
KEEP void passes(int value) { adds(value + 1); }

void calls(void);
asm("calls: push %rax; .rept 20000; mov $1, %edi; call passes; .endr; pop %rax; ret");

int main(void) {
    calls();
    printf("%ld\n", total);
}
