//! Each kernel's rates against the device's ceilings: what bounds it, and how near it comes.

mod picture;
mod verdicts;

pub use picture::Drawn;

use crate::metrics::architecture::{self, Instinct, Rate, TIME, WorkKind};
use crate::metrics::evaluate::{Evaluator, Inputs};
use crate::metrics::formula::NodeId;
use crate::metrics::program::Program;
use crate::workload::Workload;
use crate::{Error, Result};

pub(crate) struct Formulas {
    /// Each rate, with its formula and that of its nominal ceiling.
    rates: Vec<(Rate, NodeId, NodeId)>,
    uncounted: Option<&'static str>,
}

struct Ceiling {
    rate: Rate,
    /// NaN if it is unknown.
    value: f64,
    is_measured: bool,
}

struct Kernel {
    /// The row in table 0.1.
    rank: u64,
    name: String,
    /// Total work over total time, for each ceiling; NaN where it was not counted.
    rates: Vec<f64>,
}

pub(crate) struct Roofline {
    title: String,
    ceilings: Vec<Ceiling>,
    /// The arithmetic that is never counted on this architecture.
    uncounted: Option<&'static str>,
    /// Longest first.
    kernels: Vec<Kernel>,
}

impl Formulas {
    /// `None` for an architecture that has no built-in roofline.
    pub(crate) fn add_to(
        program: &mut Program,
        architecture: &str,
        workload: &Workload,
    ) -> Result<Option<Self>> {
        let Some(mut rates) = architecture::roofline_rates(architecture) else { return Ok(None) };
        rates.extend(Instinct::named(architecture).map(Instinct::integer_rate));
        let mut add =
            |text: &str| program.formula(text, None, &|n| workload.variable(n)).map_err(Error::new);
        let mut formulas = Vec::new();
        for rate in rates {
            let Some(work) = &rate.work else { continue };
            workload.check_ceiling(&rate.ceiling)?;
            let (value, nominal) =
                (add(&format!("SUM({work}) / SUM{TIME}"))?, add(&rate.nominal_ceiling)?);
            formulas.push((rate, value, nominal));
        }
        let instinct = Instinct::named(architecture);
        let uncounted = instinct.filter(|gpu| !gpu.counts_instruction_mix).map(|_| "compute");
        Ok(Some(Self { rates: formulas, uncounted }))
    }

    /// `kernels` gives each kernel's rank, name and rows, so no kernel affects another's point.
    pub(crate) fn evaluate<'a>(
        self,
        workload: &Workload,
        inputs: &Inputs,
        kernels: impl Iterator<Item = (u64, &'a str, &'a [usize])>,
    ) -> Roofline {
        let kernel = |(rank, name, rows): (u64, &str, &[usize])| {
            let mut evaluator = Evaluator::new(inputs, rows);
            let rates = self.rates.iter().map(|&(_, value, _)| evaluator.number(value));
            let rates = rates.map(|rate| if rate.is_finite() { rate } else { f64::NAN });
            Kernel { rank, name: name.into(), rates: rates.collect() }
        };
        let kernels = kernels.map(kernel).collect();
        let ceiling = |(rate, _, nominal): (Rate, NodeId, NodeId)| {
            let measured = workload.ceiling(&rate.ceiling);
            let is_measured = is_positive(measured);
            let value =
                if is_measured { measured } else { Evaluator::new(inputs, &[]).number(nominal) };
            Ceiling { rate, value: if is_positive(value) { value } else { f64::NAN }, is_measured }
        };
        let device = [workload.fact("gpu_model"), workload.fact("gpu_arch")].join(" ");
        let title = format!("Roofline of {} on {}", workload.directory.display(), device.trim());
        let ceilings = self.rates.into_iter().map(ceiling).collect();
        Roofline { title, ceilings, uncounted: self.uncounted, kernels }
    }
}

fn is_positive(value: f64) -> bool {
    value > 0.0 && value.is_finite()
}

impl Ceiling {
    fn name(&self) -> String {
        let what = if self.rate.kind == WorkKind::Bytes { "bandwidth" } else { "compute" };
        format!("{} {what}", self.rate.label)
    }

    /// Whether a kernel's `rate` of this work might be near the ceiling without that being known.
    fn cannot_judge(&self, rate: f64) -> bool {
        rate.is_nan() || (rate > 0.0 && self.value.is_nan())
    }

    fn amount(&self) -> String {
        let basis = if self.is_measured { "" } else { " (nominal)" };
        format!("{} {}{basis}", rounded(self.value), self.rate.kind.unit())
    }
}

/// Whole digits, or three significant ones.
fn rounded(value: f64) -> String {
    let decimals =
        if is_positive(value) { (2.0 - value.log10().floor()).clamp(0.0, 6.0) } else { 0.0 };
    format!("{value:.*}", decimals as usize)
}

impl Roofline {
    /// The ceiling that a kernel uses the largest share of, and its rate there. That is the lowest
    /// roof above its points, so the share is also its performance over the attainable one.
    fn bound(&self, kernel: &Kernel) -> Option<(&Ceiling, f64)> {
        let pairs = self.ceilings.iter().zip(kernel.rates.iter().copied());
        let known = pairs.filter(|(ceiling, rate)| is_positive(rate / ceiling.value));
        known.max_by(|a, b| (a.1 / a.0.value).total_cmp(&(b.1 / b.0.value)))
    }

    fn is_above(&self, kernel: &Kernel) -> bool {
        self.bound(kernel).is_some_and(|(ceiling, rate)| rate > ceiling.value)
    }

    /// A kernel's rate of the floating-point work that was counted.
    fn performance(&self, kernel: &Kernel) -> f64 {
        let pairs = self.ceilings.iter().zip(&kernel.rates);
        pairs
            .filter(|(ceiling, _)| ceiling.rate.kind == WorkKind::FloatingPoint)
            .map(|p| p.1.max(0.0))
            .sum()
    }

    /// A note on the kinds of work that could not be compared with a ceiling.
    fn left_out(&self) -> Option<String> {
        let left_out = self.ceilings.iter().enumerate().filter(|&(position, ceiling)| {
            let mut rates = self.kernels.iter().map(|kernel| kernel.rates[position]);
            rates.any(|rate| ceiling.cannot_judge(rate))
        });
        let mut left_out: Vec<&str> = left_out.map(|(_, ceiling)| &*ceiling.rate.label).collect();
        left_out.extend(self.uncounted);
        let note = format!("Left out, for lack of counters or a ceiling: {}.", left_out.join(", "));
        (!left_out.is_empty()).then_some(note)
    }
}
