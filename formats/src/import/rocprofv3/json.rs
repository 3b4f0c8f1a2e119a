//! Reads `<pid>_results.json`, which has an entry for each process.

use super::{
    Call, MemoryCopy, PRODUCER, add_work, set_origin,
    tables::{Tables, handle},
};
use crate::import::{
    Cause, Format,
    input::Input,
    json::{JsonReader, Raw, Stop, members},
    trace::{BlobId, Trace, WorkDescription},
};
use rocsys_trace_schema::{
    Extent, Host, KernelResources, KernelShape, Operation, ProcessId, ThreadId, sortable_record,
    sorter::Sorter,
};
use std::io;

const ROOT_KEY: &str = "rocprofiler-sdk-tool";
/// The keys of an entry that its records need.
const TABLE_KEYS: [&str; 4] = ["metadata", "agents", "strings", "kernel_symbols"];

pub(in crate::import) const JSON: &Format = &Format {
    recognises: |head| {
        let first_key = head.trim_ascii_start().strip_prefix(b"{").map(<[u8]>::trim_ascii_start);
        first_key.and_then(|it| it.get(1..)).is_some_and(|it| it.starts_with(ROOT_KEY.as_bytes()))
    },
    read,
    run_name: |name| name.trim_end_matches(".gz").strip_suffix("results.json"),
};

members! {
    struct Record {
        kind: b"kind",
        operation: b"operation",
        thread: b"thread_id",
        correlation: b"correlation_id",
        begin: b"start_timestamp",
        end: b"end_timestamp",
        stream: b"stream_id",
        dispatch: b"dispatch_info",
        bytes: b"bytes",
        source: b"src_agent_id",
        destination: b"dst_agent_id",
    }
}

members! {
    struct Dispatch {
        agent: b"agent_id",
        queue: b"queue_id",
        kernel: b"kernel_id",
        scratch_bytes: b"private_segment_size",
        shared_bytes: b"group_segment_size",
        workgroup: b"workgroup_size",
        grid: b"grid_size",
    }
}

// Markers and their messages are in two lists of any length, which are joined by correlation.
sortable_record! {
    struct Message {
        correlation: u64,
        text: BlobId,
    }
}

sortable_record! {
    struct Marker {
        correlation: u64,
        begin: u64,
        end: u64,
        thread: ThreadId,
        kind: u32,
        operation: u32,
    }
}

/// The entry of one process.
struct Entry {
    tables: Tables,
    tables_read: usize,
    messages: Sorter<Message>,
    markers: Sorter<Marker>,
    /// Whether its records came before its tables, as in a file that was saved with sorted keys.
    needs_second_pass: bool,
}

fn read(input: &Input<'_>, trace: &mut Trace) -> Result<(), Cause> {
    set_origin(trace, PRODUCER, Host::default());
    let (mut json, mut entries) = (JsonReader::new(input.text()?), Vec::new());
    let outcome = for_each_key(&mut json, |json, position, key| {
        entries.resize_with(entries.len().max(position + 1), || Entry::new(trace));
        entries[position].read_member(json, key, trace)
    });
    json.finish(outcome, trace)?;
    if entries.iter().any(|entry| entry.needs_second_pass) {
        let outcome =
            for_each_key(&mut JsonReader::new(input.text()?), |json, position, key| match entries
                .get_mut(position)
                .filter(|it| it.needs_second_pass)
            {
                Some(entry) if key == "buffer_records" => entry.read_buffers(json, trace),
                _ => json.skip().map(drop),
            });
        // The first pass has already reported a file that is cut off or is not valid JSON.
        if let Err(Stop::Failed(cause)) = outcome {
            return Err(cause);
        }
    }
    entries.into_iter().try_for_each(|entry| Ok(entry.add_markers(trace)?))
}

