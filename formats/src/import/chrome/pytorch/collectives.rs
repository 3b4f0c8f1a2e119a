//! Finds collectives in PyTorch's events.
//!
//! From PyTorch 2.2 on, `record_param_comms` and the kernels have all the facts as arguments. Before
//! that there is only an annotation such as `nccl:all_reduce`, perhaps with the shapes of its inputs.

use crate::import::{
    chrome::event::{Event, KnownArguments},
    json::Raw,
    trace::{BlobId, Collective, FileTime, Trace, standard_collective_name},
};
use std::{io, ops::Range};

/// The latest `c10d::_allgather_base_`: its time, and the number of elements that it gathers.
pub(super) type Gather = Option<(Range<FileTime>, u64)>;

/// An annotation has only the shape of the input, and the operator around it that of the output too.
#[inline]
pub(super) fn note_gather(event: &Event<'_>, known: &KnownArguments<'_>, latest: &mut Gather) {
    if event.name.unquoted() == b"c10d::_allgather_base_" {
        *latest = event.interval().zip(known.shapes.items().first().and_then(|&it| product(it)));
    }
}

#[inline]
pub(super) fn of(
    event: &Event<'_>,
    known: &KnownArguments<'_>,
    gather: &Gather,
    trace: &mut Trace,
) -> io::Result<Option<BlobId>> {
    let name = match event.name.unquoted().strip_prefix(b"nccl:") {
        _ if known.collective.is_present() => known.collective,
        Some(name) => Raw(name),
        None => return Ok(None),
    };
    let around =
        gather.as_ref().filter(|it| event.interval().is_some_and(|own| it.0.contains(&own.start)));
    describe(&name.text(), event.args, known, around.map(|it| it.1), trace)
}

#[cold]
fn describe(
    name: &str,
    args: Raw<'_>,
    known: &KnownArguments<'_>,
    gathered: Option<u64>,
    trace: &mut Trace,
) -> io::Result<Option<BlobId>> {
    // Others, such as `wait` and `init`, queue nothing.
    let coalesced = name.starts_with("coalesced").then_some("coalesced");
    let Some(name) = standard_collective_name(name).or(coalesced) else { return Ok(None) };
    let number = |key: &str| args.get(key).unsigned::<u64>();
    let (dtype, elements) = match number("In msg nelems").max(number("Out msg nelems")) {
        Some(elements) => (args.get("dtype").text(), Some(elements)),
        None => {
            let dtype = known.dtypes.items().first().copied().unwrap_or_default().text();
            // In these collectives the input is not the larger buffer, so its shape is not the size.
            let is_input_smaller = matches!(name, "all_gather" | "gather" | "scatter");
            (dtype, if is_input_smaller { gathered } else { element_count(known.shapes) })
        }
    };
    let group = args.get("Process Group Name");
    let group = if group.is_present() { group } else { args.get("Process Group ID") };
    let collective = Collective {
        name,
        dtype: Some(&*dtype).filter(|it| !it.is_empty()),
        bytes: elements
            .zip(element_bytes(&dtype))
            .and_then(|(count, size)| count.checked_mul(size)),
        comm: group.is_present().then(|| group.unsigned().unwrap_or_else(|| number_for(group))),
        comm_size: number("Group size"),
        comm_rank: number("Rank"),
        peer: number(if name == "send" { "Dst Rank" } else { "Src Rank" }),
        sequence: number("Seq"),
    };
    collective.describe(&mut trace.descriptions).map(Some)
}

/// Makes an id for a group whose name is not a number. It is the same in each rank's file.
fn number_for(name: Raw<'_>) -> u64 {
    let mut checksum = flate2::Crc::new();
    checksum.update(name.0);
    1 << 32 | u64::from(checksum.sum())
}

fn product(shape: Raw<'_>) -> Option<u64> {
    shape.items().iter().try_fold(1u64, |count, size| count.checked_mul(size.unsigned()?))
}

/// The number of elements in all inputs.
fn element_count(shapes: Raw<'_>) -> Option<u64> {
    let shapes = Some(shapes.items()).filter(|shapes| !shapes.is_empty())?;
    shapes.into_iter().try_fold(0u64, |sum, shape| sum.checked_add(product(shape)?))
}

/// PyTorch has two spellings for each type, such as `Half` and `c10::Half`, or `Long` and `long int`.
fn element_bytes(dtype: &str) -> Option<u64> {
    match &*dtype.trim_start_matches("c10::").to_ascii_lowercase() {
        "byte" | "char" | "bool" | "unsigned char" | "signed char" => Some(1),
        dtype if dtype.starts_with("float8") || dtype.starts_with("float4") => Some(1),
        "half" | "bfloat16" | "short" | "short int" | "uint16" => Some(2),
        "float" | "int" | "uint32" | "unsigned int" => Some(4),
        "double" | "long" | "long int" | "uint64" | "complexfloat" | "complex<float>" => Some(8),
        "complexdouble" | "complex<double>" => Some(16),
        _ => None,
    }
}
