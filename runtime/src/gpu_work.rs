//! Records of GPU work that is seen twice: as it is queued, and once it has finished.
//!
//! The two records share a ticket, which is unique in the process. Work that was queued and never
//! finished is therefore counted exactly, however the process ends. Nothing here is particular to
//! one maker of GPUs.

use crate::record::{Kind, Record};
use core::mem;

/// Declares the body of the record of the same [`Kind`]. Fields must be integers or arrays of them.
macro_rules! bodies {
    ($($(#[$about:meta])* $name:ident { $($(#[$note:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$about])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[repr(C)]
        pub struct $name { $($(#[$note])* pub $field: $type,)* }

        const _: () = assert!(size_of::<$name>() == 0 $(+ size_of::<$type>())*, "no padding");

        impl $name {
            pub const KIND: Kind = Kind::$name;

            #[inline(always)]
            pub fn words(self) -> [u64; size_of::<$name>() / 8] {
                // SAFETY: it is integers with no padding, and `transmute` checks the size.
                unsafe { mem::transmute(self) }
            }

            /// The body of `record`, and the text after it.
            pub fn read<'a>(record: &Record<'a>) -> Option<(Self, &'a [u8])> {
                let (words, text) = record.words::<{ size_of::<$name>() / 8 }>()?;
                // SAFETY: any bits are valid for integers.
                Some((unsafe { mem::transmute::<[u64; size_of::<$name>() / 8], Self>(words) }, text))
            }
        }
    )*};
}

bodies! {
    /// Followed by the kernel's symbol. A later definition of the same id replaces it.
    DefineKernel {
        id: u64,
        /// Whether the counts of registers are known.
        has_registers: u32,
        scalar_registers: u32,
        vector_registers: u32,
        accumulator_registers: u32,
    }

    KernelQueued {
        cause: Cause,
        kernel: u64,
        queue: u64,
        /// The driver's number for the GPU.
        node: u64,
        /// In work-items.
        grid: [u32; 3],
        workgroup: [u32; 3],
        shared_bytes: u32,
        /// For each work-item.
        scratch_bytes: u32,
    }

    CopyQueued {
        cause: Cause,
        bytes: u64,
        source: u64,
        destination: u64,
        node: u64,
        is_from_device: u32,
        is_to_device: u32,
    }

    /// Times are `CLOCK_BOOTTIME`.
    WorkFinished {
        ticket: u64,
        begin: u64,
        end: u64,
    }

    /// The GPU's runtime refused the work, so none is missing.
    WorkRefused {
        ticket: u64,
    }

    /// Work of this call ran, and its true times cannot be had.
    WorkUntimed {
        correlation: u64,
        is_kernel: u64,
    }

    /// Memory that the GPU's runtime took or gave back, on the thread that writes this.
    Allocation {
        begin: u64,
        end: u64,
        address: u64,
        bytes: u64,
        /// The GPU whose memory it is, or [`NO_NODE`].
        node: u32,
        is_free: u32,
    }
}

pub const NO_NODE: u32 = u32::MAX;

/// Names a piece of work, and the call that queued it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Cause {
    pub ticket: u64,
    pub correlation: u64,
    /// Not 0 if no traced call is open. The record then begins a call, which a
    /// [`Kind::CallEnd`] ends.
    pub begins_call: u64,
}
