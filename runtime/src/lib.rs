//! The library that rocsys preloads, and the shared memory it writes.
