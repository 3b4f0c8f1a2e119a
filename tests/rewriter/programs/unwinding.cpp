// Leaves probed frames by every means but returning. Destructors say when they run.
#include "opaque.h"
#include <cstdio>
#include <execinfo.h>
#include <pthread.h>
#include <stdexcept>
#include <unistd.h>

struct Guard {
    const char *name;
    __attribute__((always_inline)) ~Guard() { std::printf("~%s\n", name); }
};

KEEP void tick(int value) {
    if (opaque(value) == 107) throw std::out_of_range("107");
}

KEEP void nest_throw(int rows, int columns) {
    Guard guard{"nest"};
    ROLLED for (int i = 0; i < rows; i++) {
        ROLLED for (int j = 0; j < opaque(columns); j++) tick(i * 20 + j);
    }
}

KEEP void rethrow() {
    Guard guard{"rethrow"};
    try {
        nest_throw(opaque(10), opaque(20));
    } catch (int) {
        std::puts("wrong handler");
    } catch (const std::logic_error &error) {
        std::printf("passing on %s\n", error.what());
        throw;
    }
}

KEEP void recovered() { std::puts("recovered"); }

template <typename T> KEEP void raise(T value) {
    if (opaque(1)) throw value;
}

// The outer loop survives each throw, and the inner one does not.
KEEP void catch_in_loop(int rows, int columns) {
    ROLLED for (int i = 0; i < rows; i++) {
        try {
            ROLLED for (int j = 0; j < opaque(columns); j++)
                if (opaque(j) == 2) raise(i);
        } catch (int) {
            recovered();
        }
    }
}

KEEP void wait_forever(int ready) {
    Guard guard{"cancelled"};
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
    if (write(ready, "", 1) != 1) return;
    pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, nullptr);
    while (opaque(1)) pause();
}

KEEP void *cancelled(void *ready) {
    Guard guard{"thread"};
    wait_forever(*static_cast<int *>(ready));
    return nullptr;
}

KEEP void *exiting(void *) {
    Guard guard{"exiting"};
    pthread_exit(nullptr);
}

KEEP int frames(int depth) {
    void *addresses[32];
    return depth ? opaque(frames(depth - 1)) : backtrace(addresses, 32);
}

KEEP void small_handler() {
    try {
        rethrow();
    } catch (...) {
        usleep(opaque(20000));
    }
}

int main() {
    small_handler();
    recovered();
    catch_in_loop(opaque(3), opaque(5));

    int ends[2];
    char byte;
    pthread_t thread;
    if (pipe(ends) || pthread_create(&thread, nullptr, cancelled, &ends[1])) return 1;
    if (read(ends[0], &byte, 1) != 1 || pthread_cancel(thread)) return 1;
    pthread_join(thread, nullptr);
    if (pthread_create(&thread, nullptr, exiting, nullptr)) return 1;
    pthread_join(thread, nullptr);
    std::printf("%d frames\n", frames(opaque(3)));
}
