//! Looks up a few addresses in DWARF, and parses only the compilation units that they lie in.
//!
//! A [`SourceMap`] parses the start of every unit at once, which takes 15 MiB for the C library.

use super::{Reader, SourceMap};
use gimli::{DebugInfoOffset, Dwarf, Reader as _, Section};
use std::{cell::OnceCell, collections::BTreeMap, ops::Range, sync::Arc};

/// A function at an address, or one that is inlined there.
pub type SourceFrame<'a> = addr2line::Frame<'a, Reader>;

pub struct FrameFinder {
    dwarf: Arc<Dwarf<Reader>>,
    /// From `.debug_aranges`, in order: some code, and the offset of its unit.
    ranges: Vec<(Range<u64>, usize)>,
    /// Whether an address that a search of `ranges` does not find is in no unit.
    has_all_ranges: bool,
    /// By offset. A unit has no map if it cannot be read by itself.
    units: BTreeMap<usize, OnceCell<Option<SourceMap>>>,
    whole: OnceCell<Option<SourceMap>>,
}

impl FrameFinder {
    pub(super) fn new(dwarf: Dwarf<Reader>) -> Self {
        let (dwarf, (ranges, units, whole)) = (Arc::new(dwarf), Default::default());
        let mut finder = Self { dwarf, ranges, has_all_ranges: false, units, whole };
        // Each unit's map would parse all of a file that is shared through `dwz`.
        if finder.dwarf.sup().is_none() {
            finder.has_all_ranges = finder.read_ranges().unwrap_or(false);
            finder.ranges.sort_by_key(|(code, _)| (code.start, code.end));
            finder.has_all_ranges &= finder.ranges.is_sorted_by_key(|(code, _)| code.end);
        }
        finder
    }

    /// Says whether every unit is listed. Clang lists none.
    fn read_ranges(&mut self) -> gimli::Result<bool> {
        let mut lists = self.dwarf.debug_aranges.headers();
        while let Some(list) = lists.next()? {
            let (unit, mut entries) = (list.debug_info_offset().0, list.entries());
            self.units.entry(unit).or_default();
            while let Some(entry) = entries.next()? {
                let gimli::Range { begin, end } = entry.range();
                // Linkers put the code that they discard at address 0.
                self.ranges.extend((begin != 0 && begin < end).then_some((begin..end, unit)));
            }
        }
        let mut headers = self.dwarf.units();
        while let Some(header) = headers.next()? {
            let offset = header.offset().as_debug_info_offset();
            if offset.is_none_or(|offset| !self.units.contains_key(&offset.0)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The functions at a link-time address, innermost first.
    pub fn frames(&self, address: u64) -> impl Iterator<Item = SourceFrame<'_>> {
        let lookup = self.map_for(address).map(|map| map.find_frames(address));
        let mut frames = lookup.and_then(|lookup| lookup.skip_all_loads().ok());
        std::iter::from_fn(move || frames.as_mut()?.next().ok()?)
    }

    fn map_for(&self, address: u64) -> Option<&SourceMap> {
        let before = &self.ranges[..self.ranges.partition_point(|it| it.0.start <= address)];
        let of_unit = match before.last().filter(|(code, _)| code.contains(&address)) {
            Some(&(_, unit)) => self.units[&unit].get_or_init(|| self.map_of_unit(unit)).as_ref(),
            None if self.has_all_ranges => return None,
            None => None,
        };
        let whole = || SourceMap::from_arc_dwarf(Arc::clone(&self.dwarf)).ok();
        of_unit.or_else(|| self.whole.get_or_init(whole).as_ref())
    }

    /// `None` if the unit may refer to others, as after link-time optimisation.
    fn map_of_unit(&self, offset: usize) -> Option<SourceMap> {
        let header = self.dwarf.debug_info.header_from_offset(DebugInfoOffset(offset)).ok()?;
        let abbreviations = self.dwarf.abbreviations(&header).ok()?;
        let mut entries = header.entries(&abbreviations);
        while let Some((_, entry)) = entries.next_dfs().ok()? {
            let mut forms =
                abbreviations.get(entry.code())?.attributes().iter().map(|it| it.form());
            if forms.any(|form| matches!(form, gimli::DW_FORM_ref_addr | gimli::DW_FORM_indirect)) {
                return None;
            }
        }
        let mut unit = self.dwarf.debug_info.reader().clone();
        unit.skip(offset).ok()?;
        unit.truncate(header.length_including_self()).ok()?;
        let Dwarf { debug_abbrev, debug_addr, debug_line, debug_line_str, .. } = &*self.dwarf;
        let Dwarf { debug_str, debug_str_offsets, ranges, .. } = &*self.dwarf;
        // The offsets in `.debug_aranges` would be wrong now, so it is left empty.
        let no_ranges = Reader::new(Vec::new().into(), gimli::LittleEndian);
        let map = SourceMap::from_sections(
            debug_abbrev.clone(),
            debug_addr.clone(),
            no_ranges.clone().into(),
            unit.into(),
            debug_line.clone(),
            debug_line_str.clone(),
            ranges.debug_ranges().clone(),
            ranges.debug_rnglists().clone(),
            debug_str.clone(),
            debug_str_offsets.clone(),
            no_ranges,
        );
        map.ok()
    }
}
