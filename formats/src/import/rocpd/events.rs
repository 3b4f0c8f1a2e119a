//! The regions, kernels and copies of a database.

use super::{Fault, Places, Tables, Values, sampled::SAMPLE_CATEGORIES};
use crate::import::{
    event_types::Class,
    rocprofv3::{MemoryCopy, add_work},
    trace::{Argument, Relations, Trace, WorkDescription},
};
use rocsys_trace_schema::{Extent, KernelResources, KernelShape, Operation, Value, graph_named};

/// The number that ties a call to its work, which writers store as the id of the call's stack.
const CORRELATION: &str = "coalesce(nullif(e.stack_id, 0), e.correlation_id)";
/// The graph that a piece of work is part of, which only our own databases have.
const GRAPH: &str =
    r#"iif(e.extdata like '{"graph":%', cast(substr(e.extdata, 10) as integer), 0)"#;

/// Adds the work of a row that starts with its process, times and correlation.
fn add(
    row: &Values<'_, '_>,
    work: &WorkDescription<'_>,
    places: &Places,
    trace: &mut Trace,
) -> Result<(), Fault> {
    let (time, correlation) = (row.number(1)..row.number(2), row.number(3) as u64);
    match places.processes.get(&row.number(0)) {
        Some(&process) => add_work(trace, process, time, work, correlation)?,
        None => trace.unreadable_events += 1,
    }
    Ok(())
}

pub(super) fn read_kernels(
    tables: &Tables<'_>,
    places: &Places,
    trace: &mut Trace,
) -> Result<(), Fault> {
    let query = format!(
        "select k.pid, k.start, k.\"end\", {CORRELATION}, k.agent_id, k.queue_id, k.stream_id,
                s.display_name, s.kernel_name, grid_size_x, grid_size_y, grid_size_z,
                workgroup_size_x, workgroup_size_y, workgroup_size_z, k.group_segment_size,
                s.sgpr_count, s.arch_vgpr_count, s.accum_vgpr_count, k.private_segment_size,
                {GRAPH}
         from <kernel_dispatch> k left join <event> e on e.id = k.event_id
         left join <info_kernel_symbol> s on s.id = k.kernel_id"
    );
    tables.for_each(&query, |row| {
        let extent = |first: usize| Extent([0, 1, 2].map(|axis| row.number(first + axis) as u64));
        let resources = row.optional(16).map(|scalar_registers| KernelResources {
            scalar_registers: scalar_registers as u32,
            vector_registers: row.number(17) as u32,
            accumulator_registers: row.number(18) as u32,
            scratch_bytes: row.number(19) as u32,
        });
        let shared_bytes = row.number(15) as u64;
        let shape = KernelShape { grid: extent(9), workgroup: extent(12), shared_bytes, resources };
        let shape = Some(shape).filter(|shape| shape.grid != Extent::default());
        let (name, symbol) = (row.text(7), row.text(8));
        let [name, symbol] = [&name, &symbol].map(|it| it.trim_end_matches(".kd"));
        let work = WorkDescription {
            name: [name, symbol]
                .into_iter()
                .find(|it| !it.is_empty())
                .unwrap_or("(unknown kernel)"),
            operation: match graph_named(name) {
                Some(_) => Operation::Graph,
                None => Operation::Kernel { symbol, shape },
            },
            graph: row.number(20) as u32,
            device: places.gpus.get(&row.number(4)).copied().unwrap_or(0),
            queue: row.number(5) as u64,
            stream: row.number(6) as u32,
        };
        add(&row, &work, places, trace)
    })
}

pub(super) fn read_copies(
    tables: &Tables<'_>,
    places: &Places,
    trace: &mut Trace,
) -> Result<(), Fault> {
    let query = format!(
        "select c.pid, c.start, c.\"end\", {CORRELATION}, n.string, c.size, c.src_address,
                c.dst_address, c.src_agent_id, c.dst_agent_id, c.stream_id, {GRAPH}
         from <memory_copy> c left join <event> e on e.id = c.event_id
         left join <string> n on n.id = c.name_id"
    );
    tables.for_each(&query, |row| {
        let copy = MemoryCopy {
            name: &row.text(4),
            bytes: row.number(5) as u64,
            addresses: [6, 7].map(|column| row.number(column) as u64),
            gpus: [8, 9].map(|column| places.gpus.get(&row.optional(column)?).copied()),
            stream: row.number(10) as u32,
        };
        add(
            &row,
            &WorkDescription { graph: row.number(11) as u32, ..copy.description() },
            places,
            trace,
        )
    })
}

