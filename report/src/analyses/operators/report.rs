//! The figures of operators, modules and Python lines, and their tables. Field names are JSON keys.

use super::{
    Sums,
    places::{Times, Totals},
    products::{self, Product, only_card},
};
use crate::{
    analyses::{Detail, JobInput, Report, stands_out, steps::Steps},
    document::{Cell, CsvRow, Finding, Importance, Scope, Section, Table},
    peaks::peak,
    summary::Overview,
    text::{count, duration, percent},
    walk::{ByName, NameTable},
};
use rocsys_trace_schema::Nanos;
use serde::Serialize;
use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

/// Stands for GPU work that was launched outside operators, or whose launch is not recorded.
pub(crate) const NO_OPERATOR: &str = "(no operator known)";

/// Each list has its largest entry first.
#[derive(Default)]
pub(crate) struct OperatorsReport {
    pub operators: Vec<Operator>,
    pub modules: Vec<Operator>,
    pub python_lines: Vec<Operator>,
    pub matrix_products: Vec<Product>,
    pub attention: Vec<Product>,
    /// `None` unless operators were recorded for only a part of the run.
    pub sample: Option<Sample>,
    /// Whether the operators launched GPU work. If not, the tables have their time on the CPU.
    pub on_gpu: bool,
    /// The GPU time that no operator has, unless they are a sample.
    pub other_gpu_ns: Nanos,
    /// The mean over the GPUs, without start-up.
    busy_ns: Nanos,
    idle_ns: Nanos,
    /// How many times faster than FP32 the GPU multiplies BF16.
    bf16_gain: Option<f64>,
}

/// In how many steps the operators were recorded. Both are 0 in a run without steps.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct Sample {
    pub steps: u64,
    pub of_steps: u64,
    #[serde(skip)]
    lacks_first_step: bool,
}

/// All calls of an operator or a module, or all launches from a line.
#[derive(Serialize)]
pub(crate) struct Operator {
    pub name: Arc<str>,
    #[serde(rename = "calls")]
    pub count: u64,
    /// The calls that were the innermost operator around a launch, or all calls if none was.
    #[serde(rename = "count")]
    pub launching_count: u64,
    pub total_ns: Nanos,
    /// The work launched inside it and in its backward pass.
    pub gpu_ns: Nanos,
    pub self_gpu_ns: Nanos,
    pub backward_gpu_ns: Nanos,
    /// The time on the CPU in the operators of its backward pass.
    pub backward_ns: Nanos,
    pub sampled: bool,
    #[serde(skip)]
    totals: Totals,
}

impl Operator {
    /// The GPU work launched inside it, without that of its backward pass.
    pub(crate) fn inside_gpu_ns(&self) -> Nanos {
        self.totals.inside.gpu
    }

    /// Its time on the CPU outside other operators.
    pub(crate) fn self_ns(&self) -> Nanos {
        self.totals.own.cpu
    }

