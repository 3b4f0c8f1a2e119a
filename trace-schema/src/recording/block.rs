//! Framing: a header, then blocks that are each whole and checked, or ignored.

use crate::{Nanos, SliceKind, Totals, varint};
use std::io::{self, Read};

pub(super) const MAGIC: [u8; 8] = *b"\x89ROCSYS\n";
pub(super) const VERSION: u32 = 1;
pub(super) const FILE_HEADER_LEN: u64 = 12;

/// A block of notes: a JSON list.
pub(super) const NOTES: u8 = b'N';
/// A block of events: a [`Tally`], then entries.
pub(super) const EVENTS: u8 = b'E';

const HEADER_LEN: usize = 9;
/// Far above what is written; a longer block is damage, and is not worth allocating for.
const MAX_LEN: usize = 64 << 20;

/// Appends a block made of `parts` to `out`.
pub(super) fn append(out: &mut Vec<u8>, kind: u8, parts: &[&[u8]]) {
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(&[kind]);
    parts.iter().for_each(|part| checksum.update(part));
    let len: usize = parts.iter().map(|part| part.len()).sum();
    out.push(kind);
    out.extend_from_slice(&(len as u32).to_le_bytes());
    out.extend_from_slice(&checksum.finalize().to_le_bytes());
    parts.iter().for_each(|part| out.extend_from_slice(part));
}

/// Reads the next block into `payload`, and gives its kind and its length in the file.
/// `None` means that no whole block follows.
pub(super) fn read(file: &mut impl Read, payload: &mut Vec<u8>) -> io::Result<Option<(u8, u64)>> {
    payload.clear();
    file.by_ref().take(HEADER_LEN as u64).read_to_end(payload)?;
    let &[kind, l0, l1, l2, l3, c0, c1, c2, c3] = payload.as_slice() else { return Ok(None) };
    let len = u32::from_le_bytes([l0, l1, l2, l3]) as usize;
    if len > MAX_LEN {
        return Ok(None);
    }
    payload.clear();
    file.take(len as u64).read_to_end(payload)?;
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(&[kind]);
    checksum.update(payload);
    let whole = payload.len() == len && checksum.finalize() == u32::from_le_bytes([c0, c1, c2, c3]);
    Ok(whole.then_some((kind, (HEADER_LEN + len) as u64)))
}

/// What a recording holds up to the end of a block, so that opening it decodes no events.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub totals: Totals,
    pub events: u64,
    /// Slices that have begun and not ended, root slices aside.
    pub open: u64,
    pub latest: Nanos,
}

impl Tally {
    /// Counts the beginning of a slice.
    #[inline(always)]
    pub(super) fn add_slice(&mut self, kind: SliceKind) {
        let totals = &mut self.totals;
        *match kind {
            SliceKind::Function | SliceKind::Loop => &mut totals.probes,
            SliceKind::HipCall | SliceKind::HsaCall | SliceKind::CudaCall | SliceKind::MpiCall => {
                &mut totals.calls
            }
            SliceKind::Root | SliceKind::Notice => &mut totals.other_slices,
            _ => &mut totals.markers,
        } += 1;
        self.events += u64::from(!matches!(kind, SliceKind::Root | SliceKind::Notice));
        self.open += u64::from(kind != SliceKind::Root);
    }

    fn fields(&mut self) -> [&mut u64; 11] {
        let Self { totals, events, open, latest } = self;
        let Totals { markers, probes, calls, other_slices, kernels, transfers, samples, readings } =
            totals;
        [
            markers,
            probes,
            calls,
            other_slices,
            kernels,
            transfers,
            samples,
            readings,
            events,
            open,
            latest,
        ]
    }

    pub(super) fn encode(mut self) -> Vec<u8> {
        let mut out = Vec::new();
        self.fields().into_iter().for_each(|field| varint::put(&mut out, *field));
        out
    }

    pub(super) fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let mut tally = Self::default();
        for field in tally.fields() {
            // Bounded, so that sums of them cannot overflow.
            *field = varint::take(bytes).filter(|&value| value < 1 << 59)?;
        }
        Some(tally)
    }
}
