//! The CPU and memory counters of each traced process, from `/proc`.

use super::{MEGABYTE, Quantity, Source, Subject, Value, reread};
use foldhash::HashMap;
use rocsys_system::procfs::{self, Stat, StatField, Status};
use rocsys_trace_schema::ProcessId;
use std::{collections::BTreeMap, fs::File};

const fn quantity(name: &'static str, title: &'static str, unit: &'static str) -> Quantity {
    Quantity { name, title, unit }
}

static RESIDENT: Quantity = quantity("process_physical_memory", "CPU Memory Usage", "MB");
static VIRTUAL: Quantity = quantity("process_virtual_memory", "CPU Virtual Memory Usage", "MB");
static PEAK: Quantity = quantity("process_memory_hwm", "CPU Peak Memory", "MB");
static SWITCHES: Quantity = quantity("process_context_switch", "CPU Context Switches", "count");
static FAULTS: Quantity = quantity("process_page_fault", "CPU Page Faults", "count");
static USER_TIME: Quantity = quantity("process_user_cpu_time", "CPU User Time", "sec");
static KERNEL_TIME: Quantity = quantity("process_kernel_cpu_time", "CPU Kernel Time", "sec");

/// Context switches take a read for each thread, so with more threads some polls skip them.
const THREADS_PER_POLL: usize = 8;

#[derive(Default)]
pub(super) struct Processes(BTreeMap<u32, Watched>);

struct Watched {
    id: ProcessId,
    /// An open file stays tied to its process, even when the pid is used again.
    stat: File,
    switches_by_thread: HashMap<u32, u64>,
    switches: u64,
    polls_to_skip: usize,
}

impl Source for Processes {
    fn watch(&mut self, id: ProcessId, pid: u32) {
        if let Ok(stat) = File::open(format!("/proc/{pid}/stat")) {
            let (switches_by_thread, switches, polls_to_skip) = Default::default();
            self.0.insert(pid, Watched { id, stat, switches_by_thread, switches, polls_to_skip });
        }
    }

    fn poll(&mut self, values: &mut Vec<Value>) {
        self.0.retain(|&pid, process| process.poll(pid, values).is_some());
    }
}

impl Watched {
    /// `None` once the process is gone.
    fn poll(&mut self, pid: u32, values: &mut Vec<Value>) -> Option<()> {
        let subject = Subject::Process(self.id);
        let mut buffer = [0; 1024];
        let stat = Stat::parse(reread(&self.stat, &mut buffer)?);
        let field = |field| stat.get(field).map(|number| number as f64);
        let ticks_per_second = rustix::param::clock_ticks_per_second() as f64;
        values.push((
            &FAULTS,
            subject,
            field(StatField::MinorFaults)? + field(StatField::MajorFaults)?,
        ));
        values.push((&USER_TIME, subject, field(StatField::UserTicks)? / ticks_per_second));
        values.push((&KERNEL_TIME, subject, field(StatField::KernelTicks)? / ticks_per_second));

        let status = Status::of(pid).ok();
        for (quantity, key) in [(&RESIDENT, "VmRSS"), (&VIRTUAL, "VmSize"), (&PEAK, "VmHWM")] {
            let kibibytes = status.as_ref().and_then(|status| status.number(key));
            let megabytes = kibibytes.map(|kibibytes| kibibytes as f64 * 1024.0 / MEGABYTE);
            values.extend(megabytes.map(|value| (quantity, subject, value)));
        }
        if self.polls_to_skip == 0 {
            self.count_switches(pid);
            values.push((&SWITCHES, subject, self.switches as f64));
            self.polls_to_skip = self.switches_by_thread.len() / THREADS_PER_POLL;
        } else {
            self.polls_to_skip -= 1;
        }
        Some(())
    }

    /// Adds up what each thread has gained, so that the total does not fall when one ends.
    fn count_switches(&mut self, pid: u32) {
        let mut by_thread = HashMap::default();
        for tid in procfs::threads(pid) {
            let Ok(status) = Status::of_thread(pid, tid) else { continue };
            let keys = ["voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"];
            let Some(count) = keys.into_iter().map(|key| status.number(key)).sum::<Option<u64>>()
            else {
                continue;
            };
            let before = self.switches_by_thread.get(&tid).copied().unwrap_or(0);
            self.switches += count.saturating_sub(before);
            by_thread.insert(tid, count);
        }
        self.switches_by_thread = by_thread;
    }
}