    fn csv_row(&self, section: &'static str) -> CsvRow<'_> {
        CsvRow {
            category: if self.sampled { "sampled steps" } else { "" }.into(),
            count: Some(self.count),
            gpu_ns: Some(self.gpu_ns),
            ..CsvRow::new(section, &self.name, self.total_ns)
        }
    }
}

fn list(table: ByName<Totals>, names: &NameTable, sampled: bool) -> Vec<Operator> {
    let mut rows = table.into_vec();
    rows.sort_unstable_by_key(|(name, it)| {
        (Reverse((it.all.gpu, it.total_ns)), names[*name].sort_key())
    });
    let rows = rows.into_iter().map(|(name, totals)| Operator {
        name: Arc::clone(&names[name].text),
        count: totals.count,
        launching_count: if totals.launching_count > 0 {
            totals.launching_count
        } else {
            totals.count
        },
        total_ns: totals.total_ns,
        gpu_ns: totals.all.gpu,
        self_gpu_ns: totals.own.gpu,
        backward_gpu_ns: totals.backward.gpu,
        backward_ns: totals.backward.cpu,
        sampled,
        totals,
    });
    rows.collect()
}

fn sum(times: impl Iterator<Item = Nanos>) -> Nanos {
    times.fold(0, Nanos::saturating_add)
}

/// `Linear` of `Linear_3` or of `encoder.out (Linear)`.
fn class_of(module: &str) -> &str {
    let in_brackets = module.strip_suffix(')').and_then(|it| Some(it.rsplit_once(" (")?.1));
    let numbered = module.rsplit_once('_').filter(|it| it.1.parse::<u64>().is_ok());
    in_brackets.or(numbered.map(|it| it.0)).unwrap_or(module)
}

impl OperatorsReport {
    pub(super) fn new(
        sums: Sums,
        sampled: bool,
        lacks_first_step: bool,
        input: &JobInput<'_>,
    ) -> Self {
        let operators = list(sums.tables.operators, input.names, sampled);
        let launched = sum(operators.iter().map(|it| it.self_gpu_ns));
        let products = sums.products.finish(input, sampled, launched > 0);
        let (attention, matrix_products) = products.into_iter().partition(Product::is_attention);
        let all_gpu_ns = sum(input.gpus.iter().map(|gpu| gpu.work_ns));
        let gpus = input.gpus.len().max(1) as u64;
        let gain = |card| Some(peak(card, "BF16")? / peak(card, "F32")?);
        Self {
            operators,
            modules: list(sums.tables.modules, input.names, sampled),
            python_lines: list(sums.tables.lines, input.names, sampled),
            matrix_products,
            attention,
            sample: sampled.then_some(Sample { lacks_first_step, ..Sample::default() }),
            on_gpu: launched > 0,
            other_gpu_ns: if sampled { 0 } else { all_gpu_ns.saturating_sub(launched) },
            busy_ns: sum(input.gpus.iter().map(|gpu| gpu.busy_ns)) / gpus,
            idle_ns: sum(input.gpus.iter().map(|gpu| gpu.idle_ns.saturating_sub(gpu.startup_ns)))
                / gpus,
            bf16_gain: only_card(input).and_then(gain),
        }
    }

    /// Only the analysis of steps knows how many the sample has.
    pub(crate) fn count_sample(&mut self, steps: &Steps) {
        if let Some(sample) = &mut self.sample {
            sample.steps = steps.sampled_count.saturating_sub(sample.lacks_first_step.into());
            sample.of_steps = steps.count;
        }
    }

    fn title(&self, subject: &str) -> String {
        match self.sample {
            None => subject.to_owned(),
            Some(Sample { steps: 0, .. }) => format!("{subject}, in a sample of the run"),
            Some(Sample { steps, of_steps, .. }) => {
                format!("{subject}, in {} of {} steps", count(steps), count(of_steps))
            }
        }
    }

    fn time(&self, times: Times) -> Nanos {
        if self.on_gpu { times.gpu } else { times.cpu }
    }

    /// All time in operators, or on the GPUs.
    fn all_time(&self) -> Nanos {
        let own = sum(self.operators.iter().map(|it| self.time(it.totals.own)));
        own.saturating_add(if self.on_gpu { self.other_gpu_ns } else { 0 })
    }

    /// Each of `rows` is a name, a count, a time, and the part of that in the backward pass.
    fn table(&self, subject: &str, mut rows: Vec<(&str, [u64; 3])>, limit: usize) -> Table {
        let on_gpu = self.on_gpu || self.operators.is_empty();
        let figures =
            ["Count", if on_gpu { "GPU time" } else { "CPU time" }, "Share", "In backward"];
        let (mut table, all) =
            (Table::of_figures(&self.title(subject), &figures, limit), self.all_time());
        let all = if self.operators.is_empty() { self.other_gpu_ns } else { all };
        rows.sort_by_key(|&(_, [_, time, _])| Reverse(time));
        for (name, [count, time, backward]) in rows.into_iter().filter(|it| it.1[1] > 0) {
            let count = if count > 0 { Cell::Count(count) } else { Cell::Empty };
            let backward = Cell::duration_if_any(backward);
            table.push([
                name.into(),
                count,
                Cell::Duration(time),
                Cell::Share(time, all),
                backward,
            ]);
        }
        table
    }

