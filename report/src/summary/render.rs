//! A summary as text for a terminal.

use super::{Accuracy, Activity, IdlePart, Kind, Region, Summary, Timing, findings::signal_name};
use crate::{
    page::{Page, Style, Table, Tone},
    text::{bytes, count, counted, duration, percent, shorten},
};
use rocsys_trace_schema::{Exit, Nanos};

const BRIEF_ROWS: usize = 3;

/// In a rewritten program, the chain of such callers from `main` down would fill the table.
fn only_passes_on(region: &Region) -> bool {
    let is_probe = matches!(region.kind, Kind::Function | Kind::Loop);
    let is_probe = is_probe && region.accuracy == Accuracy::Exact;
    is_probe && region.gpu_ns == 0 && region.self_ns < region.timing.total_ns / 100
}

impl Summary {
    /// Everything, with at most `rows` rows in each table.
    pub fn text(&self, style: Style, rows: usize) -> String {
        let mut page = Page::new(style);
        page.paragraph("", &self.headline(style), Tone::Heading);
        self.write_findings(&mut page);
        page.table(self.unfinished_table(), rows.saturating_mul(4));
        page.table(self.code_table(rows.saturating_mul(2)), rows.saturating_mul(2));
        page.table(self.outside_table(), rows);
        page.table(self.call_table(), rows);
        page.table(self.kernel_table(), rows);
        page.table(self.copy_table(), rows);
        for clock in ["cputime", "realtime"] {
            page.table(self.sample_table(clock), rows);
        }
        self.write_gpus(&mut page, rows);
        page.table(self.spread_table(), rows);
        page.table(self.late_table(), rows);
        self.write_trust(&mut page);
        page.finish()
    }

    /// A few lines for the end of a run, which has already said how far it can be trusted.
    pub fn brief(&self, style: Style) -> String {
        let mut page = Page::new(style);
        self.write_findings(&mut page);
        page.table(self.unfinished_table(), BRIEF_ROWS);
        page.table(self.code_table(BRIEF_ROWS), BRIEF_ROWS);
        page.table(self.outside_table(), BRIEF_ROWS);
        page.table(self.kernel_table(), BRIEF_ROWS);
        page.table(self.sample_table("cputime"), BRIEF_ROWS);
        page.table(self.gpu_table(), BRIEF_ROWS);
        page.finish()
    }

    fn headline(&self, style: Style) -> String {
        let command = self.command.join(" ");
        let mut line =
            format!("{}: {}", shorten(&command, style.width / 2), duration(self.duration_ns));
        if self.ranks.count > 1 {
            line += &format!(", {} ranks", self.ranks.count);
        }
        line.extend(self.exit.map(|exit| match exit {
            Exit::Code(code) => format!(", exit status {code}"),
            Exit::Signal(signal) => format!(", ended by {}", signal_name(signal)),
        }));
        line
    }

    fn write_findings(&self, page: &mut Page) {
        if !self.findings.is_empty() {
            page.gap();
        }
        for finding in &self.findings {
            page.paragraph("* ", &finding.text, Tone::Notable);
        }
    }

    fn unfinished_table(&self) -> Table {
        let mut table = Table::new(["<Thread at the end", "Pid", "Silent for", "<Inside"]);
        for thread in &self.unfinished {
            let rank = thread.rank.map(|rank| format!("rank {rank}: ")).unwrap_or_default();
            let mut inside = thread.inside.join(" > ");
            if thread.inside.is_empty() {
                inside += super::ledger::OUTSIDE;
            }
            inside.extend(thread.line.as_ref().map(|line| format!(", at {line}")));
            let (pid, silent) = (thread.pid.to_string(), duration(thread.silent_ns));
            table.push([rank + &thread.thread, pid, silent, inside]);
        }
        table
    }

