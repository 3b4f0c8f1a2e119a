// For each number on standard input, runs a table of labels that many times.
#include <stdio.h>

__attribute__((noinline)) int finish(int value) {
    __asm__ volatile("" : "+r"(value));
    return value * 5 + 1001;
}

__attribute__((noinline)) int interpret(const volatile char *code) {
    static void *const labels[] = {&&add, &&twice, &&stop};
    int value = 1;
    goto *labels[(int)*code++];
add:
    value += 3;
    goto *labels[(int)*code++];
twice:
    value *= 2;
    goto *labels[(int)*code++];
stop:
    return value;
}

int main(void) {
    puts("ready");
    for (int line = 1, count; fflush(stdout), scanf("%d", &count) == 1; line++) {
        int sum = 0;
        while (count--) sum += finish(interpret("\0\1\0\2"));
        printf("line %d: %d\n", line, sum);
    }
    return 0;
}
