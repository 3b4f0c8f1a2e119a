// Prints the nanoseconds of the first HIP call that a tracer sees, in which rocsys gets the layout.
// HIP's own start varies by more than that, so it is made first, under a tracer of the program's.
#include <dlfcn.h>
#include <hip/hip_runtime_api.h>

#include <chrono>
#include <cstdio>

static int decline(uint32_t, uint32_t, void *) { return 1; }

int main() {
    void *found = dlsym(dlopen(nullptr, RTLD_LAZY), "hipRegisterTracerCallback");
    auto register_tracer = reinterpret_cast<void (*)(decltype(&decline))>(found);
    int device;
    register_tracer(decline);
    if (hipGetDevice(&device) != hipSuccess) return 1;
    register_tracer(nullptr);
    auto start = std::chrono::steady_clock::now();
    if (hipGetDevice(&device) != hipSuccess) return 1;
    std::printf("%ld\n", (std::chrono::steady_clock::now() - start).count());
}
