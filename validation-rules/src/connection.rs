//! A connection to SQLite whose queries can only read, and have a time limit.

use rusqlite::{Connection, OpenFlags, functions::FunctionFlags, limits::Limit, types::ValueRef};
use serde_json::Value;
use std::{
    path::Path,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

/// The bundled SQLite has no mathematical functions, which views and rules expect.
type Math = (&'static str, i32, fn(&[f64]) -> f64);
const MATH: [Math; 12] = [
    ("sqrt", 1, |x| x[0].sqrt()),
    ("ceil", 1, |x| x[0].ceil()),
    ("ceiling", 1, |x| x[0].ceil()),
    ("floor", 1, |x| x[0].floor()),
    ("exp", 1, |x| x[0].exp()),
    ("ln", 1, |x| x[0].ln()),
    ("log", 1, |x| x[0].log10()),
    ("log10", 1, |x| x[0].log10()),
    ("log2", 1, |x| x[0].log2()),
    ("pow", 2, |x| x[0].powf(x[1])),
    ("power", 2, |x| x[0].powf(x[1])),
    ("mod", 2, |x| x[0] % x[1]),
];

pub(crate) struct ReadOnly {
    connection: Connection,
    time_limit: Duration,
}

impl ReadOnly {
    pub(crate) fn open(path: &Path, time_limit: Duration) -> rusqlite::Result<Self> {
        let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
        add_math(&connection)?;
        Ok(Self { connection, time_limit })
    }

    /// The names of the tables and views.
    pub(crate) fn tables(&self) -> rusqlite::Result<Vec<String>> {
        let query = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view')";
        self.connection.prepare(query)?.query_map([], |row| row.get(0))?.collect()
    }

    /// The names of a query's columns. It is not run.
    pub(crate) fn columns(&self, query: &str) -> Result<Vec<String>, String> {
        let statement = self.connection.prepare(query).map_err(|error| error.to_string())?;
        Ok(statement.column_names().into_iter().map(String::from).collect())
    }

    /// A query's value, or a message for the user that says why it has none.
    pub(crate) fn value(&self, query: &str) -> Result<Value, String> {
        let (done, waiting) = mpsc::channel::<()>();
        let (interrupter, limit) = (self.connection.get_interrupt_handle(), self.time_limit);
        let result = thread::scope(|scope| {
            scope.spawn(move || {
                let mut timeout = limit;
                // An interrupt that comes before the query has started is lost, so it is repeated.
                while waiting.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout) {
                    interrupter.interrupt();
                    timeout = Duration::from_millis(10);
                }
            });
            let _done = done;
            self.first_value(query)
        });
        result.map_err(|error| match error {
            rusqlite::Error::InvalidQuery => "a rule may only read".to_owned(),
            _ if error.sqlite_error_code() == Some(rusqlite::ErrorCode::OperationInterrupted) => {
                format!("no result after {} s; raise --timeout", limit.as_secs_f64())
            }
            _ => error.to_string(),
        })
    }

    /// The first row's column `count`, or else its first column.
    fn first_value(&self, query: &str) -> rusqlite::Result<Value> {
        let mut statement = self.connection.prepare(query)?;
        if !statement.readonly() {
            return Err(rusqlite::Error::InvalidQuery);
        }
        let column = statement.column_index("count").unwrap_or(0);
        let mut rows = statement.query([])?;
        let Some(row) = rows.next()? else { return Ok(Value::Null) };
        Ok(match row.get_ref(column)? {
            ValueRef::Null => Value::Null,
            ValueRef::Integer(number) => number.into(),
            ValueRef::Real(number) => number.clamp(f64::MIN, f64::MAX).into(),
            ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
            ValueRef::Blob(bytes) => format!("(a blob of {} bytes)", bytes.len()).into(),
        })
    }
}

fn add_math(connection: &Connection) -> rusqlite::Result<()> {
    let flags = FunctionFlags::SQLITE_DETERMINISTIC | FunctionFlags::SQLITE_INNOCUOUS;
    MATH.into_iter().try_for_each(|(name, arity, function)| {
        connection.create_scalar_function(name, arity, flags, move |call| {
            let numbers: Option<Vec<f64>> = (0..call.len()).map(|at| call.get(at).ok()).collect();
            Ok(numbers.map(|numbers| function(&numbers)))
        })
    })
}
