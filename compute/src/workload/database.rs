//! Reads counters from the rocpd databases that ROCm's profiler writes for each pass and process.

use std::collections::BTreeSet;
use std::path::Path;

use foldhash::HashMap;
use rusqlite::{Connection, OpenFlags};

use super::Dispatch;
use super::join::Pass;
use super::long::LongRows;
use crate::metrics::formula::ColumnName;
use crate::{Error, Result};

const VIEW: &str = "counters_collection";
const REQUIRED: &str =
    r#"guid, dispatch_id, agent_id, start, "end", kernel_name, counter_name, value"#;
const FIRST_PROPERTY: usize = 8;

/// The view's columns that describe a launch, and their names in formulas. The sizes come first.
const PROPERTIES: [(&str, &str); 7] = [
    ("grid_size", "Grid_Size"),
    ("workgroup_size", "Workgroup_Size"),
    ("lds_block_size", "LDS_Per_Workgroup"),
    ("scratch_size", "Scratch_Per_Workitem"),
    ("vgpr_count", "Arch_VGPR"),
    ("accum_vgpr_count", "Accum_VGPR"),
    ("sgpr_count", "SGPR"),
];

/// A database's dispatches, and the names of all its counters. The processes of one pass have the
/// same counters, which the files' names do not tell reliably. A database without any is empty.
pub(super) fn read(path: &Path, wanted: &[ColumnName]) -> Result<(Pass, BTreeSet<String>)> {
    let mut rows = LongRows::new(None, wanted);
    let counters = read_into(&mut rows, path).map_err(|error| Error::in_file(path, error))?;
    Ok((rows.finish(), counters))
}

fn read_into(
    rows: &mut LongRows,
    path: &Path,
) -> Result<BTreeSet<String>, Box<dyn std::error::Error>> {
    let database = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let mut listing = database.prepare("SELECT name FROM pragma_table_info(?)")?;
    let present: Vec<String> =
        listing.query_map([VIEW], |row| row.get(0))?.collect::<Result<_, _>>()?;
    let mut counters = BTreeSet::new();
    if present.is_empty() {
        return Ok(counters);
    }
    let properties = PROPERTIES
        .map(|(column, _)| if present.iter().any(|name| name == column) { column } else { "NULL" });
    let mut query =
        database.prepare(&format!("SELECT {REQUIRED}, {} FROM {VIEW}", properties.join(", ")))?;
    let mut results = query.query([])?;
    let mut processes: HashMap<Option<String>, u64> = HashMap::default();
    let mut previous = None;
    while let Some(row) = results.next()? {
        let next_process = processes.len() as u64;
        let process = *processes.entry(row.get(0)?).or_insert(next_process);
        // Every process counts its dispatches from 1.
        let id = process << 40 | row.get::<_, u64>(1)?;
        let property = |index| {
            Ok::<_, rusqlite::Error>(
                row.get::<_, Option<f64>>(FIRST_PROPERTY + index)?.unwrap_or(f64::NAN),
            )
        };
        if previous.replace(id) != Some(id) {
            let duration = row.get::<_, i64>(4)?.saturating_sub(row.get(3)?);
            if duration < 0 {
                return Err(
                    format!("dispatch {} ends before it starts", row.get::<_, u64>(1)?).into()
                );
            }
            let kernel = rows.recorded().kernel(row.get_ref(5)?.as_bytes()?);
            let shape = [property(0)?, property(1)?, property(2)?].map(|size| size as u64);
            rows.begin(Dispatch { id, kernel, gpu: row.get(2)?, duration: duration as f64, shape });
            for (index, (_, name)) in PROPERTIES.iter().enumerate() {
                let value = property(index)?;
                rows.property(name.as_bytes(), || Ok(value))?;
            }
        }
        let name = row.get_ref(6)?.as_str()?;
        if !counters.contains(name) {
            counters.insert(name.to_owned());
        }
        let value =
            || row.get::<_, Option<f64>>(7).map_err(|error| Error::new(format!("{name}: {error}")));
        rows.counter(name.as_bytes(), || Ok(value()?.unwrap_or(f64::NAN)))?;
    }
    Ok(counters)
}
