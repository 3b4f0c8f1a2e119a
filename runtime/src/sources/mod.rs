pub(crate) mod cuda;
pub(crate) mod mpi;
pub(crate) mod nvtx;
pub(crate) mod probes;
pub(crate) mod rocm;
pub(crate) mod roctx;
pub(crate) mod sampler;
