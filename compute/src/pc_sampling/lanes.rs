//! The vector operations that decoding needs, in AVX2 and in AVX-512.
//!
//! The two register types are private, and the only way to them is through the functions at the
//! top, which ask the processor first. That is what makes their methods safe.
#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::mem::transmute;

/// A register of `L` 64-bit words. A mask has a bit for each.
pub(super) trait Lanes<const L: usize>: Copy {
    fn new(words: [u64; L]) -> Self;
    /// Register `i` of the result has word `i` of every row.
    fn transpose(rows: [&[u8; 64]; L]) -> [Self; 8];
    fn and(self, other: Self) -> Self;
    fn or(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    /// Moves bit `from` to position `to`. Bits that leave at one end may come back at the other.
    fn moved(self, from: u32, to: u32) -> Self;
    fn equal(self, other: Self) -> u8;
    fn below(self, other: Self) -> u8;
    /// The entry for the lowest four bits.
    fn look_up(self, table: &[u32; 16]) -> Self;
    fn permuted(self, order: [u64; L]) -> Self;
    /// `other` in the lanes of the mask, and `self` in the rest.
    fn blend(self, mask: u8, other: Self) -> Self;
    /// # Safety
    /// `place` is aligned and may be written. After bypassing the caches, the thread must pass a
    /// store fence before anything else touches that memory.
    unsafe fn store(self, place: *mut Self, bypass_caches: bool);

    #[inline(always)]
    fn splat(word: u64) -> Self {
        Self::new([word; L])
    }

    /// Moves `width` bits from position `from` to position `to`, and clears the rest.
    #[inline(always)]
    fn field(self, from: u32, width: u32, to: u32) -> Self {
        self.moved(from, to).and(Self::splat(((1 << width) - 1) << to))
    }
}

/// Work for any kind of register. `run` must be `#[inline(always)]`, as must all that it calls with
/// registers, to be compiled with the instructions enabled.
pub(super) trait VectorJob {
    fn run<V: Lanes<L>, const L: usize>(&mut self);
}

/// Runs the job on four lanes, if the processor can.
pub(super) fn with_avx2(job: &mut impl VectorJob) -> bool {
    #[target_feature(enable = "avx2")]
    fn enabled(job: &mut impl VectorJob) {
        job.run::<Avx2, 4>();
    }
    // SAFETY: the processor has just reported the feature.
    is_x86_feature_detected!("avx2").then(|| unsafe { enabled(job) }).is_some()
}

/// Runs the job on eight lanes, if the processor can.
pub(super) fn with_avx512(job: &mut impl VectorJob) -> bool {
    #[target_feature(enable = "avx512f")]
    fn enabled(job: &mut impl VectorJob) {
        job.run::<Avx512, 8>();
    }
    // SAFETY: the processor has just reported the feature.
    is_x86_feature_detected!("avx512f").then(|| unsafe { enabled(job) }).is_some()
}

/// Defines methods whose only hazard is the instruction set.
macro_rules! operations {
    ($(fn $name:ident($($parameters:tt)*) -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name($($parameters)*) -> $result {
            // SAFETY: the processor has the instructions, as the module says. Transmutes are
            // between arrays of integers and registers.
            unsafe { $body }
        }
    )*};
}

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Avx2(__m256i);

impl Lanes<4> for Avx2 {
    operations! {
        fn new(words: [u64; 4]) -> Self { transmute::<[u64; 4], Self>(words) }
        fn transpose(rows: [&[u8; 64]; 4]) -> [Self; 8] {
            let mut columns = [Self::splat(0); 8];
            for pair in 0..4 {
                let piece = |row: usize| rows[row].as_chunks::<16>().0[pair];
                let even = transmute::<[[u8; 16]; 2], __m256i>([piece(0), piece(2)]);
                let odd = transmute::<[[u8; 16]; 2], __m256i>([piece(1), piece(3)]);
                columns[2 * pair] = Self(_mm256_unpacklo_epi64(even, odd));
                columns[2 * pair + 1] = Self(_mm256_unpackhi_epi64(even, odd));
            }
            columns
        }
        fn and(self, other: Self) -> Self { Self(_mm256_and_si256(self.0, other.0)) }
        fn or(self, other: Self) -> Self { Self(_mm256_or_si256(self.0, other.0)) }
        fn minus(self, other: Self) -> Self { Self(_mm256_sub_epi64(self.0, other.0)) }
        fn moved(self, from: u32, to: u32) -> Self {
            let by = Self::splat(from.abs_diff(to).into()).0;
            Self(if to > from { _mm256_sllv_epi64(self.0, by) } else { _mm256_srlv_epi64(self.0, by) })
        }
        fn equal(self, other: Self) -> u8 {
            _mm256_movemask_pd(_mm256_castsi256_pd(_mm256_cmpeq_epi64(self.0, other.0))) as u8
        }
        fn below(self, other: Self) -> u8 {
            // The comparison is signed, so both sides have their top bit flipped.
            let top = Self::splat(1 << 63);
            let above = _mm256_cmpgt_epi64(other.minus(top).0, self.minus(top).0);
            _mm256_movemask_pd(_mm256_castsi256_pd(above)) as u8
        }
        fn look_up(self, table: &[u32; 16]) -> Self {
            let [lower, upper] = transmute::<[u32; 16], [__m256; 2]>(*table);
            let entry = _mm256_blendv_ps(
                _mm256_permutevar8x32_ps(lower, self.0),
                _mm256_permutevar8x32_ps(upper, self.0),
                _mm256_castsi256_ps(self.moved(3, 31).0),
            );
            Self(_mm256_castps_si256(entry)).field(0, 32, 0)
        }
        fn permuted(self, order: [u64; 4]) -> Self {
            let halves = |lane: usize| (2 * order[lane]) | (2 * order[lane] + 1) << 32;
            let order = Self::new([halves(0), halves(1), halves(2), halves(3)]);
            Self(_mm256_permutevar8x32_epi32(self.0, order.0))
        }
        fn blend(self, mask: u8, other: Self) -> Self {
            let all = |lane: u32| u64::from(mask >> lane & 1).wrapping_neg();
            Self(_mm256_blendv_epi8(self.0, other.0, Self::new([all(0), all(1), all(2), all(3)]).0))
        }
    }

