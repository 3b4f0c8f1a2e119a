//! Raw samples to records: the choice of loop, and the loop that needs no vector instructions.
//!
//! Bit fields are moved by tables built at compile time, a byte at a time. That is as fast on every
//! processor as `pdep` is on some, and it also handles GFX12, whose fields change order.

use std::marker::PhantomData;

use super::hardware::{Architecture, Format};
use super::lanes::{with_avx2, with_avx512};
use super::lookup::Lookup;
use super::record::{HostTrapRecord, StochasticRecord};
use super::vector::VectorDecoder;

/// The size of a control packet or a sample.
pub const SLOT_BYTES: usize = 64;
pub(super) type Slot = [u8; SLOT_BYTES];

/// How far a pipe's "stalled" bit lies above its "issued" bit in the snapshot word.
pub(super) const STALLED_SHIFT: u32 = 11;
/// A run's first and last few samples are decoded singly, so a short run has no use for a wide loop.
const MIN_AVX2_RUN: usize = 32;
const MIN_AVX512_RUN: usize = 128;

/// The `index`th little-endian 64-bit word of a slot.
#[inline(always)]
pub(super) fn word(slot: &Slot, index: usize) -> u64 {
    u64::from_le_bytes(slot.as_chunks().0[index])
}

pub(super) struct Tables {
    hw_id: [[u64; 256]; 4],
    /// By bits 9:1 of `data0`: the record's flag word below, its snapshot word above.
    wave_state: [[u32; 2]; 512],
    pipes: [u32; 256],
    /// The same tables indexed by four bits, so that they fit registers: type, reason, lower pipes,
    /// upper pipes.
    pub nibbles: [[u32; 16]; 4],
}

impl Tables {
    const fn new(format: &Format) -> Self {
        let mut tables = Self {
            hw_id: [[0; 256]; 4],
            wave_state: [[0; 2]; 512],
            pipes: [0; 256],
            nibbles: [[0; 16]; 4],
        };
        let mut entry = 0;
        while entry < 1024 {
            let raw = (entry as u64 % 256) << (entry / 256 * 8);
            let mut field = 0;
            while field < format.hw_id.len() {
                let (from, width, to) = format.hw_id[field];
                tables.hw_id[entry / 256][entry % 256] |= (raw >> from & ((1 << width) - 1)) << to;
                field += 1;
            }
            entry += 1;
        }
        let Some(state) = &format.wave_state else { return tables };
        entry = 0;
        while entry < 512 {
            let data = entry << 1;
            let issued = entry as u32 & 1;
            let kind = state.types[data >> state.type_shift & 15] as u32;
            let reason = state.reasons[data >> (state.type_shift + 4) & 7] as u32;
            let dual = match state.dual_valu_bit {
                Some(bit) => data as u32 >> bit & 1,
                None => 0,
            };
            let flags = state.has_memory_counters as u32 | issued << 16 | kind << 17;
            tables.wave_state[entry] = [flags, reason | dual << 27];
            entry += 1;
        }
        entry = 0;
        while entry < 256 * state.pipes.len() {
            let (byte, bit) = (entry % 256, entry / 256);
            tables.pipes[byte] |= (byte as u32 >> bit & 1) << state.pipes[bit];
            entry += 1;
        }
        entry = 0;
        while entry < 16 {
            tables.nibbles[0][entry] = (state.types[entry] as u32) << 17;
            tables.nibbles[1][entry] = state.reasons[entry % 8] as u32;
            tables.nibbles[2][entry] = tables.pipes[entry];
            tables.nibbles[3][entry] = tables.pipes[entry << 4];
            entry += 1;
        }
        tables
    }
}

/// An architecture as a type, so that its constants fold into a loop of its own.
pub(super) trait Target {
    const FORMAT: &'static Format;
    const TABLES: &'static Tables = &Tables::new(Self::FORMAT);
}

macro_rules! targets {
    ($($name:ident),*) => {
        $(
            struct $name;
            impl Target for $name {
                const FORMAT: &'static Format = Architecture::$name.format();
            }
        )*

        fn for_architecture<R: Assemble<N>, const N: usize>(run: Run<'_>, out: &mut [R]) -> Misses {
            match run.architecture {
                $(Architecture::$name => for_target::<$name, R, N>(run, out),)*
            }
        }
    };
}
targets!(Gfx9, Gfx950, Gfx11, Gfx12);

/// Consecutive samples of one device, with the current dispatches and code objects.
pub struct Run<'a> {
    pub(super) architecture: Architecture,
    pub(super) slots: &'a [Slot],
    pub(super) lookup: Lookup<'a>,
    pub(super) bypass_caches: bool,
}

/// The samples of a run that gave no record, or one without its dispatch.
#[derive(Default)]
pub struct Misses {
    pub(super) invalid: u64,
    pub(super) unmatched: u64,
}

