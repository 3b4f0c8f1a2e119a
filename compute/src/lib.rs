//! Kernel counters, metrics, the roofline and PC samples.
