//! A summary as one CSV table.

use super::{Accuracy, Summary, Timing};
use serde::Serialize;
use std::io::{self, Write};

const HEADER: [&str; 13] = [
    "section",
    "name",
    "category",
    "gpu",
    "count",
    "total_ns",
    "self_ns",
    "median_ns",
    "p99_ns",
    "gpu_ns",
    "bytes",
    "rank",
    "accuracy",
];

#[derive(Default, Serialize)]
struct Line {
    section: &'static str,
    name: String,
    category: &'static str,
    gpu: String,
    count: Option<u64>,
    total_ns: Option<u64>,
    self_ns: Option<u64>,
    median_ns: Option<u64>,
    p99_ns: Option<u64>,
    gpu_ns: Option<u64>,
    bytes: Option<u64>,
    rank: Option<u32>,
    accuracy: Option<Accuracy>,
}

impl Line {
    fn new(section: &'static str, name: &str, total_ns: u64) -> Self {
        Self { section, name: as_text(name), total_ns: Some(total_ns), ..Self::default() }
    }

    fn timed(section: &'static str, name: &str, timing: &Timing) -> Self {
        let [count, median_ns, p99_ns] = [timing.count, timing.median_ns, timing.p99_ns].map(Some);
        Self { count, median_ns, p99_ns, ..Self::new(section, name, timing.total_ns) }
    }
}

/// A leading apostrophe keeps a spreadsheet from running the cell as a formula.
fn as_text(name: &str) -> String {
    let risky =
        name.starts_with(['\t', '\r']) || name.trim_start().starts_with(['=', '+', '-', '@']);
    if risky { format!("'{name}") } else { name.to_owned() }
}

impl Summary {
    /// Writes a row for each name; the column `section` says what it stands for.
    pub fn write_csv(&self, out: impl Write) -> io::Result<()> {
        let mut writer = csv::WriterBuilder::new().has_headers(false).from_writer(out);
        let written = writer.write_record(HEADER);
        let written = written.and_then(|()| self.lines().try_for_each(|it| writer.serialize(it)));
        match written.map_err(csv::Error::into_kind) {
            Ok(()) => writer.flush(),
            Err(csv::ErrorKind::Io(error)) => Err(error),
            Err(other) => Err(io::Error::other(format!("{other:?}"))),
        }
    }

    fn lines(&self) -> impl Iterator<Item = Line> {
        let regions = self.regions.iter().map(|it| Line {
            category: it.category,
            accuracy: Some(it.accuracy),
            self_ns: Some(it.self_ns),
            gpu_ns: Some(it.gpu_ns),
            ..Line::timed(it.kind.word(), &it.name, &it.timing)
        });
        let outside = self.outside_ranges.iter().map(|it| Line {
            total_ns: None,
            gpu_ns: Some(it.gpu_ns),
            ..Line::new("outside_ranges", &it.thread, 0)
        });
        let kernels = self.kernels.iter().map(|it| Line::timed("kernel", &it.name, &it.timing));
        let copies = self
            .copies
            .iter()
            .map(|it| Line { bytes: Some(it.bytes), ..Line::timed("copy", &it.name, &it.timing) });
        let sampled = self.hot_functions.iter().map(|it| Line {
            category: it.clock,
            count: Some(it.samples),
            self_ns: Some(it.self_ns),
            ..Line::new("sample", &it.name, it.total_ns)
        });
        let gpus = self.gpus.iter().flat_map(|gpu| {
            let causes = gpu.idle_by.iter().map(|it| Line::new("idle_by", &it.name, it.ns));
            let times = [("busy", gpu.busy_ns), ("idle", gpu.idle_ns), ("startup", gpu.startup_ns)];
            let unrecorded = Some(("unrecorded", gpu.unrecorded_ns)).filter(|it| it.1 > 0);
            let times =
                times.into_iter().chain(unrecorded).map(|(name, ns)| Line::new("gpu", name, ns));
            times.chain(causes).map(|line| Line { gpu: gpu.name.clone(), ..line })
        });
        let late = self.ranks.waited_for.iter().map(|it| Line {
            count: Some(it.count),
            rank: Some(it.rank),
            ..Line::new("waited_for", &it.call, it.wait_ns)
        });
        regions.chain(outside).chain(kernels).chain(copies).chain(sampled).chain(gpus).chain(late)
    }
}
