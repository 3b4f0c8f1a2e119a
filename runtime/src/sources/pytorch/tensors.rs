//! Reads sizes and types straight from a `c10::TensorImpl`.
//!
//! PyTorch's own accessors would run `__torch_dispatch__` and pin symbolic sizes, which makes
//! `torch.compile` compile again, so none is ever called on a tensor of the program's.

use super::{SetOnce, field, inputs::Value};
use crate::core::library::Library;
use core::{ptr, slice};

/// Sizes up to this rank lie in the object, with as many strides after them.
const INLINE_RANK: usize = 5;

pub(super) struct Tensors {
    /// The offset of the rank. The sizes follow it, or above [`INLINE_RANK`] their address.
    rank: usize,
    /// The offset of the type's index, which follows the count of elements.
    dtype: usize,
    /// The offset of a pointer that is null unless the tensor has symbolic sizes or other rarities.
    extra: usize,
    /// The address of the one object that stands for no tensor.
    undefined: usize,
    pub is_tensor_list: extern "C" fn(&Value) -> bool,
    pub is_integer_list: extern "C" fn(&Value) -> bool,
    /// Only PyTorch's inline code can free the probe's tensors, so they are kept.
    _samples: [usize; 2],
}

pub(super) static TENSORS: SetOnce<Tensors> = SetOnce::new();

/// Sets [`TENSORS`], if two tensors of known sizes and types are as expected.
pub(super) fn probe(library: Library) -> Option<()> {
    const SIZES: [i64; 3] = [3, 5, 7];
    const TYPES: [u16; 2] = [4, 6];
    type Empty = extern "C" fn(&mut *const u8, *const i64, usize, *const i64, usize, u32, u32);
    // SAFETY: the name spells out the type. The tensor is returned through a first argument.
    let empty: Empty = unsafe {
        library
            .function(c"_ZN2at6detail17empty_strided_cpuEN3c108ArrayRefIlEES3_NS1_10ScalarTypeEb")
    }?;
    let samples = TYPES.map(|dtype| {
        let (mut tensor, strides) = (ptr::null(), [35, 7, 1]);
        empty(&mut tensor, SIZES.as_ptr(), 3, strides.as_ptr(), 3, dtype.into(), 0);
        tensor
    });
    // Each search reads at most 48 bytes past the strides, which are followed by more than that.
    // SAFETY: the object is that long.
    let has_sizes = |&at: &usize| unsafe { field::<[i64; 4]>(samples[0], at) } == [3, 3, 5, 7];
    let rank = (0..128).step_by(8).find(has_sizes)?;
    let strides_end = rank + 8 + 16 * INLINE_RANK;
    let has_types = |&at: &usize| {
        // SAFETY: both samples are live tensors, which extend past these offsets.
        samples.map(|it| unsafe { (field::<i64>(it, at - 8), field::<u16>(it, at)) })
            == TYPES.map(|dtype| (105, dtype))
    };
    let dtype = (strides_end + 8..strides_end + 32).step_by(8).find(has_types)?;
    // After the reference counts come the storage and, null in a new tensor, two more pointers.
    // SAFETY: the sample is a live tensor, and these offsets lie before its sizes.
    let pointers = |at: usize| unsafe { field::<[usize; 3]>(samples[0], at) };
    let extra = [16, 24]
        .into_iter()
        .find(|&at| matches!(pointers(at), [storage, 0, 0] if storage > 4096))?
        + 16;
    // SAFETY: the names spell out the types of the functions.
    TENSORS.set(unsafe {
        Tensors {
            rank,
            dtype,
            extra,
            undefined: library.address(c"_ZN3c1019UndefinedTensorImpl10_singletonE")? as usize,
            is_tensor_list: library.function(c"_ZNK3c106IValue12isTensorListEv")?,
            is_integer_list: library.function(c"_ZNK3c106IValue9isIntListEv")?,
            _samples: samples.map(|it| it as usize),
        }
    });
    Some(())
}

pub(super) struct Tensor<'a> {
    /// `None` for nested and symbolic tensors, which keep their sizes elsewhere.
    pub sizes: Option<&'a [u64]>,
    pub dtype: &'static str,
}

impl Tensors {
    /// `None` for an undefined tensor.
    ///
    /// # Safety
    /// `object` must be the address of a `TensorImpl` that outlives the result.
    #[inline(always)]
    pub(super) unsafe fn read<'a>(&self, object: usize) -> Option<Tensor<'a>> {
        let object = (object != self.undefined && object != 0).then_some(object as *const u8)?;
        // SAFETY: the probe found these fields.
        let (sizes, strides, dtype) = unsafe {
            let (rank, inline): (usize, _) = (field(object, self.rank), object.add(self.rank + 8));
            let first = if rank <= INLINE_RANK { inline } else { field(inline, 0) }.cast::<u64>();
            let [sizes, strides] = [first, first.add(rank.max(INLINE_RANK))];
            let [sizes, strides] = [sizes, strides].map(|it| slice::from_raw_parts(it, rank));
            (sizes, strides, field::<u16>(object, self.dtype))
        };
        // Sizes that are kept elsewhere read as zeros, with one of these to tell them from true ones.
        // SAFETY: the tensor is alive, and the probe found both fields.
        let is_empty = || unsafe {
            field::<u64>(object, self.dtype - 8) == 0
                && field::<usize>(object, self.extra) == 0
                && strides.last() != Some(&0)
        };
        let is_plain = sizes.first() != Some(&0) || is_empty();
        let dtype = DTYPES.get(usize::from(dtype)).copied().unwrap_or("other");
        Some(Tensor { sizes: is_plain.then_some(sizes), dtype })
    }
}

/// In the order of `c10::ScalarType`, which saved models depend on, and as `torch.profiler` spells
/// them.
const DTYPES: &[&str] = &[
    "unsigned char",
    "signed char",
    "short int",
    "int",
    "long int",
    "c10::Half",
    "float",
    "double",
    "c10::complex<c10::Half>",
    "c10::complex<float>",
    "c10::complex<double>",
    "bool",
    "c10::qint8",
    "c10::quint8",
    "c10::qint32",
    "c10::BFloat16",
    "c10::quint4x2",
    "c10::quint2x4",
    "c10::bits1x8",
    "c10::bits2x4",
    "c10::bits4x2",
    "c10::bits8",
    "c10::bits16",
    "c10::Float8_e5m2",
    "c10::Float8_e4m3fn",
    "c10::Float8_e5m2fnuz",
    "c10::Float8_e4m3fnuz",
    "short unsigned int",
    "unsigned int",
    "long unsigned int",
];
