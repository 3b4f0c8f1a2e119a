//! The events of our own Chrome export, which has GPU work on invented threads.

use super::{any_writer::describe, event::Event, ids};
use crate::{
    export::TRUST_SLICE,
    import::{
        Cause,
        event_types::{Class, transfer},
        json::Raw,
        trace::{FileTime, Relations, Trace, WorkDescription},
    },
};
use rocsys_trace_schema::{Counter, Extent, KernelShape, Operation, graph_named};
use std::ops::Range;

pub(super) fn is_statement_of_trust(event: &Event<'_>) -> bool {
    event.name.unquoted() == TRUST_SLICE.as_bytes()
}

pub(super) fn counter(event: &Event<'_>, unit: &str) -> Counter {
    let title = event.name.text().into_owned();
    let index = title.split_once('[').and_then(|(_, rest)| rest.split_once(']')?.0.parse().ok());
    let device = index.filter(|_| title.starts_with("GPU"));
    let (name, unit) = (event.category.text().into(), unit.into());
    Counter { device, name, title, unit, ..Counter::default() }
}

/// Tells whether the event needs no more handling.
pub(super) fn add(
    phase: u8,
    time: Range<FileTime>,
    event: &Event<'_>,
    trace: &mut Trace,
) -> Result<bool, Cause> {
    let (category, name) = (event.category.text(), event.name.text());
    let mut arguments = Vec::new();
    event.args.for_each_member(|key, value| arguments.push((key, value)));
    let get = |name: &str| {
        arguments.iter().find(|(key, _)| *key == name.as_bytes()).map_or(Raw::default(), |it| it.1)
    };
    let number = |name: &str| get(name).unsigned::<u64>().unwrap_or(0);
    let relations = Relations {
        correlation: number("corr_id"),
        is_unfinished: number("unfinished") > 0,
        ..Relations::default()
    };
    match (phase, &*category) {
        // Launch arrows are not needed, since the correlation ids give the same links.
        (b's' | b'f', _) => return Ok(name == "launch"),
        (b'X', _) if is_statement_of_trust(event) => {
            let losses =
                ["events_dropped", "gpu_records_missing", "processes_untraced", "cut_short"];
            let is_lossy = losses.into_iter().any(|key| number(key) > 0);
            trace.add_exported_remarks(is_lossy, get("remarks").text().lines());
        }
        (b'X', "rocm_hip_stream" | "rocm_kernel_dispatch" | "rocm_memory_copy") => {
            let is_kernel = get("kernel_id").is_present() || !name.starts_with("MEMORY_");
            let whole = graph_named(&name);
            let (name, operation) = if whole.is_some() {
                (&*name, Operation::Graph)
            } else if is_kernel {
                let shape = extent(get("grid_size")).zip(extent(get("workgroup_size")));
                let shared_bytes = number("group_segment_size");
                let shape = shape.map(|(grid, workgroup)| KernelShape {
                    grid,
                    workgroup,
                    shared_bytes,
                    resources: None,
                });
                (&*name, Operation::Kernel { symbol: &*name, shape })
            } else {
                transfer(&name, number("bytes"), [0; 2])
            };
            let (device, stream) = (number("device") as u32, number("stream_id") as u32);
            let (queue, graph) = (number("queue"), whole.unwrap_or(number("graph") as u32));
            let work = WorkDescription { name, operation, device, queue, stream, graph };
            let process = ids::process(event, &mut trace.places)?;
            trace.gpu_work(Some(process), time, &work, relations)?;
        }
        (b'X', _) => {
            let thread = ids::thread(event, &mut trace.places)?;
            let process =
                &mut trace.places.processes[trace.places.threads[thread.index()].process.index()];
            if let Some((program, rank)) = process.name.split_once(" (rank ") {
                (process.rank, process.name) =
                    (rank.trim_end_matches(')').parse().ok(), program.into());
            }
            let class =
                Class::of_ours(&category, &name, &process.name, get("collective").is_string());
            let is_wanted =
                |key: &str| !["begin_ns", "end_ns", "corr_id", "unfinished"].contains(&key);
            let description = describe(class, &name, &[event.args], is_wanted, trace)?;
            trace.slice(thread, time, description, relations)?;
        }
        _ => return Ok(false),
    }
    Ok(true)
}

fn extent(value: Raw<'_>) -> Option<Extent> {
    let numbers = value.0.split(|byte| !byte.is_ascii_digit()).filter_map(|it| Raw(it).unsigned());
    Some(Extent(Vec::from_iter(numbers).try_into().ok()?))
}
