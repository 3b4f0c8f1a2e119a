//! The declared types of a function, from DWARF. C and Fortran symbols do not carry them.

use foldhash::HashMap;
use gimli::{AttributeValue, UnitOffset, UnitRef};
use rocsys_system::debug_info::{Reader, SourceMap};

type Unit<'a> = UnitRef<'a, Reader>;

/// Ends chains of references that loop in a damaged file.
const MOST_LINKS: usize = 16;

pub(crate) struct Signature {
    pub return_type: String,
    /// In parentheses.
    pub parameters: String,
}

/// The functions of each compilation unit met so far, by the start of each of their ranges.
#[derive(Default)]
pub(crate) struct Signatures {
    units: HashMap<gimli::UnitSectionOffset, HashMap<u64, UnitOffset>>,
}

impl Signatures {
    pub(super) fn at(&mut self, map: &SourceMap, address: u64) -> Option<Signature> {
        let unit = map.find_dwarf_and_unit(address).skip_all_loads()?;
        let functions = self
            .units
            .entry(unit.header.offset())
            .or_insert_with(|| functions(unit).unwrap_or_default());
        let function = *functions.get(&address)?;
        let mut tree = unit.entries_tree(Some(function)).ok()?;
        let mut children = tree.root().ok()?.children();
        let mut parameters = Vec::new();
        while let Some(child) = children.next().ok()? {
            match child.entry().tag() {
                gimli::DW_TAG_formal_parameter => {
                    parameters.push(type_of(unit, child.entry().offset(), 0))
                }
                gimli::DW_TAG_unspecified_parameters => parameters.push("...".to_owned()),
                _ => {}
            }
        }
        Some(Signature {
            return_type: type_of(unit, function, 0),
            parameters: format!("({})", parameters.join(", ")),
        })
    }
}

fn functions(unit: Unit) -> gimli::Result<HashMap<u64, UnitOffset>> {
    let (mut found, mut entries) = (HashMap::default(), unit.entries());
    while let Some((_, entry)) = entries.next_dfs()? {
        if entry.tag() != gimli::DW_TAG_subprogram {
            continue;
        }
        // Only starts are needed, and `die_ranges` overflows on a damaged size.
        if let Some(start) = entry.attr_value(gimli::DW_AT_low_pc)? {
            found.extend(unit.attr_address(start)?.map(|start| (start, entry.offset())));
        }
        if let Some(list) = entry.attr_value(gimli::DW_AT_ranges)?
            && let Some(mut ranges) = unit.attr_ranges(list)?
        {
            while let Some(range) = ranges.next()? {
                found.insert(range.begin, entry.offset());
            }
        }
    }
    Ok(found)
}

/// An attribute of an entry, or of the declaration that it completes.
fn inherited(
    unit: Unit,
    mut offset: UnitOffset,
    name: gimli::DwAt,
) -> Option<AttributeValue<Reader>> {
    for _ in 0..MOST_LINKS {
        let entry = unit.entry(offset).ok()?;
        let value = |name| entry.attr_value(name).ok().flatten();
        if let Some(found) = value(name) {
            return Some(found);
        }
        match value(gimli::DW_AT_abstract_origin).or_else(|| value(gimli::DW_AT_specification))? {
            AttributeValue::UnitRef(next) => offset = next,
            elsewhere => return Some(elsewhere),
        }
    }
    None
}

/// The name of the type of an entry; `?` if it is described in another unit.
fn type_of(unit: Unit, entry: UnitOffset, links: usize) -> String {
    let offset = match inherited(unit, entry, gimli::DW_AT_type) {
        None => return "void".to_owned(),
        Some(AttributeValue::UnitRef(offset)) if links < MOST_LINKS => offset,
        Some(_) => return "?".to_owned(),
    };
    let name =
        inherited(unit, offset, gimli::DW_AT_name).and_then(|name| unit.attr_string(name).ok());
    if let Some(name) = name {
        return String::from_utf8_lossy(&name).into_owned();
    }
    let inner = || type_of(unit, offset, links + 1);
    match unit.entry(offset).map(|entry| entry.tag()) {
        Ok(gimli::DW_TAG_pointer_type) => inner() + "*",
        Ok(gimli::DW_TAG_reference_type) => inner() + "&",
        Ok(gimli::DW_TAG_rvalue_reference_type) => inner() + "&&",
        Ok(gimli::DW_TAG_const_type) => inner() + " const",
        Ok(gimli::DW_TAG_array_type) => inner() + "[]",
        Ok(gimli::DW_TAG_subroutine_type) => inner() + "()",
        Ok(
            gimli::DW_TAG_volatile_type | gimli::DW_TAG_restrict_type | gimli::DW_TAG_atomic_type,
        ) => inner(),
        _ => "?".to_owned(),
    }
}
