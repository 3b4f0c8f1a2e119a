//! Exception tables in the format that C++, Rust and C cleanups share.

use std::ops::Range;

use gimli::Reader as _;

use super::read::{Slice, reader_at};
use super::{INDIRECT, OMITTED, PC_RELATIVE, PC_RELATIVE_32, encoded_size, push_uleb};
use crate::image::Image;

const ULEB128: u8 = 0x01;
/// Far above any real function; it ends a chain of actions that loops.
const MOST_ACTIONS: usize = 1 << 16;

pub(crate) struct CallSite {
    pub range: Range<u64>,
    pub landing_pad: Option<u64>,
    pub action: u64,
}

pub(crate) struct Lsda<'a> {
    pub call_sites: Vec<CallSite>,
    actions: &'a [u8],
    /// Type 1 comes first, and 0 catches everything. `None` if there is no type table.
    types: Option<Vec<u64>>,
    types_are_indirect: bool,
    specifications: &'a [u8],
}

impl<'a> Lsda<'a> {
    pub(crate) fn parse(image: &Image<'a>, address: u64, code_start: u64) -> Option<Self> {
        let bytes = image.bytes_from(address);
        let from = |offset: usize| reader_at(bytes, offset);
        let position = |reader: &Slice| bytes.len() - reader.len();
        let pointer = |reader: &mut Slice, encoding: u8| {
            let field = address + position(reader) as u64;
            match (read_value(reader, encoding)?, encoding & 0x70) {
                (0, _) => Some(0),
                (value, 0) if image.is_fixed() => Some(value),
                (value, PC_RELATIVE) => Some(field.wrapping_add(value)),
                _ => None,
            }
        };

        let mut reader = from(0)?;
        let pad_base = match reader.read_u8().ok()? {
            OMITTED => code_start,
            encoding => pointer(&mut reader, encoding)?,
        };
        let type_encoding = reader.read_u8().ok()?;
        let type_base = match type_encoding {
            OMITTED => None,
            _ => Some((reader.read_uleb128().ok()? as usize).checked_add(position(&reader))?),
        };
        let site_encoding = reader.read_u8().ok()?;
        let size = reader.read_uleb128().ok()? as usize;
        let sites = reader.split(size).ok()?;
        let action_base = position(&reader);

        let call_sites = read_call_sites(sites, site_encoding, code_start, pad_base)?;
        let Extent { actions_end, type_count, specifications_size } =
            Extent::reached_from(&call_sites, bytes, action_base, type_base)?;

        let (mut types, mut specifications) = (None, &bytes[..0]);
        if let Some(base) = type_base {
            let size = encoded_size(type_encoding)?;
            let read = |index| pointer(&mut from(base.checked_sub(index * size)?)?, type_encoding);
            types = Some((1..=type_count as usize).map(read).collect::<Option<_>>()?);
            specifications = bytes.get(base..base.checked_add(specifications_size)?)?;
        }
        Some(Self {
            call_sites,
            actions: &bytes[action_base..actions_end],
            types,
            types_are_indirect: type_encoding & INDIRECT != 0,
            specifications,
        })
    }

    /// Appends a table with the same actions for new call sites, which count from the code's start.
    /// `pointers` receives the offsets of the 32-bit fields that are still to be filled in, with
    /// their targets.
    pub(crate) fn write(
        &self,
        sites: &[CallSite],
        out: &mut Vec<u8>,
        pointers: &mut Vec<(usize, u64)>,
    ) {
        let mut table = Vec::new();
        for site in sites {
            let size = site.range.end - site.range.start;
            for value in [site.range.start, size, site.landing_pad.unwrap_or(0), site.action] {
                push_uleb(&mut table, value);
            }
        }
        let mut middle = vec![ULEB128];
        push_uleb(&mut middle, table.len() as u64);
        middle.extend(table);
        middle.extend(self.actions);

        let Some(types) = &self.types else {
            out.extend([OMITTED, OMITTED]);
            out.extend(middle);
            return;
        };
        out.extend([OMITTED, PC_RELATIVE_32 | if self.types_are_indirect { INDIRECT } else { 0 }]);
        push_uleb(out, (middle.len() + 4 * types.len()) as u64);
        out.extend(middle);
        for &target in types.iter().rev() {
            if target != 0 {
                pointers.push((out.len(), target));
            }
            out.extend([0; 4]);
        }
        out.extend(self.specifications);
    }
}

/// The format gives no sizes for the tables after the call sites; this is what the actions reach.
struct Extent {
    actions_end: usize,
    type_count: u64,
    specifications_size: usize,
}

impl Extent {
    fn reached_from(
        call_sites: &[CallSite],
        bytes: &[u8],
        action_base: usize,
        type_base: Option<usize>,
    ) -> Option<Self> {
        let from = |offset: usize| reader_at(bytes, offset);
        let position = |reader: &Slice| bytes.len() - reader.len();
        let (mut actions_end, mut type_count, mut specifications_size) = (action_base, 0, 0);
        for site in call_sites.iter().filter(|site| site.action != 0) {
            let mut next = action_base.checked_add(site.action as usize - 1)?;
            for step in 0.. {
                let mut record =
                    from(next).filter(|_| step < MOST_ACTIONS && next >= action_base)?;
                let filter = record.read_sleb128().ok()?;
                let link_position = position(&record);
                let link = record.read_sleb128().ok()?;
                actions_end = actions_end.max(position(&record));
                if filter >= 0 {
                    type_count = type_count.max(filter as u64);
                } else if let Some(base) = type_base {
                    let mut list = from(base.checked_add(!filter as usize)?)?;
                    while let index @ 1.. = list.read_uleb128().ok()? {
                        type_count = type_count.max(index);
                    }
                    specifications_size = specifications_size.max(position(&list) - base);
                }
                if link == 0 {
                    break;
                }
                next = link_position.checked_add_signed(link as isize)?;
            }
        }
        Some(Self { actions_end, type_count, specifications_size })
    }
}

fn read_call_sites(
    mut sites: Slice,
    encoding: u8,
    code_start: u64,
    pad_base: u64,
) -> Option<Vec<CallSite>> {
    let mut call_sites: Vec<CallSite> = Vec::new();
    while !sites.is_empty() {
        let start = code_start.checked_add(read_value(&mut sites, encoding)?)?;
        let end = start.checked_add(read_value(&mut sites, encoding)?)?;
        let pad = read_value(&mut sites, encoding)?;
        if call_sites.last().is_some_and(|last| last.range.end > start) {
            return None;
        }
        call_sites.push(CallSite {
            range: start..end,
            landing_pad: (pad != 0).then(|| pad_base.wrapping_add(pad)),
            action: sites.read_uleb128().ok()?,
        });
    }
    Some(call_sites)
}

fn read_value(reader: &mut Slice, encoding: u8) -> Option<u64> {
    match encoding & 0x0f {
        ULEB128 => reader.read_uleb128().ok(),
        0x03 => reader.read_u32().ok().map(u64::from),
        0x0b => reader.read_i32().ok().map(|value| i64::from(value) as u64),
        0x00 | 0x04 | 0x0c => reader.read_u64().ok(),
        _ => None,
    }
}
