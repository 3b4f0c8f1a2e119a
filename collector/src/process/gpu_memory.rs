//! The counters of the GPU memory that a framework's allocator reports.

use super::Output;
use foldhash::HashMap;
use rocsys_runtime::record::GpuMemory;
use rocsys_trace_schema::{Counter, CounterId, Nanos, ProcessId, Reading};

/// The counters of allocated and of reserved bytes, for each GPU.
#[derive(Default)]
pub(super) struct MemoryCounters(HashMap<u32, [CounterId; 2]>);

impl MemoryCounters {
    pub(super) fn record(
        &mut self,
        process: ProcessId,
        totals: GpuMemory,
        time: Nanos,
        output: &mut Output,
    ) {
        if !output.slices.covers(time) || output.filter.hides_category("pytorch_memory") {
            return;
        }
        let (device, recorder) = (totals.device as u32, &mut output.recorder);
        let counters = self.0.entry(device).or_insert_with(|| {
            [("gpu_memory_allocated", "Allocated"), ("gpu_memory_reserved", "Reserved")].map(
                |(name, title)| {
                    recorder.add_counter(Counter {
                        tid: None,
                        process,
                        device: Some(device),
                        name: name.into(),
                        title: format!("GPU Memory {title} [{device}]"),
                        unit: "bytes".into(),
                    })
                },
            )
        });
        for (&counter, bytes) in counters.iter().zip([totals.allocated, totals.reserved]) {
            recorder.reading(Reading { counter, time, value: bytes as f64 });
        }
    }
}
