//! What is compared of one run.

use crate::{document::Accuracy, summary::Summary};
use rocsys_trace_schema::{Exit, Incident, Nanos, Recording, RecordingError};
use std::collections::BTreeMap;

/// A kind and a name.
pub(super) type Key = (String, String);

pub(super) const WHOLE_RUN: (&str, &str) = ("run", "(whole run)");
const ALL_KERNELS: (&str, &str) = ("run", "(all kernels)");

/// The totals of one run, as the mean of its ranks.
#[derive(Debug, Default)]
pub struct Measurement {
    /// Time and count.
    pub(super) totals: BTreeMap<Key, (f64, f64)>,
    /// The totals that are not exact.
    pub(super) accuracies: BTreeMap<Key, Accuracy>,
    exit_status: i32,
    flaw: Option<&'static str>,
    remarks: Vec<String>,
}

impl Measurement {
    /// Reads the recordings of one run, one for each rank.
    pub fn of(recordings: &[Recording]) -> Result<Self, RecordingError> {
        let Summary { overview, reports } = Summary::totals(recordings)?;
        let (regions, work) = (reports.regions.regions, reports.gpu_work);
        let mut totals = BTreeMap::new();
        let mut add = |(kind, name): (&str, &str), time: Nanos, count: u64| {
            let ranks = overview.rank_count as f64;
            let total: &mut (f64, f64) =
                totals.entry((kind.to_owned(), name.to_owned())).or_default();
            *total = (total.0 + time as f64 / ranks, total.1 + count as f64 / ranks);
        };
        for run in recordings.iter().map(Recording::run) {
            add(WHOLE_RUN, run.end - run.origin.start, 1);
        }
        for region in regions.iter().filter(|region| region.is_user_code()) {
            add((&region.kind.name, &region.name), region.timing.total_ns, region.timing.count);
        }
        for kernel in &work.kernels {
            add(("kernel", &kernel.name), kernel.timing.total_ns, kernel.timing.count);
            add(ALL_KERNELS, kernel.timing.total_ns, kernel.timing.count);
        }
        for copy in &work.copies {
            add(("copy", &copy.name), copy.timing.total_ns, copy.timing.count);
        }
        let had = |incident| overview.trust.incidents.contains_key(&incident);
        let flaw = match overview.exit {
            _ if overview.trust.in_progress => Some("is still going"),
            _ if overview.trust.cut_short => Some("was cut short"),
            Some(Exit::Signal(_)) => Some("was ended by a signal"),
            _ if had(Incident::EventsDropped) || had(Incident::RingsDamaged) => {
                Some("dropped events")
            }
            _ if had(Incident::GpuRecordsDropped) => Some("dropped GPU records"),
            _ if !overview.trust.complete => Some("is incomplete"),
            _ => None,
        };
        let inexact = regions.iter().filter(|it| it.accuracy != Accuracy::Exact);
        let accuracies =
            inexact.map(|it| ((it.kind.name.clone(), it.name.to_string()), it.accuracy)).collect();
        let exit_status = if let Some(Exit::Code(code)) = overview.exit { code } else { 0 };
        let mut remarks = overview.trust.remarks;
        if exit_status != 0 {
            remarks.push(format!("the program's exit status was {exit_status}"));
        }
        Ok(Self { totals, accuracies, exit_status, flaw, remarks })
    }

    /// Why its totals are too small to be compared, as in "the run was cut short".
    pub fn flaw(&self) -> Option<&'static str> {
        self.flaw
    }

    /// The program's exit status; 0 if it has none.
    pub fn exit_status(&self) -> i32 {
        self.exit_status
    }

    /// What else is wrong with the run.
    pub fn remarks(&self) -> &[String] {
        &self.remarks
    }
}
