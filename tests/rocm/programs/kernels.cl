kernel void first(ulong duration) {}
kernel void second(ulong duration) {}