    #[inline(always)]
    unsafe fn store(self, place: *mut Self, bypass_caches: bool) {
        // SAFETY: the trait's contract makes the destination writable and aligned.
        unsafe {
            if bypass_caches {
                _mm256_stream_si256(place.cast(), self.0)
            } else {
                place.write(self)
            }
        }
    }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Avx512(__m512i);

impl Avx512 {
    operations! {
        fn unzip(rows: [Self; 8]) -> [Self; 8] {
            let even = Self::new([0, 2, 4, 6, 8, 10, 12, 14]).0;
            let odd = Self::new([1, 3, 5, 7, 9, 11, 13, 15]).0;
            let mut unzipped = rows;
            for pair in 0..4 {
                let (left, right) = (rows[2 * pair].0, rows[2 * pair + 1].0);
                unzipped[pair] = Self(_mm512_permutex2var_epi64(left, even, right));
                unzipped[pair + 4] = Self(_mm512_permutex2var_epi64(left, odd, right));
            }
            unzipped
        }
    }
}

impl Lanes<8> for Avx512 {
    operations! {
        fn new(words: [u64; 8]) -> Self { transmute::<[u64; 8], Self>(words) }
        fn transpose(rows: [&[u8; 64]; 8]) -> [Self; 8] {
            let mut loaded = [Self::splat(0); 8];
            for (register, row) in loaded.iter_mut().zip(rows) {
                *register = transmute::<[u8; 64], Self>(*row);
            }
            Self::unzip(Self::unzip(Self::unzip(loaded)))
        }
        fn and(self, other: Self) -> Self { Self(_mm512_and_si512(self.0, other.0)) }
        fn or(self, other: Self) -> Self { Self(_mm512_or_si512(self.0, other.0)) }
        fn minus(self, other: Self) -> Self { Self(_mm512_sub_epi64(self.0, other.0)) }
        fn moved(self, from: u32, to: u32) -> Self {
            Self(_mm512_rolv_epi64(self.0, Self::splat(u64::from(to.wrapping_sub(from) % 64)).0))
        }
        fn equal(self, other: Self) -> u8 { _mm512_cmpeq_epu64_mask(self.0, other.0) }
        fn below(self, other: Self) -> u8 { _mm512_cmplt_epu64_mask(self.0, other.0) }
        fn look_up(self, table: &[u32; 16]) -> Self {
            let table = transmute::<[u32; 16], __m512i>(*table);
            Self(_mm512_maskz_permutexvar_epi32(0x5555, self.0, table))
        }
        fn permuted(self, order: [u64; 8]) -> Self {
            Self(_mm512_permutexvar_epi64(Self::new(order).0, self.0))
        }
        fn blend(self, mask: u8, other: Self) -> Self {
            Self(_mm512_mask_blend_epi64(mask, self.0, other.0))
        }
    }

    #[inline(always)]
    unsafe fn store(self, place: *mut Self, bypass_caches: bool) {
        // SAFETY: the trait's contract makes the destination writable and aligned.
        unsafe {
            if bypass_caches {
                _mm512_stream_si512(place.cast(), self.0)
            } else {
                place.write(self)
            }
        }
    }
}