/// Calls `member` with the position of each entry that has keys, and each of those, to read its value.
fn for_each_key(
    json: &mut JsonReader<'_>,
    mut member: impl FnMut(&mut JsonReader<'_>, usize, &str) -> Result<(), Stop>,
) -> Result<(), Stop> {
    const MAX_ENTRIES: usize = 4096;
    json.for_each_member(|json, key| {
        if key != ROOT_KEY {
            return json.skip().map(drop);
        } else if !json.enter(b'[')? {
            return json.for_each_member(|json, key| member(json, 0, key));
        }
        for position in 0..MAX_ENTRIES {
            if !json.has_item()? {
                return Ok(());
            }
            json.for_each_member(|json, key| member(json, position, key))?;
        }
        Err(Cause::PastLimit(format!("more processes than the limit of {MAX_ENTRIES}")).into())
    })
}

/// Gives each item of the next value to `read`, which tells whether it could read that.
fn read_list(
    json: &mut JsonReader<'_>,
    trace: &mut Trace,
    mut read: impl FnMut(Raw<'_>, &mut Trace) -> Result<bool, Cause>,
) -> Result<(), Stop> {
    if !json.enter(b'[')? {
        return json.skip().map(drop);
    }
    while json.has_item()? {
        let outcome = json.item(|scanner| Ok(read(scanner.present_value()?, trace)))?;
        trace.unreadable_events += u64::from(!outcome.transpose()?.unwrap_or(false));
    }
    Ok(())
}

fn extent(size: Raw<'_>) -> Extent {
    let mut extent = [0; 3];
    size.for_each_member(|key, value| {
        if let &[axis @ b'x'..=b'z'] = key {
            extent[usize::from(axis - b'x')] = value.unsigned().unwrap_or(0);
        }
    });
    Extent(extent)
}

impl Entry {
    fn new(trace: &Trace) -> Self {
        let (messages, markers) = (Sorter::new(&trace.store), Sorter::new(&trace.store));
        Self {
            tables: Tables::default(),
            tables_read: 0,
            messages,
            markers,
            needs_second_pass: false,
        }
    }

    fn read_member(
        &mut self,
        json: &mut JsonReader<'_>,
        key: &str,
        trace: &mut Trace,
    ) -> Result<(), Stop> {
        let Self { tables, messages, .. } = self;
        let mut read_table =
            |json: &mut JsonReader<'_>, trace: &mut _, read: fn(&mut Tables, Raw<'_>)| {
                read_list(json, trace, |row, _| {
                    read(tables, row);
                    Ok(true)
                })
            };
        match key {
            "agents" => read_table(json, trace, Tables::read_agent)?,
            "kernel_symbols" => read_table(json, trace, Tables::read_kernel)?,
            "strings" => json.for_each_member(|json, key| match key {
                "buffer_records" => read_table(json, trace, Tables::read_kind),
                "marker_api" => read_list(json, trace, |message, trace| {
                    let Some(correlation) = message.get("key").unsigned() else { return Ok(false) };
                    let text = trace.descriptions.keep(message.get("value").0)?;
                    Ok(messages.push(Message { correlation, text }).map(|()| true)?)
                }),
                _ => json.skip().map(drop),
            })?,
            "metadata" => json.value(|metadata| self.tables.read_metadata(metadata, trace))??,
            "buffer_records" if self.tables_read >= TABLE_KEYS.len() => {
                self.read_buffers(json, trace)?
            }
            "callback_records" => {
                json.for_each_member(|json, key| {
                    json.skip().map(|count| trace.leave_out(key, count))
                })?;
            }
            _ => {
                self.needs_second_pass |= key == "buffer_records";
                json.skip()?;
            }
        }
        self.tables_read += usize::from(TABLE_KEYS.contains(&key));
        Ok(())
    }

    fn read_buffers(&mut self, json: &mut JsonReader<'_>, trace: &mut Trace) -> Result<(), Stop> {
        let process = self.tables.add_process(trace)?;
        json.for_each_member(|json, key| {
            if !key.ends_with("_api") && key != "kernel_dispatch" && key != "memory_copy" {
                return json.skip().map(|count| trace.leave_out(key, count));
            }
            read_list(json, trace, |item, trace| {
                let mut record = Record::default();
                item.for_each_member(|key, value| record.set(key, value));
                self.add(key, &record, process, trace)
            })
        })
    }

    fn add(
        &mut self,
        list: &str,
        record: &Record<'_>,
        process: ProcessId,
        trace: &mut Trace,
    ) -> Result<bool, Cause> {
        let (Some(begin), Some(end)) = (record.begin.signed(), record.end.signed()) else {
            return Ok(false);
        };
        let correlation = record.correlation.get("internal").unsigned().unwrap_or(0);
        let [kind, operation] =
            [record.kind, record.operation].map(|it| it.unsigned().unwrap_or(0u32));
        let names = self.tables.names(kind as usize, operation as usize);
        let stream = handle(record.stream) as u32;
        if list == "kernel_dispatch" {
            let mut dispatch = Dispatch::default();
            record.dispatch.for_each_member(|key, value| dispatch.set(key, value));
            let work = self.describe_kernel(&dispatch, stream);
            add_work(trace, process, begin..end, &work, correlation)?;
        } else if list == "memory_copy" {
            let gpus = [record.source, record.destination].map(|agent| self.tables.gpu(agent));
            let (name, bytes) = (names.map_or("", |it| it.1), record.bytes.unsigned().unwrap_or(0));
            let copy = MemoryCopy { name, bytes, addresses: [0; 2], gpus, stream };
            add_work(trace, process, begin..end, &copy.description(), correlation)?;
        } else {
            let Some((category, function)) = names else { return Ok(false) };
            let thread =
                trace.places.thread(self.tables.pid, record.thread.signed().unwrap_or(0))?;
            if list == "marker_api" {
                let (begin, end) = (begin as u64, end as u64);
                self.markers.push(Marker { correlation, begin, end, thread, kind, operation })?;
            } else {
                Call { category, function, name: function, correlation }.add(
                    thread,
                    begin..end,
                    trace,
                )?;
            }
        }
        Ok(true)
    }

    fn describe_kernel(&self, dispatch: &Dispatch<'_>, stream: u32) -> WorkDescription<'_> {
        let kernel = dispatch.kernel.unsigned().and_then(|id: u64| self.tables.kernels.get(&id));
        let scratch_bytes = dispatch.scratch_bytes.unsigned().unwrap_or(0);
        let shape = Some(KernelShape {
            grid: extent(dispatch.grid),
            workgroup: extent(dispatch.workgroup),
            shared_bytes: dispatch.shared_bytes.unsigned().unwrap_or(0),
            resources: kernel.map(|it| KernelResources { scratch_bytes, ..it.resources }),
        });
        let (name, symbol) = kernel.map_or(("(unknown kernel)", ""), |it| (&it.name, &it.symbol));
        let (device, queue) =
            (self.tables.gpu(dispatch.agent).unwrap_or(0), handle(dispatch.queue));
        WorkDescription {
            graph: 0,
            name,
            operation: Operation::Kernel { symbol, shape },
            device,
            queue,
            stream,
        }
    }

    fn add_markers(self, trace: &mut Trace) -> io::Result<()> {
        let mut messages = self.messages.finish()?.cursor()?;
        let mut markers = self.markers.finish()?.cursor()?;
        while let Some(marker) = markers.next_if(|_| true)? {
            let Marker { correlation, begin, end, thread, kind, operation } = marker;
            while messages.next_if(|it| it.correlation < correlation)?.is_some() {}
            let message = messages.peek().filter(|it| it.correlation == correlation);
            let message = message.map(|it| trace.descriptions.kept(it.text)).transpose()?;
            let (category, function) =
                self.tables.names(kind as usize, operation as usize).unwrap_or_default();
            let name = &message.as_deref().map_or(function.into(), |text| Raw(text).text());
            Call { category, function, name, correlation }.add(
                thread,
                begin as i64..end as i64,
                trace,
            )?;
        }
        Ok(())
    }
}
