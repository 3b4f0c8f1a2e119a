// Functions whose results show any harm done to exceptions, the red zone or a jump table.
#include <stdexcept>

#define KEEP extern "C" __attribute__((noipa))

static thread_local long destroyed;

struct Guard {
    ~Guard() { destroyed++; }
};

KEEP long thrower(long n) {
    if (n % 4 == 3) throw std::out_of_range("three");
    return n * n + 1000;
}

KEEP long middle(long n) {
    Guard guard;
    return thrower(n) + 1;
}

KEEP long catcher(long n) {
    try {
        return middle(n);
    } catch (const std::out_of_range &error) {
        return error.what()[0];
    }
}

// A leaf, so its array lies below the stack pointer.
KEEP long red_zone(long n) {
    volatile long cells[12] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};
    for (long i = 0; i < n % 7 + 20; i++) cells[i % 12] += cells[(i + 5) % 12] ^ n;
    return cells[0] + cells[7] + cells[11];
}

KEEP long chooser(long n) {
    switch (n % 6) {
    case 0: return n + 11;
    case 1: return n * 13;
    case 2: return n ^ 0x55;
    case 3: return n << 3;
    case 4: return n / 5;
    default: return -n;
    }
}

static inline long round_of(long n) { return catcher(n) + red_zone(n) + chooser(n); }