/// A database has all values as text.
fn value_of<'a>(declared_type: &str, text: &'a str) -> Value<&'a str> {
    let pointer = || u64::from_str_radix(text.strip_prefix("0x")?, 16).ok().map(Value::Pointer);
    let float = || text.parse().ok().filter(|it: &f64| it.is_finite()).map(Value::Float);
    let whole = text.parse().map(Value::Unsigned).or_else(|_| text.parse().map(Value::Signed));
    let number = whole.ok().or_else(pointer).or_else(float);
    number.filter(|_| !declared_type.contains("char")).unwrap_or(Value::Text(text))
}

pub(super) fn read_regions(
    tables: &Tables<'_>,
    places: &Places,
    trace: &mut Trace,
) -> Result<(), Fault> {
    // No index leads from an event to its arguments, so both are read in the order of events.
    let mut query = tables
        .prepare("select event_id, name, type, value from <arg> order by event_id, position")?;
    let mut all_arguments = query
        .query_map([], |row| {
            Ok((
                Values(row).number(0),
                [1, 2, 3].map(|column| Values(row).text(column).into_owned()),
            ))
        })?
        .peekable();
    let query = format!(
        "select r.tid, r.start, r.\"end\", {CORRELATION}, r.event_id, n.string, c.string, e.extdata,
                e.parent_stack_id
         from <region> r left join <event> e on e.id = r.event_id
         left join <string> n on n.id = r.name_id left join <string> c on c.id = e.category_id
         where coalesce(c.string, '') not in {SAMPLE_CATEGORIES} order by r.event_id"
    );
    let mut texts = Vec::new();
    tables.for_each(&query, |row| {
        texts.clear();
        let is_due =
            |it: &Result<(i64, _), _>| it.as_ref().map_or(true, |it| it.0 <= row.number(4));
        while let Some((event, argument)) = all_arguments.next_if(is_due).transpose()? {
            texts.extend((event == row.number(4) && argument[0] != "message").then_some(argument));
        }
        let Some(&thread) = places.threads.get(&row.number(0)) else {
            trace.unreadable_events += 1;
            return Ok(());
        };
        let arguments: Vec<Argument<'_>> =
            texts.iter().map(|[name, kind, value]| (&**name, value_of(kind, value))).collect();
        let (function, category, extra) = (row.text(5), row.text(6), row.json(7));
        let message = extra.get("message").text();
        let name = if message.is_empty() { &function } else { &message };
        let program =
            &trace.places.processes[trace.places.threads[thread.index()].process.index()].name;
        let is_collective = arguments.iter().any(|(name, _)| *name == "collective");
        let class = match places.is_ours {
            true => Class::of_ours(&category, name, program, is_collective),
            false if category == Class::ROOT.category && name == program && row.number(8) == 0 => {
                Class::ROOT
            }
            false => Class::of_rocm_call(&category, &function, name),
        };
        let description = trace.descriptions.of_class(class, name, &arguments)?;
        let is_unfinished = extra.get("ending").unquoted() == b"unfinished";
        let relations =
            Relations { correlation: row.number(3) as u64, is_unfinished, ..Relations::default() };
        Ok(trace.slice(thread, row.number(1)..row.number(2), description, relations)?)
    })
}

pub(super) fn report_skipped_allocations(
    tables: &Tables<'_>,
    places: &Places,
    trace: &mut Trace,
) -> Result<(), Fault> {
    // In a database that rocsys wrote, these rows only repeat the arguments of the calls.
    tables.for_each("select count(*) from <memory_allocate>", |row| {
        trace.leave_out("memory_allocation", if places.is_ours { 0 } else { row.number(0) as u64 });
        Ok(())
    })
}
