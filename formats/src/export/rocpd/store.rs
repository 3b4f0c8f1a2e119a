//! Appends rows to the tables, many to a statement, and stores each string once.

use super::schema;
use rusqlite::{Connection, ErrorCode, OpenFlags, params};
use std::{io, ops::Range, path::Path};

/// Rows are inserted in batches, because each statement pays for updating `AUTOINCREMENT`.
const ROWS_PER_STATEMENT: usize = 64;

/// Nothing reads a database that was not finished, so it needs no journal.
const SETUP: &str = "PRAGMA page_size = 16384; PRAGMA cache_size = -16384;
    PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA foreign_keys = OFF; BEGIN";

/// Kernels arrive in no order, so until the end `dispatch_id` holds the time of the launch.
const NUMBER_DISPATCHES: &str = "UPDATE rocpd_kernel_dispatch$suffix AS kernel
    SET dispatch_id = ordered.number
    FROM (SELECT id, row_number() OVER (PARTITION BY pid ORDER BY dispatch_id, start, id) AS number
          FROM rocpd_kernel_dispatch$suffix ORDER BY id) AS ordered
    WHERE ordered.id = kernel.id";

/// The id of a row.
pub(super) type Id = i64;

/// Declares the tables, each with the columns that its rows give, in order.
macro_rules! tables {
    ($($variant:ident = $name:literal: $columns:literal,)*) => {
        #[derive(Clone, Copy)]
        pub(super) enum Table { $($variant),* }

        const TABLES: &[(&str, &str)] = &[$(($name, $columns)),*];
    };
}

tables! {
    Metadata = "metadata": "tag, value",
    Node = "info_node": "hash, machine_id, system_name, hostname, release, version, hardware_name",
    Process = "info_process":
        "nid, ppid, pid, init, fini, start, end, command, environment, extdata",
    Thread = "info_thread": "nid, pid, ppid, tid, name, start, end, extdata",
    Agent = "info_agent": "nid, pid, type, absolute_index, logical_index, type_index, name, \
        model_name, product_name, user_name, extdata",
    Queue = "info_queue": "nid, pid, name",
    Stream = "info_stream": "nid, pid, name",
    Counter = "info_pmc": "nid, pid, agent_id, target_arch, name, symbol, description, units, \
        value_type, is_constant, is_derived",
    CodeObject = "info_code_object": "nid, pid, agent_id",
    KernelSymbol = "info_kernel_symbol":
        "nid, pid, code_object_id, kernel_name, display_name, sgpr_count, arch_vgpr_count, \
        accum_vgpr_count, extdata",
    Track = "track": "nid, pid, tid, name_id",
    Event = "event":
        "category_id, stack_id, parent_stack_id, correlation_id, call_stack, line_info, extdata",
    Arg = "arg": "event_id, position, type, name, value, extdata",
    Reading = "pmc_event": "event_id, pmc_id, value",
    Region = "region": "nid, pid, tid, start, end, name_id, event_id",
    Sample = "sample": "track_id, timestamp, event_id",
    Dispatch = "kernel_dispatch": "nid, pid, tid, start, end, queue_id, stream_id, \
        region_name_id, event_id, agent_id, kernel_id, dispatch_id, group_segment_size, \
        private_segment_size, workgroup_size_x, workgroup_size_y, workgroup_size_z, \
        grid_size_x, grid_size_y, grid_size_z",
    Copy = "memory_copy": "nid, pid, tid, start, end, queue_id, stream_id, region_name_id, \
        event_id, name_id, dst_agent_id, dst_address, src_agent_id, src_address, size",
    Allocation = "memory_allocate":
        "nid, pid, tid, start, end, agent_id, type, level, address, size, stream_id, event_id",
}

/// A value to insert into a column.
#[derive(Clone, Copy)]
pub(super) enum Cell<'a> {
    Null,
    Integer(i64),
    Real(f64),
    Text(&'a str),
}

impl From<i64> for Cell<'_> {
    fn from(number: i64) -> Self {
        Self::Integer(number)
    }
}

impl From<u64> for Cell<'_> {
    /// SQLite's integers are signed, so a high address is stored as a negative number.
    fn from(number: u64) -> Self {
        Self::Integer(number as i64)
    }
}

impl From<u32> for Cell<'_> {
    fn from(number: u32) -> Self {
        Self::Integer(number.into())
    }
}

impl<'a> From<&'a str> for Cell<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text)
    }
}

impl<'a> From<&'a String> for Cell<'a> {
    fn from(text: &'a String) -> Self {
        Self::Text(text)
    }
}

impl<T: Into<Self>> From<Option<T>> for Cell<'_> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, T::into)
    }
}

macro_rules! row {
    ($($value:expr),* $(,)?) => { &[$($crate::export::rocpd::store::Cell::from($value)),*] };
}
pub(super) use row;

enum Held {
    Null,
    Integer(i64),
    Real(f64),
    Text(Range<usize>),
}

/// The rows of one table that have not been inserted yet.
struct Batch {
    head: String,
    width: usize,
    last_id: Id,
    cells: Vec<Held>,
    text: String,
    full_statement: String,
}

