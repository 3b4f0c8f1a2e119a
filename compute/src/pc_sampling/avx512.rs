//! Decodes eight samples at a time on processors with AVX-512.
//!
//! Eight slots are transposed so that each register holds one field of all eight. Eight records
//! fill a whole number of cache lines, so large outputs are written past the caches, which saves
//! reading every line before it is overwritten.
#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::mem::transmute;

use super::decode::{Assemble, Misses, STALLED_SHIFT, Slot, Target, one_by_one, word};
use super::lookup::{Entry, Lookup};

const LANES: usize = 8;
const PREFETCH_SLOTS: usize = 32;

/// One word of eight samples.
type Column = __m512i;

/// Decodes all of `slots`, or nothing if this processor lacks the instructions.
pub(super) fn decode<T: Target, R: Assemble<N>, const N: usize>(
    slots: &[Slot],
    lookup: &mut Lookup<'_>,
    out: &mut [R],
    bypass_caches: bool,
) -> Option<Misses> {
    // SAFETY: the processor has just reported the one feature that the callee enables.
    is_x86_feature_detected!("avx512f")
        .then(|| unsafe { in_groups::<T, R, N>(slots, lookup, out, bypass_caches) })
}

#[target_feature(enable = "avx512f")]
fn in_groups<T: Target, R: Assemble<N>, const N: usize>(
    slots: &[Slot],
    lookup: &mut Lookup<'_>,
    out: &mut [R],
    bypass_caches: bool,
) -> Misses {
    const { assert!(size_of::<[R; LANES]>() == size_of::<[__m512i; N]>()) };
    let mut misses = Misses::default();
    let is_aligned = |record: &R| std::ptr::from_ref(record).cast::<__m512i>().is_aligned();
    let head = out.iter().position(is_aligned).unwrap_or(out.len());
    let (head_out, out) = out.split_at_mut(head);
    one_by_one::<T, R, N>(&slots[..head], lookup, head_out, &mut misses);

    let (groups, tail) = slots[head..].as_chunks::<LANES>();
    let (group_outs, tail_out) = out.as_chunks_mut::<LANES>();
    for (group, records) in groups.iter().zip(group_outs) {
        let Some(columns) = columns::<T, N>(group, lookup, &mut misses) else {
            one_by_one::<T, R, N>(group, lookup, records, &mut misses);
            continue;
        };
        let lines = interleave(columns);
        for index in 0..N {
            // SAFETY: `records` starts on a cache line, as `head` was chosen, and is N lines long,
            // as asserted. A record is an array of integers, so any bits are valid.
            unsafe {
                let (place, line) =
                    (records.as_mut_ptr().cast::<__m512i>().add(index), lines[index * LANES % N]);
                if bypass_caches { _mm512_stream_si512(place, line) } else { place.write(line) }
            }
        }
    }
    _mm_sfence();
    one_by_one::<T, R, N>(tail, lookup, tail_out, &mut misses);
    misses
}

/// The words of eight records, unless a sample is not in the lookup's cache.
#[target_feature(enable = "avx512f")]
#[inline]
fn columns<T: Target, const N: usize>(
    group: &[Slot; LANES],
    lookup: &Lookup<'_>,
    misses: &mut Misses,
) -> Option<[Column; N]> {
    let stochastic = N == 13;
    let (mut slots, mut entries) = ([splat(0); LANES], [splat(0); LANES]);
    for (lane, slot) in group.iter().enumerate() {
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(slot).wrapping_add(PREFETCH_SLOTS).cast());
        // SAFETY: both are 64 bytes of integers with no padding.
        unsafe {
            slots[lane] = transmute::<Slot, __m512i>(*slot);
            entries[lane] = transmute::<Entry, __m512i>(*lookup.candidate(word(slot, 7)));
        }
    }
    let [mut pc, exec_mask, xy, z_wave, hw_data0, data1_data2, timestamp, key] = transpose(slots);
    let [known_key, id, internal, external, first, length, code_object, origin] =
        transpose(entries);

    let data = or(field(hw_data0, 32, 32, 0), field(data1_data2, 0, 32, 32));
    let mut valid = u8::MAX;
    if stochastic {
        let tested = _mm512_and_si512(data, splat(T::FORMAT.valid_mask));
        valid = _mm512_cmpeq_epu64_mask(tested, splat(T::FORMAT.valid_bits));
        let corrected = _mm512_test_epi64_mask(data, splat(1 << 63));
        pc = _mm512_mask_sub_epi64(pc, corrected, pc, splat(T::FORMAT.pc_correction));
    }
    let in_code = _mm512_cmplt_epu64_mask(_mm512_sub_epi64(pc, first), length);
    if _mm512_mask_cmpeq_epu64_mask(in_code, key, known_key) & valid != valid {
        return None;
    }

    let offset = _mm512_sub_epi64(pc, origin);
    let mut hw_id = _mm512_and_si512(field(z_wave, 40, 6, 0), splat(T::FORMAT.chiplet_mask));
    for &(from, width, to) in T::FORMAT.hw_id {
        hw_id = or(hw_id, field(hw_data0, from, width, to));
    }
    let size = splat(N as u64 * 8);
    let mut columns = [size; N];
    if !stochastic {
        let z_wave = field(z_wave, 0, 38, 0);
        columns[1..].copy_from_slice(&[
            hw_id,
            code_object,
            offset,
            exec_mask,
            timestamp,
            id,
            internal,
            external,
            xy,
            z_wave,
        ]);
        return Some(columns);
    }

    let (mut flags, mut z_count) = (field(z_wave, 32, 6, 8), field(z_wave, 0, 32, 0));
    let mut snapshot = splat(0);
    if let Some(state) = &T::FORMAT.wave_state {
        let [types, reasons, low_pipes, high_pipes] = &T::TABLES.nibbles;
        flags = or(or(flags, field(data, 1, 1, 16)), look_up(types, data, state.type_shift));
        z_count = or(z_count, field(data, 32, 6, 32));
        let at = state.arbiter_shift;
        let issued = or(look_up(low_pipes, data, at), look_up(high_pipes, data, at + 4));
        let stalled = or(look_up(low_pipes, data, at + 8), look_up(high_pipes, data, at + 12));
        let pipes = or(issued, _mm512_slli_epi64::<STALLED_SHIFT>(stalled));
        snapshot = or(pipes, look_up(reasons, data, state.type_shift + 4));
        if let Some(bit) = state.dual_valu_bit {
            snapshot = or(snapshot, field(data, bit, 1, 27));
        }
        if state.has_memory_counters {
            flags = or(flags, splat(1));
            snapshot = or(snapshot, field(data1_data2, 32, 32, 32));
        }
    }
    columns[1..].copy_from_slice(&[
        flags,
        hw_id,
        code_object,
        offset,
        exec_mask,
        xy,
        z_count,
        timestamp,
        id,
        internal,
        external,
        snapshot,
    ]);
    if valid != u8::MAX {
        misses.invalid += u64::from(valid.count_zeros());
        for column in &mut columns {
            *column = _mm512_maskz_mov_epi64(valid, *column);
        }
    }
    Some(columns)
}

