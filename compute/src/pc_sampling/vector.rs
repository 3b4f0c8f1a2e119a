//! Decodes four or eight samples at a time.
//!
//! Slots are transposed so that each register holds one field of them all. Their records fill a
//! whole number of registers, so large outputs are written past the caches, which saves reading
//! every line before it is overwritten.
#![allow(unsafe_code)]

use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch, _mm_sfence};
use std::marker::PhantomData;

use super::decode::{Assemble, Misses, STALLED_SHIFT, Slot, Target, one_by_one, word};
use super::lanes::{Lanes, VectorJob};
use super::lookup::{Entry, Lookup};

const PREFETCH_SLOTS: usize = 32;

/// Samples of target `T`, and as many records of `N` words.
pub(super) struct VectorDecoder<'a, 'b, T, R, const N: usize> {
    pub slots: &'a [Slot],
    pub lookup: &'a mut Lookup<'b>,
    pub out: &'a mut [R],
    pub misses: &'a mut Misses,
    pub bypass_caches: bool,
    pub target: PhantomData<T>,
}

impl<T: Target, R: Assemble<N>, const N: usize> VectorJob for VectorDecoder<'_, '_, T, R, N> {
    #[inline(always)]
    fn run<V: Lanes<L>, const L: usize>(&mut self) {
        const { assert!(size_of::<[R; L]>() == size_of::<[V; N]>()) };
        let (lookup, misses, bypass_caches) =
            (&mut *self.lookup, &mut *self.misses, self.bypass_caches);
        let is_aligned = |record: &R| std::ptr::from_ref(record).cast::<V>().is_aligned();
        let head = self.out.iter().position(is_aligned).unwrap_or(self.out.len());
        let (head_out, out) = self.out.split_at_mut(head);
        one_by_one::<T, R, N>(&self.slots[..head], lookup, head_out, misses);

        let (groups, tail) = self.slots[head..].as_chunks::<L>();
        let (group_outs, tail_out) = out.as_chunks_mut::<L>();
        for (group, records) in groups.iter().zip(group_outs) {
            let Some(columns) = columns::<T, V, L, N>(group, lookup, misses) else {
                one_by_one::<T, R, N>(group, lookup, records, misses);
                continue;
            };
            let (rows, first) = (interleave(columns), records.as_mut_ptr().cast::<V>());
            for index in 0..N {
                // SAFETY: `records` is aligned, as `head` was chosen, and is N registers long, as
                // asserted. A record is an array of integers. The fence follows.
                unsafe { rows[index * L % N].store(first.add(index), bypass_caches) };
            }
        }
        // SAFETY: every x86-64 processor has SSE.
        unsafe { _mm_sfence() };
        one_by_one::<T, R, N>(tail, lookup, tail_out, misses);
    }
}

