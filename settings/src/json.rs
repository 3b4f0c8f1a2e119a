//! The JSON of config files and presets, read as loosely as people write it.

use crate::config_file::check_encoding;
use anyhow::{Context, Result, anyhow};
use serde_json::Value;

pub(crate) fn parse(text: &str, file: &str) -> Result<Value> {
    for (line, number) in text.lines().zip(1..) {
        check_encoding(line).with_context(|| format!("{file}:{number}"))?;
    }
    serde_json::from_str(text)
        .map_err(|error| anyhow!("{file}:{}: not valid JSON: {error}", error.line()))
}

/// The member `key` of an object, in any letter case.
pub(crate) fn member<'a>(object: &'a Value, key: &str) -> Option<&'a Value> {
    object
        .as_object()?
        .iter()
        .find(|(name, _)| name.trim().eq_ignore_ascii_case(key))
        .map(|(_, value)| value)
}

/// A JSON value as the text of a setting; upstream wraps it in an object with its description.
pub(crate) fn as_setting(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Null => Some(String::new()),
        Value::Array(items) => {
            Some(items.iter().map(as_setting).collect::<Option<Vec<_>>>()?.join(","))
        }
        Value::Object(_) => as_setting(member(value, "value")?),
        other => Some(other.to_string()),
    }
}
