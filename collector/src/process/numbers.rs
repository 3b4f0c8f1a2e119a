//! Reads numbers from the front of an event's values. Each gives `None` if those are too short.

use rocsys_trace_schema::Extent;

pub(super) fn word(bytes: &[u8]) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.first_chunk()?))
}

/// The 32-bit number at this index.
pub(super) fn half(bytes: &[u8], index: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(4 * index..)?.first_chunk()?))
}

pub(super) fn extent(bytes: &[u8]) -> Option<Extent> {
    Some(Extent([half(bytes, 0)?, half(bytes, 1)?, half(bytes, 2)?].map(u64::from)))
}
