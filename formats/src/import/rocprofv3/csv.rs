//! Reads the CSV files of one process, such as `<pid>_kernel_trace.csv`. Any one of them stands for all.

use super::{Call, MemoryCopy, PRODUCER, add_work, set_origin};
use crate::import::{
    Cause, Format,
    input::{self, Input, Text},
    trace::{FileTime, Trace, WorkDescription},
};
use csv::{ByteRecord, ReaderBuilder, Trim};
use foldhash::HashMap;
use rocsys_trace_schema::{Device, Extent, Host, KernelResources, KernelShape, Operation};
use std::{
    borrow::Cow,
    collections::BTreeMap,
    fs,
    io::{self, Read, Take},
    ops::Range,
    path::{Path, PathBuf},
    str::FromStr,
};

const MAX_ROW_MIB: u64 = 64;
/// How the names of a process's files end, in the order in which they are read.
const KINDS: [&str; 12] = [
    "agent_info",
    "hip_api_trace",
    "hsa_api_trace",
    "marker_api_trace",
    "rccl_api_trace",
    "rocdecode_api_trace",
    "rocjpeg_api_trace",
    "kernel_trace",
    "counter_collection",
    "memory_copy_trace",
    "memory_allocation_trace",
    "scratch_memory_trace",
];
/// The key of the one process in [`Places`](crate::import::trace::Places), whose pid only some rows have.
const PROCESS: i64 = 0;

pub(in crate::import) const CSV: &Format = &Format {
    recognises: |head| delimiter(head).is_some(),
    read,
    run_name: |name| split_name(name).map(|(run, _)| run),
};

/// What separates the columns, if `head` starts with the titles of one of the files.
fn delimiter(head: &[u8]) -> Option<u8> {
    let titles = head.trim_ascii_start().split(|byte| matches!(byte, b'\r' | b'\n')).next()?;
    let text = String::from_utf8_lossy(titles).to_ascii_lowercase();
    let has = |columns: [&str; 2]| columns.iter().all(|column| text.contains(column));
    let is_known = has(["correlation_id", "start_timestamp"]) || has(["node_id", "agent_type"]);
    let is_json = text.starts_with(['{', '[']);
    titles.iter().copied().find(|byte| b",;\t|".contains(byte)).filter(|_| is_known && !is_json)
}

/// The part of a file's name that all files of its process have, and its position in [`KINDS`].
fn split_name(name: &str) -> Option<(&str, usize)> {
    let stem = name.trim_end_matches(".gz").strip_suffix(".csv")?;
    KINDS.iter().zip(0..).find_map(|(kind, position)| Some((stem.strip_suffix(kind)?, position)))
}

fn files_of_process(path: &Path) -> io::Result<Vec<PathBuf>> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let Some((run, kind)) = split_name(&name) else { return Ok(vec![path.into()]) };
    let mut files = BTreeMap::from([(kind, path.to_owned())]);
    for entry in fs::read_dir(path.with_file_name("."))? {
        let name = entry?.file_name();
        if let Some((_, kind)) = split_name(&name.to_string_lossy()).filter(|it| it.0 == run) {
            files.entry(kind).or_insert_with(|| path.with_file_name(&name));
        }
    }
    Ok(files.into_values().collect())
}

struct Row<'a> {
    /// By title, in lower case.
    columns: &'a HashMap<String, usize>,
    fields: &'a ByteRecord,
}

/// pandas adds a point and a zero to the numbers of some columns.
fn whole_number<T: FromStr>(text: &str) -> Option<T> {
    text.strip_suffix(".0").unwrap_or(text).parse().ok()
}

