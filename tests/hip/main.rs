//! HIP and ROCTX, on the real HIP runtime over the HSA double.

mod double;