    fn code_table(&self, rows: usize) -> Table {
        let title = "<Range, function or loop";
        let mut table = Table::new([title, "Count", "Total", "Self", "Median", "p99", "GPU time"]);
        let mut code: Vec<_> = self.regions.iter().filter(|region| region.kind.is_code()).collect();
        if code.len() > rows {
            code.sort_by_key(|region| only_passes_on(region));
        }
        for Region { name, timing, self_ns, gpu_ns, accuracy, .. } in code {
            let [count, total, median, p99] = cells(timing);
            // Only the total can be estimated; the calls without a slice add no self time.
            let at_least = if *accuracy == Accuracy::Exact { "" } else { Accuracy::Partial.sign() };
            let count =
                if *accuracy == Accuracy::Partial { at_least.to_owned() + &count } else { count };
            let total = accuracy.sign().to_owned() + &total;
            let own = at_least.to_owned() + &duration(*self_ns);
            let gpu = duration_if_any(*gpu_ns);
            table.push([name.clone(), count, total, own, median, p99, gpu]);
        }
        table
    }

    /// The GPU time that the table of ranges lacks, where there is such a table and it matters.
    fn outside_table(&self) -> Table {
        let mut table = Table::new(["<Launched outside any range by", "GPU time", "Share"]);
        let all = self.gpus.iter().map(|gpu| gpu.work_ns).fold(0, u64::saturating_add);
        let has_code = self.regions.iter().any(|region| region.kind.is_code());
        for it in self.outside_ranges.iter().filter(|it| has_code && it.gpu_ns >= all / 100) {
            table.push([it.thread.clone(), duration(it.gpu_ns), percent(it.gpu_ns, all)]);
        }
        table
    }

    fn call_table(&self) -> Table {
        let calls = self.regions.iter().filter(|region| region.kind.is_call());
        timing_table("<API call", calls.map(|call| (&call.name, &call.timing)))
    }

    fn kernel_table(&self) -> Table {
        timing_table("<Kernel", self.kernels.iter().map(|kernel| (&kernel.name, &kernel.timing)))
    }

    fn copy_table(&self) -> Table {
        let mut table = Table::new(["<Copy or fill", "Count", "Total", "Size", "Bandwidth"]);
        for copy in &self.copies {
            let [count, total, ..] = cells(&copy.timing);
            let size = if copy.bytes > 0 { bytes(copy.bytes as f64) } else { "unknown".into() };
            let rate = copy.bytes_per_second.map(|rate| bytes(rate) + "/s").unwrap_or_default();
            table.push([copy.name.clone(), count, total, size, rate]);
        }
        table
    }

    fn sample_table(&self, clock: &str) -> Table {
        let title = format!("<Sampled function ({clock})");
        let mut table = Table::new([&title, "Samples", "Self", "Share", "Total"]);
        let functions =
            || self.hot_functions.iter().filter(|it| it.clock == clock && it.samples > 0);
        let all = functions().map(|function| function.self_ns).fold(0, u64::saturating_add);
        for it in functions() {
            let (own, share) = (duration(it.self_ns), percent(it.self_ns, all));
            table.push([it.name.clone(), count(it.samples), own, share, duration(it.total_ns)]);
        }
        table
    }

    fn gpu_table(&self) -> Table {
        let title = "<GPU, from first to last work";
        let mut table = Table::new([
            title,
            "Busy",
            "Idle",
            "Idle share",
            "Start-up",
            "Not recorded",
            "<Idle most in",
        ]);
        for gpu in self.idlest_first() {
            let mut name = gpu.name.clone();
            name.extend((gpu.processes > 1).then(|| format!(", {} processes", gpu.processes)));
            let [busy, idle] = [gpu.busy_ns, gpu.idle_ns].map(duration);
            let share = percent(gpu.idle_ns, gpu.busy_ns + gpu.idle_ns);
            let cause = gpu.causes(|part| !part.startup).first().map_or("", |cause| cause.name);
            let [startup, unrecorded] = [gpu.startup_ns, gpu.unrecorded_ns].map(duration_if_any);
            table.push([name, busy, idle, share, startup, unrecorded, cause.into()]);
        }
        table
    }

