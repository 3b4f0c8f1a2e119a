//! AMD GPUs without HIP's tracer callback: ROCr on its own, and rocprofiler-sdk.

mod rig;
mod rocr;
mod sdk;