impl Batch {
    fn new(table: &str, columns: &str, guid: &str) -> Self {
        let mut batch = Self {
            head: format!("INSERT OR FAIL INTO rocpd_{table}_{guid} (id, {columns}) VALUES "),
            width: 1 + columns.split(',').count(),
            last_id: 0,
            cells: Vec::new(),
            text: String::new(),
            full_statement: String::new(),
        };
        batch.full_statement = batch.statement(ROWS_PER_STATEMENT);
        batch
    }

    fn statement(&self, rows: usize) -> String {
        let row = format!("({})", vec!["?"; self.width].join(","));
        self.head.clone() + &vec![row; rows].join(",")
    }

    fn write(&mut self, connection: &Connection) -> rusqlite::Result<()> {
        let mut statement = match self.cells.len() / self.width {
            0 => return Ok(()),
            ROWS_PER_STATEMENT => connection.prepare_cached(&self.full_statement)?,
            rows => connection.prepare_cached(&self.statement(rows))?,
        };
        for (cell, at) in self.cells.drain(..).zip(1..) {
            match cell {
                Held::Null => statement.raw_bind_parameter(at, rusqlite::types::Null),
                Held::Integer(number) => statement.raw_bind_parameter(at, number),
                Held::Real(number) => statement.raw_bind_parameter(at, number),
                Held::Text(range) => statement.raw_bind_parameter(at, &self.text[range]),
            }?;
        }
        self.text.clear();
        statement.raw_execute().map(drop)
    }
}

pub(super) struct Store {
    connection: Connection,
    batches: Vec<Batch>,
    add_string: String,
    find_string: String,
    last_string: Id,
    number_dispatches: String,
}

impl Store {
    pub(super) fn create(path: &Path, guid: &str) -> io::Result<Self> {
        std::fs::File::create(path)?;
        // An absolute path cannot be taken for a URI. Cluster file systems often have no locks.
        let path = std::path::absolute(path)?;
        let open = || {
            let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
            let connection = Connection::open_with_flags_and_vfs(&path, flags, "unix-none")?;
            connection.set_prepared_statement_cache_capacity(2 * TABLES.len());
            connection.execute_batch(SETUP)?;
            schema::create(&connection, guid)?;
            Ok(connection)
        };
        Ok(Self {
            connection: open().map_err(io_error)?,
            batches: TABLES.iter().map(|(name, columns)| Batch::new(name, columns, guid)).collect(),
            add_string: format!(
                "INSERT OR IGNORE INTO rocpd_string_{guid} (id, string) VALUES (?, ?)"
            ),
            find_string: format!("SELECT id FROM rocpd_string_{guid} WHERE string = ?"),
            last_string: 0,
            number_dispatches: NUMBER_DISPATCHES.replace("$suffix", &format!("_{guid}")),
        })
    }

    /// Adds a row under the table's next id.
    pub(super) fn add(&mut self, table: Table, row: &[Cell<'_>]) -> io::Result<Id> {
        self.add_as(table, self.batches[table as usize].last_id + 1, row)
    }

    pub(super) fn add_as(&mut self, table: Table, id: Id, row: &[Cell<'_>]) -> io::Result<Id> {
        let batch = &mut self.batches[table as usize];
        debug_assert_eq!(1 + row.len(), batch.width);
        batch.last_id = id;
        batch.cells.push(Held::Integer(id));
        batch.cells.extend(row.iter().map(|cell| match *cell {
            Cell::Null => Held::Null,
            Cell::Integer(number) => Held::Integer(number),
            Cell::Real(number) => Held::Real(number),
            Cell::Text(text) => {
                batch.text.push_str(text);
                Held::Text(batch.text.len() - text.len()..batch.text.len())
            }
        }));
        if batch.cells.len() == ROWS_PER_STATEMENT * batch.width {
            batch.write(&self.connection).map_err(io_error)?;
        }
        Ok(id)
    }

    /// The id of a string. The table's own index finds repeats, so memory does not grow.
    pub(super) fn string(&mut self, text: &str) -> io::Result<Id> {
        let mut find_or_add = || {
            let mut add = self.connection.prepare_cached(&self.add_string)?;
            if add.execute(params![self.last_string + 1, text])? == 1 {
                self.last_string += 1;
                return Ok(self.last_string);
            }
            self.connection.prepare_cached(&self.find_string)?.query_row([text], |row| row.get(0))
        };
        find_or_add().map_err(io_error)
    }

    pub(super) fn finish(mut self) -> io::Result<()> {
        for batch in &mut self.batches {
            batch.write(&self.connection).map_err(io_error)?;
        }
        self.connection.execute_batch(&self.number_dispatches).map_err(io_error)?;
        self.connection.execute_batch("COMMIT").map_err(io_error)?;
        self.connection.close().map_err(|(_, error)| io_error(error))
    }
}

fn io_error(error: rusqlite::Error) -> io::Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => io::ErrorKind::StorageFull.into(),
        // SQLite does not pass on the operating system's error.
        Some(ErrorCode::SystemIoFailure) => {
            io::Error::other(format!("{error}; check your disk quota and `ulimit -f`"))
        }
        _ => io::Error::other(error.to_string()),
    }
}
