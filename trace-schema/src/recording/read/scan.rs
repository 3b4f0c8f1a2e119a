//! Finds the whole blocks of a file, in any order, and gathers their notes.

use super::facts::Facts;
use crate::{
    Nanos,
    recording::{
        block::{self, Block, BlockFile, Contents, Header},
        note::{Note, SegmentSummary},
    },
};
use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash},
    io,
    ops::Range,
};

/// The whole parts of a segment that were found.
#[derive(Default)]
pub(super) struct Found {
    /// From the first part on, as far as none is missing: only those can be decoded.
    pub blocks: Vec<Range<u64>>,
    pub contents: Contents,
    /// Whether `blocks` reaches the segment's last part.
    pub is_whole: bool,
    /// Parts whose predecessor has not been found yet, by part number.
    pub out_of_order: BTreeMap<u32, (Range<u64>, Header)>,
}

impl Found {
    fn add(&mut self, place: Range<u64>, header: Header) {
        if header.part as usize >= self.blocks.len() {
            self.out_of_order.insert(header.part, (place, header));
        }
        while let Some((place, header)) = self.out_of_order.remove(&(self.blocks.len() as u32)) {
            if self.blocks.is_empty() {
                self.contents.slices.start = header.contents.slices.start.min(Contents::MAX_COUNT);
            }
            self.contents.extend(&header.contents);
            self.is_whole = header.is_last_part;
            self.blocks.push(place);
        }
    }
}

/// A stream, and a segment's number in it.
pub(super) type SegmentKey = (u32, u32);

#[derive(Default)]
pub(super) struct Scan {
    pub facts: Facts,
    pub found: BTreeMap<SegmentKey, Found>,
    /// What the index says, of segments that were read or not; empty with no whole index.
    pub indexed: BTreeMap<SegmentKey, SegmentSummary>,
    /// Whether only the segments in `found` were looked for.
    pub is_window: bool,
    /// Hashes the position and the checksum of each block that was read.
    pub hasher: DefaultHasher,
    /// The blocks of the index, by their offsets, and what the trailer says of it.
    index_blocks: Vec<(Range<u64>, Vec<u8>)>,
    index_len: Option<u64>,
}

impl Scan {
    pub(super) fn whole(file: &mut BlockFile) -> io::Result<Self> {
        let mut scan = Self::default();
        file.scan(block::FILE_HEADER_LEN..u64::MAX, |block| scan.add(block, |_| true))?;
        scan.read_index();
        Ok(scan)
    }

    /// `None` unless the index and the segments that `window` needs are whole and in their places.
    pub(super) fn window(file: &mut BlockFile, window: &Range<Nanos>) -> io::Result<Option<Self>> {
        let mut scan = Self { is_window: true, ..Self::default() };
        let trailer = file.trailer()?;
        let Some([start, _]) = trailer.and_then(|block| index_place(&block)) else {
            return Ok(None);
        };
        file.scan(start..u64::MAX, |block| scan.add(block, |_| false))?;
        // A segment that was cut out or put in would have moved the index.
        let is_in_place = scan.index_blocks.first().is_some_and(|(place, _)| place.start == start);
        if !(is_in_place && scan.read_index()) {
            return Ok(None);
        }
        let wanted = needed_for(window, &scan.indexed);
        let mut places: Vec<_> = wanted.values().cloned().collect();
        places.sort_unstable_by_key(|place| place.start);
        let mut done = 0;
        for place in places {
            let rest = place.start.max(done)..place.end;
            file.scan(rest, |block| scan.add(block, |key| wanted.contains_key(&key)))?;
            done = done.max(place.end);
        }
        let is_whole = wanted.keys().all(|key| scan.found.get(key).is_some_and(|it| it.is_whole));
        Ok(is_whole.then_some(scan))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.found.is_empty() && !self.facts.is_from_index
    }

    fn add(&mut self, block: Block<'_>, is_wanted: impl Fn(SegmentKey) -> bool) {
        (block.kind, &block.place, block.checksum).hash(&mut self.hasher);
        match block.kind {
            block::SEGMENT_PART => {
                let Some((header, notes, _)) = Header::split(block.payload) else { return };
                let key = (header.stream, header.sequence);
                if is_wanted(key) {
                    self.facts.add_notes(&header, notes);
                    self.found.entry(key).or_default().add(block.place, header);
                }
            }
            block::INDEX => self.index_blocks.push((block.place, block.payload.to_vec())),
            block::TRAILER => self.index_len = index_place(&block).map(|[_, len]| len),
            _ => {}
        }
    }

    /// Takes the facts of the run from the index. Returns false if any block of the index is missing.
    fn read_index(&mut self) -> bool {
        let blocks = std::mem::take(&mut self.index_blocks);
        if self.index_len != Some(blocks.iter().map(|(place, _)| place.end - place.start).sum()) {
            return false;
        }
        let notes = blocks.iter().flat_map(|(_, notes)| Note::parse_all(notes));
        self.facts.replace_by_index(notes.filter_map(|note| match note {
            Some(Note::Segment(summary)) => {
                self.indexed.insert((summary.stream, summary.sequence), summary);
                None
            }
            other => Some(other),
        }));
        true
    }
}

/// The offset and the length of the index, from the trailer.
fn index_place(block: &Block<'_>) -> Option<[u64; 2]> {
    let words = block.payload.as_chunks().0.first_chunk();
    Some(words?.map(u64::from_le_bytes))
}

/// The places of the segments with an event in `window`. A slice can span the window with no event
/// in it, so the first segment that is not over by then is needed too: it lists what is open.
fn needed_for(
    window: &Range<Nanos>,
    indexed: &BTreeMap<SegmentKey, SegmentSummary>,
) -> BTreeMap<SegmentKey, Range<u64>> {
    let is_over = |summary: &SegmentSummary| summary.contents.latest < window.start;
    let is_needed = |&(&(stream, sequence), summary): &(&SegmentKey, &SegmentSummary)| {
        let previous = sequence.checked_sub(1).and_then(|it| indexed.get(&(stream, it)));
        let is_last = !indexed.contains_key(&(stream, sequence.wrapping_add(1)));
        match is_over(summary) {
            true => is_last && summary.contents.open > 0,
            false => summary.contents.earliest <= window.end || previous.is_some_and(is_over),
        }
    };
    indexed.iter().filter(is_needed).map(|(&key, summary)| (key, summary.place.clone())).collect()
}