/// The words of a group's records, unless a sample is not in the lookup's cache.
#[inline(always)]
fn columns<T: Target, V: Lanes<L>, const L: usize, const N: usize>(
    group: &[Slot; L],
    lookup: &Lookup<'_>,
    misses: &mut Misses,
) -> Option<[V; N]> {
    let (stochastic, all) = (N == 13, u8::MAX >> (8 - L));
    let (mut slots, mut entries) = ([&group[0]; L], [&group[0]; L]);
    for (lane, slot) in group.iter().enumerate() {
        slots[lane] = slot;
        // SAFETY: any address may be prefetched. An entry is 64 bytes of integers, with no padding.
        unsafe {
            _mm_prefetch::<_MM_HINT_T0>(
                std::ptr::from_ref(slot).wrapping_add(PREFETCH_SLOTS).cast(),
            );
            entries[lane] = &*std::ptr::from_ref::<Entry>(lookup.candidate(word(slot, 7))).cast();
        }
    }
    let [mut pc, exec_mask, xy, z_wave, hw_data0, data1_data2, timestamp, key] =
        V::transpose(slots);
    let [known_key, id, internal, external, first, length, code_object, origin] =
        V::transpose(entries);

    let data = hw_data0.field(32, 32, 0).or(data1_data2.field(0, 32, 32));
    let mut valid = all;
    if stochastic {
        valid = data.and(V::splat(T::FORMAT.valid_mask)).equal(V::splat(T::FORMAT.valid_bits));
        if let Some(bit) = T::FORMAT.pc_correction.checked_ilog2() {
            pc = pc.minus(data.field(63, 1, bit));
        }
    }
    if pc.minus(first).below(length) & key.equal(known_key) & valid != valid {
        return None;
    }

    let offset = pc.minus(origin);
    let mut hw_id = z_wave.moved(40, 0).and(V::splat(T::FORMAT.chiplet_mask));
    for &(from, width, to) in T::FORMAT.hw_id {
        hw_id = hw_id.or(hw_data0.field(from, width, to));
    }
    let mut columns = [V::splat(N as u64 * 8); N];
    if !stochastic {
        let z_wave = z_wave.field(0, 38, 0);
        #[rustfmt::skip]
        columns[1..].copy_from_slice(&[
            hw_id, code_object, offset, exec_mask, timestamp, id, internal, external, xy, z_wave,
        ]);
        return Some(columns);
    }

    let (mut flags, mut z_count) = (z_wave.field(32, 6, 8), z_wave.field(0, 32, 0));
    let mut snapshot = V::splat(0);
    if let Some(state) = &T::FORMAT.wave_state {
        let [types, reasons, low, high] = &T::TABLES.nibbles;
        flags = flags.or(data.field(1, 1, 16)).or(data.moved(state.type_shift, 0).look_up(types));
        z_count = z_count.or(data.field(32, 6, 32));
        let at = state.arbiter_shift;
        let issued = data.moved(at, 0).look_up(low).or(data.moved(at + 4, 0).look_up(high));
        let stalled = data.moved(at + 8, 0).look_up(low).or(data.moved(at + 12, 0).look_up(high));
        let reason = data.moved(state.type_shift + 4, 0).look_up(reasons);
        snapshot = issued.or(stalled.moved(0, STALLED_SHIFT)).or(reason);
        if let Some(bit) = state.dual_valu_bit {
            snapshot = snapshot.or(data.field(bit, 1, 27));
        }
        if state.has_memory_counters {
            flags = flags.or(V::splat(1));
            snapshot = snapshot.or(data1_data2.field(32, 32, 32));
        }
    }
    #[rustfmt::skip]
    columns[1..].copy_from_slice(&[
        flags, hw_id, code_object, offset, exec_mask, xy, z_count, timestamp, id, internal,
        external, snapshot,
    ]);
    if valid != all {
        misses.invalid += u64::from((all ^ valid).count_ones());
        for column in &mut columns {
            *column = V::splat(0).blend(valid, *column);
        }
    }
    Some(columns)
}

/// Turns N columns into the registers of consecutive records; register `i` is at `L * i % N`.
///
/// N is odd, so a column's words belong in different lanes. One permutation puts them there, and
/// then lane `l` of every register comes from the column `l` places further on.
#[inline(always)]
fn interleave<V: Lanes<L>, const L: usize, const N: usize>(mut columns: [V; N]) -> [V; N] {
    let orders = const {
        let mut orders = [[0; L]; N];
        let mut word = 0;
        while word < N * L {
            orders[word % N][word % L] = (word / N) as u64;
            word += 1;
        }
        orders
    };
    for index in 0..N {
        columns[index] = columns[index].permuted(orders[index]);
    }
    let rotated = rotate(rotate(columns, 1, 0b1010_1010), 2, 0b1100_1100);
    if L == 4 { rotated } else { rotate(rotated, 4, 0b1111_0000) }
}

#[inline(always)]
fn rotate<V: Lanes<L>, const L: usize, const N: usize>(
    rows: [V; N],
    places: usize,
    lanes: u8,
) -> [V; N] {
    let mut rotated = rows;
    for index in 0..N {
        rotated[index] = rows[index].blend(lanes, rows[(index + places) % N]);
    }
    rotated
}
