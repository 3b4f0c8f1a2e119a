//! One Parquet file, which takes rows and writes them a row group at a time.
//!
//! It uses only signed integers, doubles, strings and standard lists, in the first version's
//! encodings and with Snappy, because those are what every reader has.

use super::schema::Columns;
use parquet::{
    basic::Compression,
    data_type::{ByteArray, ByteArrayType, DoubleType, Int64Type},
    errors::ParquetError,
    file::{
        metadata::KeyValue,
        properties::{EnabledStatistics, WriterProperties},
        writer::{SerializedColumnWriter, SerializedFileWriter},
    },
    schema::parser::parse_message_type,
};
use std::{fs::File, io, mem, ops::Range, path::Path, sync::Arc};

/// How the writer's name begins in each file.
pub(super) const WRITER_NAME: &str = "rocsys version ";
/// A row group ends when its values take this much memory.
const ROW_GROUP_BYTES: usize = if cfg!(test) { 256 } else { 32 << 20 };

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ColumnType {
    Integer,
    /// An integer that seldom repeats, and so gets no dictionary.
    Unique,
    Float,
    Text,
    TextList,
}

#[derive(Clone, Copy)]
pub(super) enum Field<'a> {
    Null,
    /// It is stored as the signed integer with the same bits.
    Integer(u64),
    Float(f64),
    Text(&'a str),
    TextList(&'a [&'a str]),
}

pub(super) struct Table {
    writer: SerializedFileWriter<File>,
    columns: Vec<Column>,
    held_bytes: usize,
}

impl Table {
    pub(super) fn create(path: &Path, columns: Columns) -> io::Result<Self> {
        let mut properties = WriterProperties::builder()
            .set_created_by(format!("{WRITER_NAME}{}", env!("CARGO_PKG_VERSION")))
            .set_compression(Compression::SNAPPY)
            // The statistics of a text would keep its whole row group in memory until the end.
            .set_statistics_enabled(EnabledStatistics::None)
            .set_offset_index_disabled(true);
        let (columns, mut fields) = (columns.concat(), String::new());
        for &(name, column_type) in &columns {
            fields += &match column_type {
                ColumnType::Integer | ColumnType::Unique => {
                    let repeats = column_type == ColumnType::Integer;
                    properties = properties
                        .set_column_dictionary_enabled(name.into(), repeats)
                        .set_column_statistics_enabled(name.into(), EnabledStatistics::Chunk);
                    format!("optional int64 {name};")
                }
                ColumnType::Float => format!("optional double {name};"),
                ColumnType::Text => format!("optional binary {name} (STRING);"),
                ColumnType::TextList => format!(
                    "required group {name} (LIST) {{ repeated group list {{ required binary element (STRING); }} }}"
                ),
            };
        }
        let schema = parse_message_type(&format!("message schema {{ {fields} }}"));
        let (schema, properties) = (Arc::new(schema.map_err(to_io)?), Arc::new(properties.build()));
        let writer = SerializedFileWriter::new(File::create(path)?, schema, properties);
        let columns = columns.iter().map(|&(_, column_type)| Column::new(column_type)).collect();
        Ok(Self { writer: writer.map_err(to_io)?, columns, held_bytes: 0 })
    }

    /// Adds a row, whose fields come in any number of lists.
    pub(super) fn push(&mut self, row: &[&[Field<'_>]]) -> io::Result<()> {
        debug_assert_eq!(row.iter().map(|it| it.len()).sum::<usize>(), self.columns.len());
        for (&field, column) in row.iter().copied().flatten().zip(&mut self.columns) {
            self.held_bytes += column.push(field);
        }
        if self.held_bytes >= ROW_GROUP_BYTES { self.write_group().map_err(to_io) } else { Ok(()) }
    }

    pub(super) fn finish(mut self, metadata: KeyValue) -> io::Result<()> {
        if self.held_bytes > 0 {
            self.write_group().map_err(to_io)?;
        }
        self.writer.append_key_value_metadata(metadata);
        self.writer.close().map(drop).map_err(to_io)
    }

    fn write_group(&mut self) -> Result<(), ParquetError> {
        let mut group = self.writer.next_row_group()?;
        for column in &mut self.columns {
            let writer = group.next_column()?.expect("the schema was made from these columns");
            mem::replace(column, Column::new(column.column_type)).write(writer)?;
        }
        self.held_bytes = 0;
        group.close().map(drop)
    }
}

/// Keeps the system's own error, such as that of a full disk.
fn to_io(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => cause.downcast().map_or_else(io::Error::other, |it| *it),
        error => io::Error::other(error),
    }
}

/// The values of one column in a row group. Only those of its type are used.
struct Column {
    column_type: ColumnType,
    /// Parquet's definition levels: 0 for a null or an empty list, and 1 for a value.
    is_present: Vec<i16>,
    /// Its repetition levels: 0 where a list begins, and 1 where it goes on.
    continues_list: Vec<i16>,
    integers: Vec<i64>,
    floats: Vec<f64>,
    /// The byte range of each text in `text_bytes`.
    texts: Vec<Range<usize>>,
    text_bytes: Vec<u8>,
}

impl Column {
    fn new(column_type: ColumnType) -> Self {
        let (is_present, continues_list, integers, floats, texts, text_bytes) = Default::default();
        Self { column_type, is_present, continues_list, integers, floats, texts, text_bytes }
    }

