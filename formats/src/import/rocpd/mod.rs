//! Reads the rocpd databases of `rocprofv3`, rocprof-sys and rocsys.
//!
//! It reads tables and no views, since views differ between the writers and drop incomplete rows.

mod events;
mod places;
mod sampled;

use super::{
    Cause, Format,
    input::Input,
    json::Raw,
    rocprofv3::{self, set_origin},
    trace::Trace,
};
use places::Places;
use rusqlite::{Connection, ErrorCode, OpenFlags, Row, types::ValueRef};
use std::{borrow::Cow, fs::File, io::Read};

const MAGIC: &[u8; 16] = b"SQLite format 3\0";
const PROCESS_TABLE: &str = "rocpd_info_process";

pub(super) const ROCPD: &Format = &Format {
    recognises: |head| head.starts_with(MAGIC),
    read,
    run_name: |name| name.strip_suffix("results.db"),
};

/// Why a table could not be read to its end.
enum Fault {
    Database(rusqlite::Error),
    Other(Cause),
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        Self::Database(error)
    }
}

impl From<Cause> for Fault {
    fn from(cause: Cause) -> Self {
        Self::Other(cause)
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        Self::Other(error.into())
    }
}

/// The tables whose names have one suffix. A merged database has several such sets.
struct Tables<'a> {
    connection: &'a Connection,
    suffix: &'a str,
    position: usize,
}

/// A row whose values count as absent if they have another type than the schema's.
struct Values<'a, 'row>(&'a Row<'row>);

impl Values<'_, '_> {
    fn optional(&self, column: usize) -> Option<i64> {
        self.0.get_ref(column).ok()?.as_i64().ok()
    }

    fn number(&self, column: usize) -> i64 {
        self.optional(column).unwrap_or(0)
    }

    fn json(&self, column: usize) -> Raw<'_> {
        match self.0.get_ref(column) {
            Ok(ValueRef::Text(bytes) | ValueRef::Blob(bytes)) => Raw(bytes),
            _ => Raw::default(),
        }
    }

    fn text(&self, column: usize) -> Cow<'_, str> {
        String::from_utf8_lossy(self.json(column).0)
    }
}

impl Tables<'_> {
    /// Prepares a query in which `<name>` stands for this set's table `rocpd_name`.
    fn prepare(&self, query: &str) -> rusqlite::Result<rusqlite::Statement<'_>> {
        let suffix = self.suffix.replace('"', "\"\"");
        let parts =
            query.split(['<', '>']).enumerate().map(|(position, part)| match position % 2 {
                0 => part.to_owned(),
                _ => format!("\"rocpd_{part}{suffix}\""),
            });
        self.connection.prepare(&parts.collect::<String>())
    }

    fn for_each(
        &self,
        query: &str,
        mut read: impl FnMut(Values<'_, '_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let mut statement = self.prepare(query)?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            read(Values(row))?;
        }
        Ok(())
    }
}

fn read(input: &Input<'_>, trace: &mut Trace) -> Result<(), Cause> {
    let mut magic = [0; MAGIC.len()];
    File::open(input.path)?.read_exact(&mut magic)?;
    if magic != *MAGIC {
        return Err(Cause::Invalid("is a compressed database; unpack it with gunzip".into()));
    }
    let (connection, suffixes) = open(input).map_err(|error| unreadable(&error))?;
    if suffixes.is_empty() {
        return Err(Cause::OtherDatabase);
    }
    type Part = fn(&Tables<'_>, &Places, &mut Trace) -> Result<(), Fault>;
    const PARTS: [Part; 6] = [
        events::read_kernels,
        events::read_copies,
        events::read_regions,
        sampled::read_samples,
        sampled::read_counters,
        events::report_skipped_allocations,
    ];
    let share = input.path.metadata()?.len() / (PARTS.len() * suffixes.len()) as u64;
    for (position, suffix) in suffixes.iter().enumerate() {
        let tables = Tables { connection: &connection, suffix, position };
        let places = Places::read(&tables, trace).map_err(|fault| match fault {
            Fault::Database(error) => unreadable(&error),
            Fault::Other(cause) => cause,
        })?;
        for read in PARTS {
            match read(&tables, &places, trace) {
                Ok(()) => (input.progress)(share),
                Err(Fault::Database(error)) if is_damage(&error) => {
                    trace.stop_early(
                        "the database is cut off or damaged, so tables lack rows".into(),
                    );
                }
                Err(Fault::Database(error)) => return Err(unreadable(&error)),
                Err(Fault::Other(cause)) => return Err(cause),
            }
        }
    }
    Ok(())
}

fn open(input: &Input<'_>) -> rusqlite::Result<(Connection, Vec<String>)> {
    let connection = Connection::open_with_flags(input.path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    // With this, SQLite reads what there is of a file that is shorter than its header says.
    connection.pragma_update(None, "writable_schema", true)?;
    let query = "select substr(name, length(?1) + 1) from sqlite_master \
                 where type = 'table' and instr(name, ?1) = 1 order by rowid";
    let suffixes = connection
        .prepare(query)?
        .query_map([PROCESS_TABLE], |row| row.get(0))?
        .collect::<Result<_, _>>()?;
    Ok((connection, suffixes))
}

fn is_damage(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::DatabaseCorrupt)
}

fn unreadable(error: &rusqlite::Error) -> Cause {
    Cause::Invalid(match error {
        _ if is_damage(error) => "is a database that is cut off or damaged; copy it again".into(),
        rusqlite::Error::SqlInputError { msg, .. } => format!("is not in rocpd's schema 3: {msg}"),
        _ => format!("cannot be read as a rocpd database: {error}"),
    })
}

/// Records which tool wrote the tables. If that was rocsys, copies its remarks and returns true.
fn read_producer(
    tables: &Tables<'_>,
    host: rocsys_trace_schema::Host,
    trace: &mut Trace,
) -> Result<bool, Fault> {
    let mut producer = rocprofv3::PRODUCER;
    // Only the categories of rocprof-sys, which rocsys shares, are in lower case.
    let query = "select 1 from <string> s where s.id = (select category_id from <event> limit 1) \
                 and string = lower(string)";
    if tables.prepare(query)?.exists([]).unwrap_or(false) {
        producer = "rocprof-sys";
    }
    let mut is_ours = false;
    tables.for_each("select value from <metadata> where tag = 'rocsys_trust'", |row| {
        (is_ours, producer) = (true, "a rocpd database of rocsys");
        let is_lossy = row.json(0).get("has_loss").0 == b"true";
        let said = row.json(0).get("remarks").items();
        trace.add_exported_remarks(is_lossy, said.iter().map(|remark| remark.text()));
        Ok(())
    })?;
    set_origin(trace, producer, host);
    Ok(is_ours)
}