/// Turns N columns into the cache lines of eight records; line `i` is at `8 * i % N`.
///
/// N is odd, so a column's eight words belong in eight different lanes. One permutation puts them
/// there, and then lane `l` of every line comes from the column `l` places further on.
#[target_feature(enable = "avx512f")]
#[inline]
fn interleave<const N: usize>(mut columns: [Column; N]) -> [__m512i; N] {
    let orders = const {
        let mut orders = [[0; LANES]; N];
        let mut word = 0;
        while word < N * LANES {
            orders[word % N][word % LANES] = (word / N) as u64;
            word += 1;
        }
        orders
    };
    for index in 0..N {
        columns[index] = _mm512_permutexvar_epi64(vector(orders[index]), columns[index]);
    }
    rotate(rotate(rotate(columns, 1, 0b1010_1010), 2, 0b1100_1100), 4, 0b1111_0000)
}

#[target_feature(enable = "avx512f")]
#[inline]
fn rotate<const N: usize>(rows: [__m512i; N], places: usize, lanes: u8) -> [__m512i; N] {
    let mut rotated = rows;
    for index in 0..N {
        rotated[index] = _mm512_mask_blend_epi64(lanes, rows[index], rows[(index + places) % N]);
    }
    rotated
}

#[target_feature(enable = "avx512f")]
#[inline]
fn transpose(rows: [__m512i; LANES]) -> [Column; LANES] {
    let unzip = |rows: [__m512i; LANES]| {
        let (even, odd) =
            (vector([0, 2, 4, 6, 8, 10, 12, 14]), vector([1, 3, 5, 7, 9, 11, 13, 15]));
        let mut unzipped = rows;
        for pair in 0..LANES / 2 {
            let (left, right) = (rows[2 * pair], rows[2 * pair + 1]);
            unzipped[pair] = _mm512_permutex2var_epi64(left, even, right);
            unzipped[pair + LANES / 2] = _mm512_permutex2var_epi64(left, odd, right);
        }
        unzipped
    };
    unzip(unzip(unzip(rows)))
}

/// Moves `width` bits from position `from` to position `to`, and clears the rest.
#[target_feature(enable = "avx512f")]
#[inline]
fn field(column: Column, from: u32, width: u32, to: u32) -> Column {
    let moved = _mm512_rolv_epi64(column, splat(u64::from(to.wrapping_sub(from) % 64)));
    _mm512_and_si512(moved, splat(((1 << width) - 1) << to))
}

/// The table's entry for the four bits at `from`.
#[target_feature(enable = "avx512f")]
#[inline]
fn look_up(table: &[[u64; LANES]; 2], column: Column, from: u32) -> Column {
    let index = _mm512_srlv_epi64(column, splat(from.into()));
    _mm512_permutex2var_epi64(vector(table[0]), index, vector(table[1]))
}

#[target_feature(enable = "avx512f")]
#[inline]
fn or(left: Column, right: Column) -> Column {
    _mm512_or_si512(left, right)
}

#[inline(always)]
fn splat(word: u64) -> Column {
    vector([word; LANES])
}

#[inline(always)]
fn vector(words: [u64; LANES]) -> __m512i {
    // SAFETY: a vector is 64 bytes of any bits.
    unsafe { transmute(words) }
}