    fn operator_table(&self, limit: usize) -> Table {
        let rows = self.operators.iter().map(|Operator { name, totals, .. }| {
            let count =
                if totals.top_level_count > 0 { totals.top_level_count } else { totals.count };
            (&**name, [count, self.time(totals.charged), self.time(totals.charged_backward)])
        });
        let other = self.on_gpu.then_some((NO_OPERATOR, [0, self.other_gpu_ns, 0]));
        let table = self.table("Operator", rows.chain(other).collect(), limit);
        // Graphs replay their kernels outside any operator.
        let says_little = self.on_gpu && self.other_gpu_ns > self.all_time() / 10 * 9;
        table.with_importance(if says_little { Importance::Minor } else { Importance::Essential })
    }

    fn class_table(&self, limit: usize) -> Table {
        let mut classes = BTreeMap::<&str, [u64; 3]>::new();
        for Operator { name, totals, .. } in &self.modules {
            let more =
                [totals.count, self.time(totals.charged), self.time(totals.charged_backward)];
            let sums = classes.entry(class_of(name)).or_default().iter_mut();
            sums.zip(more).for_each(|(sum, more)| *sum = sum.saturating_add(more));
        }
        self.table("Module class, own work", classes.into_iter().collect(), limit)
    }

    fn module_table(&self, limit: usize) -> Table {
        let rows = self.modules.iter().map(|Operator { name, totals, .. }| {
            (&**name, [totals.count, self.time(totals.all), self.time(totals.backward)])
        });
        self.table("Module, with submodules", rows.collect(), limit)
            .with_importance(Importance::Minor)
    }

    fn line_table(&self, limit: usize) -> Table {
        let rows =
            self.python_lines.iter().map(|it| (&*it.name, [0, it.gpu_ns, it.backward_gpu_ns]));
        self.table("Launched from Python", rows.collect(), limit)
    }

    fn full_precision(&self) -> Option<Finding> {
        let products = self.matrix_products.iter().chain(&self.attention);
        let time = sum(products.filter(|it| it.format == Some("F32")).map(|it| it.gpu_ns));
        let (gain, all) = (self.bf16_gain.filter(|&gain| gain >= 4.0)?, self.all_time());
        let of_run = (self.busy_ns as f64 * time as f64 / all.max(1) as f64) as Nanos;
        // A GPU that mostly waits for the host gains nothing from shorter kernels.
        if !stands_out(of_run, self.busy_ns + self.idle_ns) || self.idle_ns > self.busy_ns {
            return None;
        }
        let text = format!(
            "Matrix products of 32-bit floats took {}, {} of the GPU time{}. This GPU's peak in \
             bfloat16 is {gain:.0} times that in FP32.",
            duration(time),
            percent(time, all),
            if self.sample.is_some() { " of the sampled steps" } else { "" },
        );
        let advice = "If the model allows it, use `torch.autocast`, or \
                      `torch.set_float32_matmul_precision(\"high\")`.";
        Some(
            Finding::new("full_precision", Scope::Gpu, text)
                .costing(of_run / 2)
                .with_advice(advice),
        )
    }
}

impl Report for OperatorsReport {
    fn section(&self, _: &Overview, detail: Detail) -> Section<'_> {
        let mut tables = vec![self.operator_table(detail.rows(2))];
        if let Detail::Rows(rows) = detail {
            let products = self.matrix_products.iter().chain(&self.attention);
            tables.extend([
                products::table(&self.title("Product, m x n x k"), products, self.on_gpu, rows),
                self.class_table(rows),
                self.line_table(rows),
                self.module_table(rows),
            ]);
        }
        let rows = [
            ("operator", &self.operators),
            ("module", &self.modules),
            ("python_line", &self.python_lines),
        ];
        let rows =
            rows.into_iter().flat_map(|(name, list)| list.iter().map(move |it| it.csv_row(name)));
        Section {
            findings: Vec::from_iter(self.full_precision()),
            tables,
            json: vec![
                ("operators", &self.operators),
                ("operator_sample", &self.sample),
                ("matrix_products", &self.matrix_products),
                ("attention", &self.attention),
                ("modules", &self.modules),
                ("python_lines", &self.python_lines),
            ],
            csv: Some(Box::new(rows)),
            ..Section::default()
        }
    }
}
