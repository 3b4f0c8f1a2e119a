#include "opaque.h"

KEEP static int checked(int value) {
    if (opaque(value) < 0) throw value;
    return value * 2;
}

extern "C" KEEP int plugin_sum(int from, int to) {
    int sum = 0;
    ROLLED for (int i = from; i < to; i++) {
        try {
            sum += checked(i);
        } catch (int) {
            sum += 1000;
        }
    }
    return sum;
}