    fn write_gpus(&self, page: &mut Page, rows: usize) {
        page.table(self.gpu_table(), rows.saturating_mul(2));
        for gpu in self.idlest_first().into_iter().take(rows.div_ceil(3)) {
            let title = match gpu.startup_ns {
                0 => format!("<{} was idle during", gpu.name),
                _ => format!("<After start-up, {} was idle in", gpu.name),
            };
            let mut table = Table::new([&title, "Idle", "Share", "<Mostly"]);
            for cause in gpu.causes(|part| !part.startup) {
                let share = percent(cause.ns, gpu.steady_idle_ns());
                table.push([cause.name.into(), duration(cause.ns), share, detail(cause.largest)]);
            }
            page.table(table, rows);
        }
    }

    fn spread_table(&self) -> Table {
        let mut table =
            Table::new(["<Across ranks", "Least", "Rank", "Mean", "Most", "Rank", "Own spread"]);
        for it in &self.ranks.spread {
            let [least, mean, most, own] =
                [it.min_ns, it.mean_ns, it.max_ns, it.own_spread_ns].map(duration);
            let [min_rank, max_rank] = [it.min_rank, it.max_rank].map(|rank| rank.to_string());
            table.push([it.name.clone(), least, min_rank, mean, most, max_rank, own]);
        }
        table
    }

    fn late_table(&self) -> Table {
        let mut table = Table::new(["<Waited for", "Times", "Wait of all others", "<Mostly in"]);
        for late in &self.ranks.waited_for {
            let rank = format!("rank {}", late.rank);
            table.push([rank, count(late.count), duration(late.wait_ns), late.call.clone()]);
        }
        table
    }

    fn write_trust(&self, page: &mut Page) {
        let trust = &self.trust;
        let (verdict, tone) = match trust.complete {
            true => ("none lost", Tone::Plain),
            false if trust.in_progress => ("so far", Tone::Notable),
            false => ("but the run is INCOMPLETE", Tone::Bad),
        };
        let mut recorded = counted(trust.events_recorded, "event");
        if trust.samples > 0 {
            recorded += &format!(" and {}", counted(trust.samples, "sample"));
        }
        let mut line = format!("{recorded} recorded, {verdict}.");
        if trust.overhead_ns > 0 {
            let share = percent(trust.overhead_ns, self.duration_ns);
            let time = duration(trust.overhead_ns);
            line += &format!(" Tracing cost a thread up to about {time} ({share})");
            let has_gpu = !self.gpus.is_empty();
            line += if has_gpu { ", plus what it cost the GPU runtime." } else { "." };
        }
        page.gap();
        page.paragraph("Trust: ", &line, tone);
        trust.remarks.iter().for_each(|remark| page.paragraph("  - ", remark, tone));
    }
}

fn duration_if_any(time: Nanos) -> String {
    if time > 0 { duration(time) } else { String::new() }
}

fn cells(timing: &Timing) -> [String; 4] {
    let [total, median, p99] = [timing.total_ns, timing.median_ns, timing.p99_ns].map(duration);
    [count(timing.count), total, median, p99]
}

fn timing_table<'a>(title: &str, rows: impl Iterator<Item = (&'a String, &'a Timing)>) -> Table {
    let mut table = Table::new([title, "Count", "Total", "Median", "p99"]);
    for (name, timing) in rows {
        let [count, total, median, p99] = cells(timing);
        table.push([name.clone(), count, total, median, p99]);
    }
    table
}

fn detail(part: &IdlePart) -> String {
    let call = part.call.as_deref().unwrap_or_default();
    let what = match part.activity {
        Activity::Host => "host code".to_owned(),
        Activity::Call => format!("in {call}"),
        Activity::Launch => format!("launch latency of {call}"),
        Activity::Queued => format!("start delay after {call}"),
        Activity::Unknown => String::new(),
    };
    part.line.as_ref().map_or(what.clone(), |line| format!("{what} at {line}"))
}
