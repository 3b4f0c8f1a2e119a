//! Says in a table what bounds each kernel.

use rocsys_report::document::{Align, Table};
use rocsys_report::names::shorten_names;
use rocsys_report::text::printable;

use super::{Ceiling, Kernel, Roofline, rounded};

/// Below this share of its nearest ceiling, no ceiling explains a kernel's time.
const FAR: f64 = 0.2;
/// From this share on, only doing less of that work makes a kernel much faster.
const NEAR: f64 = 0.7;
/// Good kernels beat the benchmark that measured a ceiling by up to this factor.
const SLIGHTLY_FASTER: f64 = 1.05;

fn beats_benchmark(ceiling: &Ceiling, share: f64) -> bool {
    ceiling.is_measured && share > 1.0 && share <= SLIGHTLY_FASTER
}

fn verdict(ceiling: &Ceiling, share: f64, has_unjudged_work: bool) -> &'static str {
    match share {
        _ if beats_benchmark(ceiling, share) => "none: slightly faster than the benchmark",
        _ if share > 1.0 => "none: the value is ABOVE THE CEILING",
        NEAR.. => "bound by it",
        FAR.. if has_unjudged_work => "below it; what is left out may bind",
        FAR.. => "below it, with room",
        _ if has_unjudged_work => "far below: latency, too little work, or what is left out",
        _ => "far below: latency or too little work",
    }
}

impl Roofline {
    pub(crate) fn verdicts(&self, max_kernels: usize, name_width: usize) -> String {
        let (left, right) = (Align::Left, Align::Right);
        let mut table = Table::new([
            ("#", left),
            ("Kernel", left),
            ("Nearest ceiling", left),
            ("Reached", right),
            ("Of", left),
            ("Share", right),
            ("Verdict", left),
        ]);
        let names: Vec<&str> = self.kernels.iter().take(max_kernels).map(|k| &*k.name).collect();
        for (kernel, name) in self.kernels.iter().zip(shorten_names(&names, name_width.min(56))) {
            let mut cells = vec![kernel.rank.to_string(), name];
            match self.bound(kernel) {
                None => cells.push("unknown".into()),
                Some((ceiling, rate)) => {
                    let share = rate / ceiling.value;
                    cells.extend([ceiling.name(), rounded(rate), ceiling.amount()]);
                    cells.push(format!("{:.1}%", 100.0 * share));
                    cells.push(verdict(ceiling, share, self.has_unjudged_work(kernel)).into());
                }
            }
            table.push(cells);
        }
        let notes: String =
            self.notes(max_kernels).iter().map(|note| format!("{note}\n")).collect();
        format!("{}: what bounds each kernel\n{table}{notes}", printable(&self.title))
    }

    fn notes(&self, max_kernels: usize) -> Vec<String> {
        let mut notes = Vec::new();
        if self.kernels.len() > max_kernels {
            notes.push(format!(
                "... and {} more; see --max-stat-num",
                self.kernels.len() - max_kernels
            ));
        }
        let shares = self.kernels.iter().filter_map(|kernel| {
            self.bound(kernel).map(|(ceiling, rate)| (kernel.rank, ceiling, rate / ceiling.value))
        });
        let (faster, above): (Vec<_>, Vec<_>) = shares
            .filter(|&(.., share)| share > 1.0)
            .partition(|&(_, ceiling, share)| beats_benchmark(ceiling, share));
        if !faster.is_empty() {
            notes.push(
                "A measured ceiling is the rate of a benchmark. For a kernel that slightly beats \
                 it, expect a gain only from doing less of that work."
                    .into(),
            );
        }
        if let Some((rank, ceiling, share)) = above.iter().max_by(|a, b| a.2.total_cmp(&b.2)) {
            notes.push(format!(
                "Kernels above a ceiling: {}. The highest is kernel {rank}, at {:.1}% of {}.\n\
                 That suggests a cache, or a wrong ceiling or counter.",
                above.len(),
                100.0 * share,
                ceiling.name()
            ));
        }
        let mut bounds =
            self.kernels.iter().take(max_kernels).filter_map(|kernel| self.bound(kernel));
        if bounds.any(|(ceiling, _)| !ceiling.is_measured) {
            notes.push("A nominal ceiling was not measured: it follows from sysinfo.csv.".into());
        }
        notes.extend(self.left_out());
        notes
    }

    /// Whether a ceiling other than the nearest known one might bound the kernel.
    fn has_unjudged_work(&self, kernel: &Kernel) -> bool {
        let mut pairs = self.ceilings.iter().zip(&kernel.rates);
        self.uncounted.is_some() || pairs.any(|(ceiling, &rate)| ceiling.cannot_judge(rate))
    }
}
