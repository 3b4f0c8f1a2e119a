//! Reads the rule files of rocprof-sys.

use crate::{Error, comparison::Comparison};
use rocsys_system::text;
use serde::{
    Deserialize, Deserializer,
    de::{
        self, DeserializeSeed, IntoDeserializer, MapAccess, Visitor, value::MapAccessDeserializer,
    },
};
use serde_json::Value;
use std::{fmt, fs::File, io::Read, marker::PhantomData, path::Path};

const MAX_FILE_MIB: u64 = 16;

/// The rules of some files, in order.
#[derive(Debug, PartialEq)]
pub struct Rules(pub(crate) Vec<TableRule>);

impl Rules {
    /// Fails if a file is malformed, or if there is no rule in any.
    pub fn load(paths: &[impl AsRef<Path>]) -> Result<Self, Error> {
        let mut rules = Vec::new();
        for path in paths.iter().map(AsRef::as_ref) {
            let file = File::open(path).map_err(|error| Error::new(path, error))?;
            rules.extend(parse(path, file)?);
        }
        match paths.last() {
            Some(path) if rules.is_empty() => {
                Err(Error::new(path.as_ref(), "there is no rule in \"required_tables\""))
            }
            _ => Ok(Self(rules)),
        }
    }

    /// What holds in every whole database, with or without a GPU.
    pub fn built_in() -> Self {
        let text = include_bytes!("../rules/built-in.json");
        Self(parse(Path::new("built-in.json"), &text[..]).expect("the built-in rules are tested"))
    }
}

fn parse(path: &Path, file: impl Read) -> Result<Vec<TableRule>, Error> {
    let json = text::read(file, MAX_FILE_MIB).map_err(|error| Error::new(path, error))?;
    match serde_json::from_str::<Object<RuleFile>>(&json) {
        Ok(Object(file)) => Ok(file.required_tables.into_iter().map(|rule| rule.0).collect()),
        Err(error) => {
            let (line, column, text) = (error.line(), error.column(), error.to_string());
            let cause = text.trim_end_matches(&format!(" at line {line} column {column}"));
            let kind = if error.is_data() { "" } else { "not valid JSON: " };
            let cause = format!("{kind}{cause} (column {column})");
            Err(Error { line: Some(line), ..Error::new(path, cause) })
        }
    }
}

#[derive(Deserialize)]
struct RuleFile {
    required_tables: Vec<Object<TableRule>>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(try_from = "TableFields")]
pub(crate) struct TableRule {
    pub name: String,
    pub is_prefix: bool,
    pub columns: Vec<String>,
    pub min_rows: u64,
    pub queries: Vec<QueryRule>,
}

#[derive(Deserialize)]
struct TableFields {
    name: Option<String>,
    name_prefix: Option<String>,
    required_columns: Vec<String>,
    #[serde(default, deserialize_with = "row_count")]
    min_rows: Option<u64>,
    validation_queries: Option<Vec<Object<QueryRule>>>,
}

impl TryFrom<TableFields> for TableRule {
    type Error = &'static str;

    fn try_from(fields: TableFields) -> Result<Self, Self::Error> {
        let (name, is_prefix) = match (fields.name, fields.name_prefix) {
            (Some(name), None) => (name, false),
            (None, Some(prefix)) => (prefix, true),
            _ => return Err("a rule needs exactly one of `name` and `name_prefix`"),
        };
        Ok(Self {
            name: name.trim().into(),
            is_prefix,
            columns: fields.required_columns.iter().map(|column| column.trim().into()).collect(),
            min_rows: fields.min_rows.unwrap_or(1),
            queries: fields.validation_queries.into_iter().flatten().map(|it| it.0).collect(),
        })
    }
}

#[derive(Debug, PartialEq, Deserialize)]
pub(crate) struct QueryRule {
    pub query: String,
    // Named, so that a missing value is an error rather than null.
    #[serde(deserialize_with = "Value::deserialize")]
    pub expected_result: Value,
    #[serde(default)]
    pub comparison: Comparison,
    pub description: String,
    pub error_message: String,
    pub requires: Option<String>,
}

