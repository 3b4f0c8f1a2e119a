//! Writes records as CSV, for `--records`.

use std::io::{self, Write};
use std::marker::PhantomData;

use crate::pc_sampling::{Method, Record};

const COLUMNS: &str = "valid,code_object_id,code_object_offset,dispatch_id,correlation_internal,\
    correlation_external,exec_mask,timestamp,workgroup_x,workgroup_y,workgroup_z,wave_in_group,\
    hw_id_packed";
const STOCHASTIC_COLUMNS: &str = ",wave_issued,inst_type,wave_count,snapshot_packed";

/// Numbers are decimal. An invalid sample is a row with `valid` 0 and nothing else.
#[derive(Debug)]
pub(super) struct RecordWriter<W, R> {
    out: W,
    text: Vec<u8>,
    invalid_row: String,
    record: PhantomData<R>,
}

impl<W: Write, R: Record> RecordWriter<W, R> {
    /// Writes the header.
    pub(super) fn new(mut out: W) -> io::Result<Self> {
        let more = if R::METHOD == Method::Stochastic { STOCHASTIC_COLUMNS } else { "" };
        let header = format!("{COLUMNS}{more}\n");
        out.write_all(header.as_bytes())?;
        let invalid_row = format!("0{}\n", ",".repeat(header.matches(',').count()));
        Ok(Self { out, text: Vec::new(), invalid_row, record: PhantomData })
    }

    /// Writes a row for each record, in one call of the underlying writer.
    pub(super) fn write(&mut self, records: &[R]) -> io::Result<()> {
        self.text.clear();
        for record in records {
            let Some(sample) = record.sample() else {
                self.text.extend_from_slice(self.invalid_row.as_bytes());
                continue;
            };
            let (at, ids) = (sample.location, sample.dispatch);
            self.text.push(b'1');
            self.cells([at.code_object, at.offset, ids.id, ids.internal, ids.external]);
            self.cells([sample.exec_mask, sample.timestamp]);
            self.cells(sample.workgroup.map(u64::from));
            self.cells([sample.wave_in_group.into(), sample.hw_id]);
            if let Some(state) = record.wave_state() {
                self.cells([state.issued.into(), state.instruction_type as u64]);
                self.cells([state.wave_count.into(), state.snapshot.into()]);
            }
            self.text.push(b'\n');
        }
        self.out.write_all(&self.text)
    }

    fn cells<const N: usize>(&mut self, values: [u64; N]) {
        for value in values {
            self.text.push(b',');
            self.text.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
        }
    }
}