impl Row<'_> {
    fn has(&self, column: &str) -> bool {
        self.columns.contains_key(column)
    }

    fn text(&self, column: &str) -> Cow<'_, str> {
        let field = self.columns.get(column).and_then(|&place| self.fields.get(place));
        String::from_utf8_lossy(field.unwrap_or_default())
    }

    /// 0 if there is no such column.
    fn number(&self, column: &str) -> u64 {
        whole_number(&self.text(column)).unwrap_or(0)
    }

    /// Files of counters have one size where those of kernels have three.
    fn extent(&self, columns: [&str; 4]) -> Extent {
        let [total, axes @ ..] = columns;
        Extent(if self.has(total) {
            [self.number(total), 1, 1]
        } else {
            axes.map(|it| self.number(it))
        })
    }

    fn time(&self) -> Result<Range<FileTime>, Cause> {
        let time = |column| {
            let (text, line) =
                (self.text(column), self.fields.position().map_or(0, |it| it.line()));
            whole_number(&text).ok_or_else(|| {
                Cause::Invalid(format!(
                    "has the time {text:?} in line {line}, where whole nanoseconds belong; a \
                     spreadsheet rounds them, so use the files as rocprofv3 wrote them"
                ))
            })
        };
        Ok(time("start_timestamp")?..time("end_timestamp")?)
    }
}

#[derive(Default)]
struct Reader {
    /// Each with its logical node number.
    gpus: Vec<(u32, Device)>,
    has_agents: bool,
    has_kernels: bool,
    last_dispatch: Option<u64>,
}

fn read(input: &Input<'_>, trace: &mut Trace) -> Result<(), Cause> {
    set_origin(trace, PRODUCER, Host::default());
    let mut reader = Reader::default();
    for path in files_of_process(input.path)? {
        reader.read_file(&Input { path: &path, ..*input }, trace)?;
    }
    let process = trace.places.process(PROCESS)?;
    let process = &mut trace.places.processes[process.index()];
    process.devices = reader.gpus.into_iter().map(|(_, device)| device).collect();
    process.name = format!("process {}", process.pid);
    Ok(())
}

impl Reader {
    fn read_file(&mut self, input: &Input<'_>, trace: &mut Trace) -> Result<(), Cause> {
        let name = input.path.file_name().unwrap_or_default().to_string_lossy();
        let Some(delimiter) = delimiter(&input::head(input.path)?) else {
            trace
                .losses
                .push(format!("{name} is left out: it does not start with rocprofv3's titles"));
            return Ok(());
        };
        let mut builder = ReaderBuilder::new();
        builder.delimiter(delimiter).flexible(true).trim(Trim::All).has_headers(false);
        let mut rows = builder.from_reader(input.text()?.take(0));
        let (mut fields, mut columns) = (ByteRecord::new(), HashMap::default());
        let (mut left_out, mut is_row_short) = (0, false);
        while next_row(&mut rows, &mut fields, trace)? {
            if fields.iter().all(<[u8]>::is_empty) {
                continue;
            } else if columns.is_empty() {
                let titles =
                    fields.iter().map(|it| String::from_utf8_lossy(it).to_ascii_lowercase());
                columns.extend(titles.zip(0..).filter(|(title, _)| !title.is_empty()));
                continue;
            }
            let row = Row { columns: &columns, fields: &fields };
            trace.unreadable_events += u64::from(is_row_short);
            is_row_short = fields.len() < columns.len()
                || row.has("end_timestamp") && row.text("end_timestamp").is_empty();
            left_out += u64::from(!is_row_short && !self.add(&row, trace)?);
        }
        if is_row_short {
            trace.stop_early(format!("{name} is cut off"));
        }
        trace.leave_out(&format!("rows of {name}"), left_out);
        Ok(())
    }

