// A code object for programs that load their kernels at run time.
extern "C" __attribute__((global)) void loaded(unsigned long duration) {}