    /// Adds a field, and returns the bytes of memory that it takes.
    fn push(&mut self, field: Field<'_>) -> usize {
        let is_present = !matches!(field, Field::Null | Field::TextList([]));
        self.is_present.push(is_present.into());
        match field {
            Field::Null => {}
            Field::Integer(number) => self.integers.push(number.cast_signed()),
            Field::Float(number) => self.floats.push(number),
            Field::Text(text) => return self.push_text(text),
            Field::TextList(texts) => {
                self.continues_list.push(0);
                let level_count = self.is_present.len() + texts.len().saturating_sub(1);
                self.is_present.resize(level_count, 1);
                self.continues_list.resize(level_count, 1);
                return 4 + texts.iter().map(|text| self.push_text(text)).sum::<usize>();
            }
        }
        size_of::<i16>() + usize::from(is_present) * size_of::<i64>()
    }

    fn push_text(&mut self, text: &str) -> usize {
        let start = self.text_bytes.len();
        let same = self.texts.last().filter(|&it| self.text_bytes[it.clone()] == *text.as_bytes());
        let place = same.cloned().unwrap_or_else(|| {
            self.text_bytes.extend_from_slice(text.as_bytes());
            start..self.text_bytes.len()
        });
        self.texts.push(place);
        size_of::<i16>() + size_of::<Range<usize>>() + self.text_bytes.len() - start
    }

    fn write(self, mut writer: SerializedColumnWriter<'_>) -> Result<(), ParquetError> {
        let present = Some(&*self.is_present);
        match self.column_type {
            ColumnType::Integer | ColumnType::Unique => {
                writer.typed::<Int64Type>().write_batch(&self.integers, present, None)
            }
            ColumnType::Float => {
                writer.typed::<DoubleType>().write_batch(&self.floats, present, None)
            }
            ColumnType::Text | ColumnType::TextList => {
                let bytes = ByteArray::from(self.text_bytes);
                let texts = self.texts.iter().map(|place| bytes.slice(place.start, place.len()));
                let repeats = Some(&*self.continues_list).filter(|it| !it.is_empty());
                let texts = Vec::from_iter(texts);
                writer.typed::<ByteArrayType>().write_batch(&texts, present, repeats)
            }
        }?;
        writer.close()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use parquet::file::reader::{FileReader, SerializedFileReader};

    #[test]
    fn rows_survive_the_ends_of_row_groups() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let columns: Columns =
            &[&[("n", ColumnType::Unique), ("t", ColumnType::Text), ("l", ColumnType::TextList)]];
        let mut table = Table::create(file.path(), columns).unwrap();
        let mut expected = Vec::new();
        for number in 0..100 {
            let list = &["a", "a", "核"][..number % 4];
            let (text, shown) = [(Field::Null, "null"), (Field::Text(""), "\"\"")][number % 3 % 2];
            table
                .push(&[&[Field::Integer(number as u64), text], &[Field::TextList(list)]])
                .unwrap();
            expected.push(format!("{{n: {number}, t: {shown}, l: {list:?}}}"));
        }
        table.finish(KeyValue::new("key".into(), None)).unwrap();
        let reader = SerializedFileReader::new(file.reopen().unwrap()).unwrap();
        assert!(reader.num_row_groups() > 10);
        let rows = reader.get_row_iter(None).unwrap().map(|row| row.unwrap().to_string());
        assert_eq!(Vec::from_iter(rows), expected);
    }
}
