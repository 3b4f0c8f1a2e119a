//! A directory with one Parquet file for each table. `docs/parquet.md` describes the columns.

mod rows;
mod schema;
mod table;

use super::{Directory, Format, TimelineOptions, Writer};
use parquet::file::{metadata::KeyValue, reader::FileReader, reader::SerializedFileReader};
use rocsys_trace_schema::{Run, Sink};
use rows::RowSink;
use serde_json::json;
use std::{fs::File, io, path::Path};
use table::Table;

pub const PARQUET: &Format = &Format {
    name: "parquet",
    aliases: &[],
    about: "A directory of Parquet tables, for DuckDB, pandas and Spark",
    file_stem: "tables",
    extensions: &["parquet"],
    is_timeline: false,
    directory: Some(Directory { files: &FILES, is_earlier_export }),
    create: |path, _| Ok(Box::new(ParquetWriter::create(path)?)),
};

const FILES: [&str; 5] =
    ["slices.parquet", "kernels.parquet", "copies.parquet", "samples.parquet", "counters.parquet"];
/// The key in each file's metadata that holds the statement of trust.
const TRUST_KEY: &str = "rocsys_trust";

/// Writes the tables of any number of recordings, holding one row group of each in memory.
struct ParquetWriter {
    slices: Table,
    kernels: Table,
    copies: Table,
    samples: Table,
    counters: Table,
    /// Slice ids continue from one run to the next, so that they are unique across ranks.
    next_slice_id: u64,
    /// The statement of trust of each run.
    trust: Vec<serde_json::Value>,
}

impl ParquetWriter {
    fn create(directory: &Path) -> io::Result<Self> {
        let [slices, kernels, copies, samples, counters] = FILES.map(|name| directory.join(name));
        Ok(Self {
            slices: Table::create(&slices, schema::SLICES)?,
            kernels: Table::create(&kernels, schema::KERNELS)?,
            copies: Table::create(&copies, schema::COPIES)?,
            samples: Table::create(&samples, schema::SAMPLES)?,
            counters: Table::create(&counters, schema::COUNTERS)?,
            next_slice_id: 1,
            trust: Vec::new(),
        })
    }
}

impl Writer for ParquetWriter {
    fn add_run<'a>(
        &'a mut self,
        run: &'a Run,
        _: TimelineOptions,
    ) -> io::Result<Box<dyn Sink + 'a>> {
        self.trust.push(json!({
            "rank": run.origin.rank,
            "producer": run.origin.producer,
            "has_loss": run.trust.has_loss(),
            "remarks": run.trust.remarks(),
        }));
        let first_slice_id = self.next_slice_id;
        self.next_slice_id = first_slice_id.saturating_add(run.slice_id_limit);
        Ok(Box::new(RowSink::new(self, run, first_slice_id)))
    }

    fn finish(self: Box<Self>) -> io::Result<()> {
        let trust = KeyValue::new(TRUST_KEY.into(), serde_json::to_string(&self.trust)?);
        let tables = [self.slices, self.kernels, self.copies, self.samples, self.counters];
        tables.into_iter().try_for_each(|table| table.finish(trust.clone()))
    }
}

fn is_earlier_export(path: &Path) -> bool {
    let reader = File::open(path).ok().and_then(|file| SerializedFileReader::new(file).ok());
    reader.is_some_and(|reader| {
        let writer = reader.metadata().file_metadata().created_by();
        writer.is_some_and(|writer| writer.starts_with(table::WRITER_NAME))
    })
}
