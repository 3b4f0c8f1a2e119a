// Every way in which compiled C moves control, each a known number of times.
#include "opaque.h"
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static volatile long total;

KEEP int tick(int value) {
    total += value;
    return opaque(value);
}

// Each 10 x 20 nest is left in its sixth row.
KEEP void nest_break(int rows, int columns) {
    ROLLED for (int i = 0; i < rows; i++) {
        int j = 0;
        ROLLED for (; j < opaque(columns); j++)
            if (tick(i * 20 + j) == 107) break;
        if (opaque(j) < columns) break;
    }
}

KEEP int nest_return(int rows, int columns) {
    ROLLED for (int i = 0; i < rows; i++) {
        ROLLED for (int j = 0; j < opaque(columns); j++)
            if (tick(i * 20 + j) == 107) return j;
    }
    return -1;
}

KEEP void nest_goto(int rows, int columns) {
    ROLLED for (int i = 0; i < rows; i++) {
        ROLLED for (int j = 0; j < opaque(columns); j++)
            if (tick(i * 20 + j) == 107) goto found;
    }
    total = -1;
found:
    total++;
}

KEEP int even(int value) { return opaque(value) / 2; }
KEEP int odd(int value) { return opaque(value) * 3 + 1; }
KEEP int tail_call(int value) { return value & 1 ? odd(value) : even(value); }
KEEP int through_pointer(int (*callee)(int), int value) { return callee(value + 1); }

KEEP __attribute__((cold)) int rare(int value) { return opaque(value) - 1000; }

KEEP int table(int value) {
    switch (value) {
    case 0: return even(8) + 1;
    case 1: return opaque(value) * 7;
    case 2: total += 2; // fall through
    case 3: return opaque(value) << 4;
    case 4: return rare(value) * rare(value + 1);
    case 5: return opaque(value) ^ 9;
    case 6: return odd(value);
    case 9: abort();
    default: return -1;
    }
}

KEEP int table_in_loop(const char *text) {
    int state = 1;
    for (;; text++) {
        switch (*text) {
        case 'a': state += opaque(3); break;
        case 'b': state *= opaque(5); break;
        case 'c': state ^= opaque(7); break;
        case 'd': state -= rare(state); break;
        case 'e': state <<= opaque(1); break;
        case 'f': return state;
        case 'g': goto out;
        }
    }
out:
    return -state;
}

// Without a frame, only its target tells a computed goto from the tail call at the end.
KEEP int threaded(const unsigned char *code, void **scratch, int (*finish)(int)) {
    static void *const labels[] = {&&add, &&twice, &&stop};
    int value = 1;
    scratch[0] = labels[code[0]], scratch[1] = labels[code[1]];
    scratch[2] = labels[code[2]], scratch[3] = labels[code[3]];
    HIDE(scratch);
    goto **scratch++;
add:
    value += 3;
    goto **scratch++;
twice:
    value *= 2;
    goto **scratch++;
stop:
    return finish(value);
}

KEEP int interpreter(const unsigned char *code) {
    static void *const labels[] = {&&add, &&twice, &&stop};
    int value = 1;
    goto *labels[*code++];
add:
    value += opaque(3);
    goto *labels[*code++];
twice:
    value *= opaque(2);
    goto *labels[*code++];
stop:
    return value;
}

// Differences of labels cannot be followed, so this one is left alone.
KEEP int hard(const unsigned char *code) {
    static const int offsets[] = {&&add - &&add, &&twice - &&add, &&stop - &&add};
    int value = 1;
    goto *(&&add + offsets[*code++]);
add:
    value += opaque(3);
    goto *(&&add + offsets[*code++]);
twice:
    value *= opaque(2);
    goto *(&&add + offsets[*code++]);
stop:
    return value;
}

KEEP int red_zone(int count) {
    volatile int cells[24];
    cells[0] = cells[23] = 5;
    ROLLED for (int i = 1; i < count; i++) cells[i] = cells[i - 1] * 3 + cells[23];
    return cells[0] + cells[count - 1] + cells[23];
}

KEEP int two_entries(int count, int skip) {
    int value = 0;
    if (skip) goto middle;
    do {
        value += opaque(2);
    middle:
        value += opaque(5);
    } while (opaque(--count) > 0);
    return value;
}

KEEP void consume(int *a, int *b) { total += *a + *b; }

KEEP int realigned(int count) {
    __attribute__((aligned(64))) int fixed[16] = {0};
    int varying[count];
    ROLLED for (int i = 0; i < count; i++) varying[i] = fixed[i % 16] += opaque(i);
    consume(fixed, varying);
    return varying[count - 1];
}

KEEP int recurse(int depth) { return depth ? opaque(recurse(depth - 1)) + 1 : 0; }

static jmp_buf recovery;

KEEP __attribute__((noreturn)) void give_up(void) { longjmp(recovery, 1); }

KEEP void jumps_back(int count) {
    if (setjmp(recovery)) return (void)rare(count);
    ROLLED for (int i = 0; i < count; i++)
        if (opaque(i) == 3) give_up();
}

int main(void) {
    static const unsigned char code[] = {0, 1, 0, 2};
    void *scratch[4];
    nest_break(opaque(10), opaque(20));
    printf("%d\n", nest_return(opaque(10), opaque(20)));
    nest_goto(opaque(10), opaque(20));
    ROLLED for (int i = 0; i < opaque(8); i++) {
        printf("%d %d %d\n", tail_call(i), table(i), through_pointer(even, i));
    }
    printf("%d %d\n", table_in_loop("abcdxeabf"), table_in_loop("bbg"));
    printf("%d %d %d\n", threaded(code, scratch, odd), interpreter(code), hard(code));
    printf("%d %d\n", red_zone(opaque(23)), realigned(opaque(40)));
    printf("%d %d\n", two_entries(opaque(4), opaque(0)), two_entries(opaque(4), opaque(1)));
    printf("%d\n", recurse(opaque(5)));
    jumps_back(opaque(9));
    printf("%ld\n", total);
    return 0;
}