    /// Adds a row. Returns false if the row has data that a recording cannot hold.
    fn add(&mut self, row: &Row<'_>, trace: &mut Trace) -> Result<bool, Cause> {
        let (process, correlation) = (trace.places.process(PROCESS)?, row.number("correlation_id"));
        let stream = row.number("stream_id") as u32;
        if row.has("process_id") {
            trace.places.processes[process.index()].pid = row.number("process_id") as u32;
        }
        if row.has("agent_type") {
            self.add_agent(row);
        } else if row.has("function") {
            let (category, name) = (&row.text("domain"), &row.text("function"));
            let thread = trace.places.thread(PROCESS, row.number("thread_id") as i64)?;
            Call { category, function: name, name, correlation }.add(thread, row.time()?, trace)?;
        } else if row.has("kernel_name") && row.text("kernel_name").is_empty() {
            trace.unreadable_events += 1;
        } else if row.has("kernel_name") {
            // A file of counters has a row for each counter of a kernel.
            let (has_counters, dispatch) =
                (row.has("counter_name"), Some(row.number("dispatch_id")));
            let is_repeated = has_counters && (self.has_kernels || self.last_dispatch == dispatch);
            (self.has_kernels, self.last_dispatch) = (self.has_kernels || !has_counters, dispatch);
            if !is_repeated {
                let (name, queue) = (row.text("kernel_name"), row.number("queue_id"));
                let name = name.trim_end_matches(".kd");
                let operation = Operation::Kernel { symbol: name, shape: Some(shape(row)) };
                let device = self.gpu(&row.text("agent_id")).unwrap_or(0);
                let work = WorkDescription { name, operation, device, queue, stream, graph: 0 };
                add_work(trace, process, row.time()?, &work, correlation)?;
            }
            return Ok(!has_counters);
        } else if row.has("direction") {
            let gpus =
                ["source_agent_id", "destination_agent_id"].map(|it| self.gpu(&row.text(it)));
            let (name, bytes) = (&row.text("direction"), row.number("bytes"));
            let copy = MemoryCopy { name, bytes, addresses: [0; 2], gpus, stream };
            add_work(trace, process, row.time()?, &copy.description(), correlation)?;
        } else if row.has("dispatch_id") {
            return Err(Cause::Invalid("has kernels, but not the column Kernel_Name".into()));
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn add_agent(&mut self, row: &Row<'_>) {
        self.has_agents = true;
        if row.text("agent_type") == "GPU" {
            let device = Device {
                index: self.gpus.len() as u32,
                node: row.number("node_id") as u32,
                architecture: row.text("name").into(),
                product: row.text("product_name").into(),
                ..Device::default()
            };
            self.gpus.push((row.number("logical_node_id") as u32, device));
        }
    }

    /// The index of an agent that is called `Agent 4`, `4`, `GPU 0` or `CPU 0`, if it is a GPU.
    fn gpu(&self, agent: &str) -> Option<u32> {
        let (kind, number) = agent.rsplit_once(' ').unwrap_or(("", agent));
        let number = number.parse().ok().filter(|_| kind != "CPU")?;
        if kind == "GPU" || !self.has_agents {
            return Some(number);
        }
        let by_logical_node = self.gpus.iter().find(|(logical, _)| *logical == number);
        let gpu = by_logical_node.or_else(|| self.gpus.iter().find(|(_, it)| it.node == number));
        gpu.map(|(_, device)| device.index)
    }
}

fn next_row(
    rows: &mut csv::Reader<Take<Text<'_>>>,
    fields: &mut ByteRecord,
    trace: &mut Trace,
) -> Result<bool, Cause> {
    rows.get_mut().set_limit(MAX_ROW_MIB << 20);
    match rows.read_byte_record(fields).map_err(csv::Error::into_kind) {
        _ if rows.get_ref().limit() == 0 => {
            Err(Cause::PastLimit(format!("a row longer than the limit of {MAX_ROW_MIB} MiB")))
        }
        Ok(has_row) => Ok(has_row),
        Err(csv::ErrorKind::Io(error)) if error.raw_os_error().is_some() => Err(error.into()),
        Err(_) => {
            trace.stop_early("a compressed file is cut off or damaged".into());
            Ok(false)
        }
    }
}

fn shape(row: &Row<'_>) -> KernelShape {
    // Releases before ROCm 7 have other titles for the sizes, and no registers.
    let either = |new, old| row.number(new).max(row.number(old));
    KernelShape {
        grid: row.extent(["grid_size", "grid_size_x", "grid_size_y", "grid_size_z"]),
        workgroup: row.extent([
            "workgroup_size",
            "workgroup_size_x",
            "workgroup_size_y",
            "workgroup_size_z",
        ]),
        shared_bytes: either("lds_block_size", "group_segment_size"),
        resources: row.has("vgpr_count").then(|| KernelResources {
            scalar_registers: row.number("sgpr_count") as u32,
            vector_registers: row.number("vgpr_count") as u32,
            accumulator_registers: row.number("accum_vgpr_count") as u32,
            scratch_bytes: either("scratch_size", "private_segment_size") as u32,
        }),
    }
}