/// Cannot be named outside the crate, which seals `Record`.
pub trait Decode: Sized {
    fn decode(run: Run<'_>, out: &mut [Self]) -> Misses;
}

impl Decode for HostTrapRecord {
    fn decode(run: Run<'_>, out: &mut [Self]) -> Misses {
        for_architecture(run, out)
    }
}

impl Decode for StochasticRecord {
    fn decode(run: Run<'_>, out: &mut [Self]) -> Misses {
        for_architecture(run, out)
    }
}

/// A record that is exactly N words.
pub(super) trait Assemble<const N: usize> {
    fn assemble<T: Target>(slot: &Slot, lookup: &mut Lookup<'_>, misses: &mut Misses) -> Self;
}

fn for_target<T: Target, R: Assemble<N>, const N: usize>(run: Run<'_>, out: &mut [R]) -> Misses {
    let Run { slots, mut lookup, bypass_caches, .. } = run;
    let (mut found, length) = (Misses::default(), slots.len());
    let (lookup, misses) = (&mut lookup, &mut found);
    let mut job =
        VectorDecoder { slots, lookup, out, misses, bypass_caches, target: PhantomData::<T> };
    let is_done = (length >= MIN_AVX512_RUN && with_avx512(&mut job))
        || (length >= MIN_AVX2_RUN && with_avx2(&mut job));
    if !is_done {
        one_by_one::<T, R, N>(slots, job.lookup, job.out, job.misses);
    }
    found
}

#[inline(never)]
pub(super) fn one_by_one<T: Target, R: Assemble<N>, const N: usize>(
    slots: &[Slot],
    lookup: &mut Lookup<'_>,
    out: &mut [R],
    misses: &mut Misses,
) {
    for (slot, record) in slots.iter().zip(out) {
        *record = R::assemble::<T>(slot, lookup, misses);
    }
}

#[inline(always)]
fn hw_id<T: Target>(slot: &Slot) -> u64 {
    let [a, b, c, d] = &T::TABLES.hw_id;
    let byte = |offset: usize| usize::from(slot[offset]);
    let chiplet = u64::from(slot[29]) & T::FORMAT.chiplet_mask;
    chiplet | a[byte(32)] | b[byte(33)] | c[byte(34)] | d[byte(35)]
}

impl Assemble<11> for HostTrapRecord {
    #[inline(always)]
    fn assemble<T: Target>(slot: &Slot, lookup: &mut Lookup<'_>, misses: &mut Misses) -> Self {
        let (dispatch, location) =
            lookup.resolve(word(slot, 7), word(slot, 0), &mut misses.unmatched);
        Self([
            size_of::<Self>() as u64,
            hw_id::<T>(slot),
            location.code_object,
            location.offset,
            word(slot, 1),
            word(slot, 6),
            dispatch.id,
            dispatch.internal,
            dispatch.external,
            word(slot, 2),
            // Workgroup z and the wave's six bits are neighbours in both layouts.
            word(slot, 3) & ((1 << 38) - 1),
        ])
    }
}

impl Assemble<13> for StochasticRecord {
    #[inline(always)]
    fn assemble<T: Target>(slot: &Slot, lookup: &mut Lookup<'_>, misses: &mut Misses) -> Self {
        let data = word(slot, 4) >> 32 | word(slot, 5) << 32;
        if data & T::FORMAT.valid_mask != T::FORMAT.valid_bits {
            misses.invalid += 1;
            return Self::default();
        }
        let pc = word(slot, 0).wrapping_sub((data >> 63) * T::FORMAT.pc_correction);
        let (dispatch, location) = lookup.resolve(word(slot, 7), pc, &mut misses.unmatched);
        let [flags, mut snapshot] = T::TABLES.wave_state[data as usize >> 1 & 511];
        let (mut wave_count, mut memory_counters) = (0, 0);
        if let Some(state) = &T::FORMAT.wave_state {
            let pipes = |shift: u32| T::TABLES.pipes[usize::from((data >> shift) as u8)];
            snapshot |=
                pipes(state.arbiter_shift) | pipes(state.arbiter_shift + 8) << STALLED_SHIFT;
            wave_count = data & 0x3f << 32;
            if state.has_memory_counters {
                memory_counters = word(slot, 5) >> 32 << 32;
            }
        }
        Self([
            size_of::<Self>() as u64,
            u64::from(flags) | u64::from(slot[28] & 0x3f) << 8,
            hw_id::<T>(slot),
            location.code_object,
            location.offset,
            word(slot, 1),
            word(slot, 2),
            word(slot, 3) & 0xffff_ffff | wave_count,
            word(slot, 6),
            dispatch.id,
            dispatch.internal,
            dispatch.external,
            u64::from(snapshot) | memory_counters,
        ])
    }
}
