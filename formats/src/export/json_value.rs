//! Arguments and results as JSON.

use rocsys_trace_schema::Value;
use std::io::{self, Write};

/// Writes numbers as numbers and lists as arrays. JSON has no infinity or NaN, so those become
/// strings, as pointers and extents do.
pub(super) fn write_json(out: &mut impl Write, value: &Value<&str>) -> io::Result<()> {
    match value {
        Value::Signed(number) => write!(out, "{number}"),
        Value::Unsigned(number) => write!(out, "{number}"),
        Value::Float(number) if number.is_finite() => Ok(serde_json::to_writer(out, number)?),
        Value::Float(_) | Value::Pointer(_) | Value::Extent(_) => write!(out, r#""{value}""#),
        Value::Text(text) => Ok(serde_json::to_writer(out, text)?),
        Value::List(items) => {
            out.write_all(b"[")?;
            for (index, item) in items.iter().enumerate() {
                out.write_all(if index == 0 { b"" } else { b"," })?;
                write_json(out, item)?;
            }
            out.write_all(b"]")
        }
    }
}
