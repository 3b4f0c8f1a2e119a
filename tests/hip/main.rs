//! HIP and ROCTX, on the real HIP runtime over the HSA double.

mod clients;
mod double;
mod example;
mod exit;
mod rig;
mod versions;
mod work;
