// Spends its time two tail calls deep.
#include "opaque.h"
#include <time.h>

KEEP long spins(long until) {
    long turns = 0;
    while (clock() < until) ROLLED for (int i = 0; i < 100000; i++) turns += opaque(i);
    return turns;
}
KEEP long second(long until) { return spins(until + 1); }
KEEP long first(long until) { return second(until + 1); }

int main(void) { return opaque(first(clock() + CLOCKS_PER_SEC / 3)) == 1; }
