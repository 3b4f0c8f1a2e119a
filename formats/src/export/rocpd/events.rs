//! The sink of one run, and the rows of its slices.

use super::{
    RocpdWriter, gpu,
    places::{Place, Places},
    sampled,
    store::{Id, Table, row},
};
use crate::export::json_value::write_json;
use foldhash::HashMap;
use rocsys_trace_schema::{
    Ending, GpuWork, Name, NameCache, Nanos, Reading, RecentCalls, Roles, Run, Sample, Sink, Slice,
    SliceId, Value,
};
use std::io::{self, Write};

/// Takes the events of one run into a [`RocpdWriter`].
pub(super) struct RocpdSink<'a> {
    pub(super) writer: &'a mut RocpdWriter,
    pub(super) run: &'a Run,
    pub(super) places: Places<'a>,
    pub(super) gpu: gpu::State,
    pub(super) sampled: sampled::State,
    /// The `parent_stack_id` of each GPU call, which its work shares.
    pub(super) call_parents: RecentCalls<u64>,
    /// The `stack_id`s of each thread's open slices.
    open: Vec<Vec<u64>>,
    first_stack_id: u64,
    names: NameCache<Id>,
    categories: HashMap<String, Id>,
    value_text: Vec<u8>,
}

/// A row of `rocpd_event`.
pub(super) struct Event<'a> {
    pub category: &'a str,
    pub stack_id: u64,
    pub parent_stack_id: u64,
    pub call_stack: &'a str,
    pub line_info: &'a str,
    pub extra: &'a str,
}

impl<'a> Event<'a> {
    pub(super) fn new(category: &'a str, stack_id: u64, parent_stack_id: u64) -> Self {
        Self { category, stack_id, parent_stack_id, call_stack: "{}", line_info: "{}", extra: "{}" }
    }
}

/// The `extdata` of a region with these facts. If it has any, `rocpd convert` demands a message and
/// an operation too, and names the region after the message.
pub(super) fn region_extra(name: &str, mut facts: serde_json::Value) -> String {
    facts["message"] = name.into();
    facts["operation"] = "".into();
    facts.to_string()
}

impl<'a> RocpdSink<'a> {
    pub(super) fn new(writer: &'a mut RocpdWriter, run: &'a Run) -> io::Result<Self> {
        let first_stack_id = writer.last_stack_id + 1;
        writer.last_stack_id = writer.last_stack_id.saturating_add(run.slice_id_limit);
        let mut sink = Self {
            places: Places::write(writer, run)?,
            writer,
            run,
            gpu: gpu::State::default(),
            sampled: sampled::State::default(),
            call_parents: RecentCalls::default(),
            open: vec![Vec::new(); run.threads.len()],
            first_stack_id,
            names: NameCache::default(),
            categories: HashMap::default(),
            value_text: Vec::new(),
        };
        sink.add_counters()?;
        Ok(sink)
    }

    /// Unlike a correlation id, this is unique across the processes of a database.
    pub(super) fn stack_id(&self, slice: SliceId) -> u64 {
        self.first_stack_id.wrapping_add(slice.0)
    }

    pub(super) fn name(&mut self, name: &Name) -> io::Result<Id> {
        if let Some(id) = self.names.get(name) {
            return Ok(id);
        }
        let id = self.writer.store.string(name)?;
        self.names.insert(name, id);
        Ok(id)
    }

    pub(super) fn add_event(&mut self, event: Event<'_>) -> io::Result<Id> {
        let Event { category, stack_id, parent_stack_id, call_stack, line_info, extra } = event;
        let store = &mut self.writer.store;
        let category = match self.categories.get(category) {
            Some(&id) => id,
            None => *self.categories.entry(category.to_owned()).or_insert(store.string(category)?),
        };
        let row = row![category, stack_id, parent_stack_id, 0u32, call_stack, line_info, extra];
        store.add(Table::Event, row)
    }

    fn add_args(&mut self, slice: &Slice, event: Id) -> io::Result<()> {
        const TEXT: &str = "const char*";
        let has_message = slice.roles.intersects(Roles::INSTANT | Roles::OVERLAPS);
        if has_message {
            self.writer
                .store
                .add(Table::Arg, row![event, 0u32, TEXT, "message", &*slice.name, "{}"])?;
        }
        for (arg, position) in
            slice.args.iter().chain(slice.results()).zip(u32::from(has_message)..)
        {
            let kind = match arg.value {
                Value::Signed(_) => "int64_t",
                Value::Unsigned(_) => "uint64_t",
                Value::Pointer(_) => "void*",
                Value::Extent(_) => "dim3",
                Value::Float(_) => "double",
                Value::Text(_) => TEXT,
                Value::List(_) => "list",
            };
            let extra = match &*arg.name {
                "stream" | "hStream" => &format!(r#"{{"stream_id":{}}}"#, self.stream_of(slice)?),
                _ => "{}",
            };
            self.value_text.clear();
            match arg.value {
                Value::List(_) => write_json(&mut self.value_text, &arg.value.borrowed())?,
                // `Debug` uses an exponent where `Display` would write hundreds of digits.
                Value::Float(number) => write!(self.value_text, "{number:?}")?,
                _ => write!(self.value_text, "{}", arg.value)?,
            }
            let text = str::from_utf8(&self.value_text).map_err(io::Error::other)?;
            let row = row![event, position, kind, &*arg.name, text, extra];
            self.writer.store.add(Table::Arg, row)?;
        }
        Ok(())
    }
}

impl Sink for RocpdSink<'_> {
    fn begin(&mut self, slice: &Slice) -> io::Result<()> {
        if !slice.on_lane {
            let stack_id = self.stack_id(slice.id);
            let open = &mut self.open[slice.thread.index()];
            self.call_parents.note(slice, open.last().copied().unwrap_or(0));
            open.push(stack_id);
        }
        Ok(())
    }

    fn end(&mut self, slice: &Slice, end: Nanos, ending: Ending) -> io::Result<()> {
        let mut parent = 0;
        if !slice.on_lane {
            let open = &mut self.open[slice.thread.index()];
            open.pop();
            parent = open.last().copied().unwrap_or(0);
        }
        let mut facts = serde_json::Map::new();
        facts.extend(ending.remark().map(|remark| ("ending".into(), remark.into())));
        let cause = slice.link.as_ref().map(|link| self.stack_id(link.slice));
        facts.extend(cause.map(|stack_id| ("cause_stack_id".into(), stack_id.into())));
        let extra = (!facts.is_empty()).then(|| region_extra(&slice.name, facts.into()));
        let event = self.add_event(Event {
            extra: extra.as_deref().unwrap_or("{}"),
            ..Event::new(slice.category(), self.stack_id(slice.id), parent)
        })?;
        let name = self.name(&slice.name)?;
        let Place { node, process, thread } = self.places.thread(slice.thread);
        let row = row![node, process, thread, slice.begin, end, name, event];
        self.writer.store.add(Table::Region, row)?;
        self.add_args(slice, event)?;
        if slice.roles.intersects(Roles::ALLOCATES | Roles::FREES) && ending == Ending::Normal {
            self.add_allocation(slice, end, parent)?;
        }
        Ok(())
    }

    fn gpu_work(&mut self, work: &GpuWork) -> io::Result<()> {
        self.add_gpu_work(work)
    }

    fn sample(&mut self, sample: &Sample<'_>) -> io::Result<()> {
        self.add_sample(sample)
    }

    fn reading(&mut self, reading: &Reading) -> io::Result<()> {
        self.add_reading(reading)
    }
}
