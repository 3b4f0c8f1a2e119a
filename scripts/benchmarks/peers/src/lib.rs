//! The functions of `peer.h` for the tracers that come as crates.

#[cfg(feature = "perfetto")]
mod perfetto;
#[cfg(feature = "tracy")]
mod tracy;

/// 64 names of 24 bytes, each followed by a zero.
type Names = [[u8; 25]; 64];