fn row_count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    let value = Value::deserialize(deserializer)?;
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
    match number {
        Some(number) if number >= 0.0 && number.fract() == 0.0 => Ok(Some(number as u64)),
        _ if value.is_null() => Ok(None),
        _ => Err(de::Error::custom(format!("`min_rows` must be a whole number, not {value}"))),
    }
}

/// A key or keyword as the format spells it, however it was typed.
pub(crate) fn plain_word(typed: &str) -> String {
    typed.trim().to_lowercase().replace([' ', '-'], "_")
}

/// A JSON object whose keys are read as [`plain_word`]s.
struct Object<T>(T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Object<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(ObjectVisitor(PhantomData))
    }
}

struct ObjectVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for ObjectVisitor<T> {
    type Value = Object<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object in braces")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Object<T>, A::Error> {
        T::deserialize(MapAccessDeserializer::new(PlainKeys(map))).map(Object)
    }
}

struct PlainKeys<A>(A);

impl<'de, A: MapAccess<'de>> MapAccess<'de> for PlainKeys<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, A::Error> {
        let key = self.0.next_key::<String>()?;
        let Some(key) = key.as_deref().map(plain_word) else { return Ok(None) };
        // Unknown keys are ignored, so misspelling one of these would silently skip a check.
        let is_meant = |known: &&str| (1..=3).contains(&strsim::damerau_levenshtein(&key, known));
        match ["validation_queries", "min_rows", "comparison"].into_iter().find(is_meant) {
            Some(known) => {
                Err(de::Error::custom(format!("unknown key `{key}`; did you mean `{known}`?")))
            }
            None => seed.deserialize(key.into_deserializer()).map(Some),
        }
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.0.next_value_seed(seed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const CLEAN: &str = r#"{"required_tables": [{
        "_comment": "ignored", "name": "regions", "required_columns": ["name"], "min_rows": 2,
        "validation_queries": [{
            "query": "SELECT 1", "expected_result": 0, "comparison": "greater_than",
            "description": "d", "error_message": "e"}]}]}"#;

    fn read(bytes: impl AsRef<[u8]>) -> Result<Vec<TableRule>, String> {
        parse(Path::new("r.json"), bytes.as_ref()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let typed = CLEAN
            .replace("\"min_rows\": 2", "\" Min_Rows\" : \"2\"")
            .replace("greater_than", "Greater Than ")
            .replace("\"regions\"", "\"regions \"")
            .replace("\"comparison\"", "\"COMPARISON\"");
        let windows = format!("\u{feff}{}\r\n", typed.replace('\n', "\r\n"));
        let wide: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let clean = read(CLEAN).unwrap();
        assert_eq!(
            (clean[0].min_rows, clean[0].queries[0].comparison),
            (2, Comparison::GreaterThan)
        );
        assert_eq!(read(windows).unwrap(), clean);
        assert_eq!(read(wide).unwrap(), clean);
    }

    #[test]
    fn a_malformed_file_is_reported_with_its_line() {
        for (from, to, message) in [
            (
                "greater_than",
                "bigger",
                "r.json:4: unknown comparison \"bigger\"; use one of equals",
            ),
            ("\"expected_result\": 0,", "", "r.json:5: missing field `expected_result`"),
            ("\"min_rows\": 2,", "\"min_rows\": 2,,", "r.json:2: not valid JSON: key must be"),
            ("2,", "\"many\",", "r.json:2: `min_rows` must be a whole number, not \"many\""),
            (
                "validation_queries",
                "validation_query",
                "r.json:3: unknown key `validation_query`; did",
            ),
            ("_comment", "name_prefix", "r.json:5: a rule needs exactly one of"),
            ("required_tables", "tables", "r.json:5: missing field `required_tables`"),
        ] {
            let error = read(CLEAN.replace(from, to)).unwrap_err();
            assert!(error.starts_with(message), "{error}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_edit_gives_rules_or_a_line(at in 0..CLEAN.len(), cut in 0..9usize, put: Vec<u8>) {
            let mut bytes = CLEAN.as_bytes().to_vec();
            bytes.splice(at..(at + cut).min(CLEAN.len()), put.into_iter().take(3));
            if let Err(error) = parse(Path::new("r.json"), &bytes[..]) {
                prop_assert!(error.line.is_some_and(|line| line > 0));
            }
        }
    }
}
