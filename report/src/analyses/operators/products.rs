//! Matrix products and attention by shape, with their rates.

use super::shapes::{Signature, Sizes, StoredSizes, format_of, text};
use crate::{
    analyses::{JobInput, add},
    document::{Accuracy, Cell, Table},
    peaks::peak,
    walk::{NameId, Span},
};
use foldhash::{HashMap, fast::FixedState};
use rocsys_trace_schema::Nanos;
use serde::{Deserialize, Serialize};
use std::{cmp::Reverse, collections::BTreeSet, hash::BuildHasher, sync::Arc};

/// Of one process. Later shapes are left out.
const MAX_SHAPES: usize = 1 << 16;

/// An operator, its sizes and the type of its elements.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Shape(NameId, #[serde(with = "StoredSizes")] Sizes, String);

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Sums {
    count: u64,
    total_ns: Nanos,
    /// The calls whose kernels are in the run.
    launching_count: u64,
    gpu_ns: Nanos,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Products {
    /// By a hash of the arguments, which saves parsing them again.
    #[serde(skip)]
    parsed: HashMap<u64, Option<Shape>>,
    sums: HashMap<Shape, Sums>,
}

impl Products {
    pub(super) fn add(&mut self, span: &Span<'_>, signature: Signature) {
        let slice = span.slice;
        let texts = ["shapes", "dtypes", "inputs"].map(|name| text(slice, name));
        let hash = FixedState::default().hash_one((span.name, texts, slice.number("causal")));
        if self.parsed.len() == MAX_SHAPES {
            self.parsed.clear();
        }
        let parse = || signature.sizes(slice).map(|(sizes, dtype)| Shape(span.name, sizes, dtype));
        let Some(shape) = &*self.parsed.entry(hash).or_insert_with(parse) else { return };
        if self.sums.len() < MAX_SHAPES && !self.sums.contains_key(shape) {
            self.sums.insert(shape.clone(), Sums::default());
        }
        if let Some(sums) = self.sums.get_mut(shape) {
            let (launching_count, gpu_ns) = (u64::from(span.gpu_ns > 0), span.gpu_ns);
            sums.add(Sums { count: 1, total_ns: span.duration(), launching_count, gpu_ns });
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        other.sums.into_iter().for_each(|(shape, it)| self.sums.entry(shape).or_default().add(it));
    }

    /// The longest first.
    pub(super) fn finish(self, input: &JobInput<'_>, sampled: bool, on_gpu: bool) -> Vec<Product> {
        let products = self.sums.into_iter().filter_map(|(Shape(name, sizes, dtype), sums)| {
            let flops_each = sizes.flops()?;
            let (count, ns) = if on_gpu {
                (sums.launching_count, sums.gpu_ns)
            } else {
                (sums.count, sums.total_ns)
            };
            Some(Product {
                name: Arc::clone(&input.names[name].text),
                sizes,
                format: format_of(&dtype),
                dtype,
                count: if count > 0 { count } else { sums.count },
                flops_each,
                total_ns: sums.total_ns,
                gpu_ns: sums.gpu_ns,
                flops_per_second: (ns > 0)
                    .then(|| flops_each as f64 * count as f64 * 1e9 / ns as f64),
                peak_flops_per_second: None,
                sampled,
            })
        });
        let mut products = Vec::from_iter(products);
        products.sort_by(|a, b| a.order().cmp(&b.order()));
        if let Some(card) = only_card(input).filter(|_| on_gpu) {
            add_peaks(&mut products, card);
        }
        products
    }
}

impl Sums {
    fn add(&mut self, more: Self) {
        self.count += more.count;
        self.launching_count += more.launching_count;
        add(&mut self.total_ns, more.total_ns);
        add(&mut self.gpu_ns, more.gpu_ns);
    }
}

/// The name of the job's GPUs, if they all have the same.
pub(super) fn only_card<'a>(input: &JobInput<'a>) -> Option<&'a str> {
    let processes = input.recordings.iter().flat_map(|it| &it.run().processes);
    let devices = processes.flat_map(|process| &process.devices);
    let is_used = |index| input.gpus.iter().any(|gpu| gpu.index == index);
    let mut cards =
        BTreeSet::from_iter(devices.filter(|it| is_used(it.index)).map(|it| &*it.product));
    cards.pop_first().filter(|_| cards.is_empty())
}

/// Floats can be multiplied as TF32, which shows only in a rate that FP32 cannot reach.
fn add_peaks(products: &mut [Product], card: &str) {
    let is_too_fast = |it: &Product| {
        it.format == Some("F32")
            && it.flops_per_second.zip(peak(card, "F32")).is_some_and(|it| it.0 > it.1)
    };
    let uses_tf32 = products.iter().any(is_too_fast);
    for product in products {
        if uses_tf32 && product.format == Some("F32") {
            product.format = Some("TF32");
        }
        product.peak_flops_per_second = product.format.and_then(|format| peak(card, format));
    }
}

/// The calls of one operator with one shape and type. The field names are JSON keys.
#[derive(Debug, Serialize)]
pub(crate) struct Product {
    pub name: Arc<str>,
    #[serde(flatten)]
    pub sizes: Sizes,
    pub dtype: String,
    #[serde(skip)]
    pub format: Option<&'static str>,
    pub count: u64,
    pub flops_each: u64,
    pub total_ns: Nanos,
    pub gpu_ns: Nanos,
    pub flops_per_second: Option<f64>,
    pub peak_flops_per_second: Option<f64>,
    pub sampled: bool,
}

impl Product {
    fn order(&self) -> impl Ord {
        (Reverse((self.gpu_ns, self.total_ns)), &self.name, self.sizes, &self.dtype)
    }

    pub(super) fn is_attention(&self) -> bool {
        matches!(self.sizes, Sizes::Attention { .. })
    }

    fn label(&self) -> String {
        match self.sizes {
            Sizes::Product { m, n, k, batch: 1, .. } => format!("{} {m}x{n}x{k}", self.name),
            Sizes::Product { m, n, k, batch, .. } => {
                format!("{} {batch} of {m}x{n}x{k}", self.name)
            }
            Sizes::Attention {
                batch,
                heads,
                queries,
                keys,
                head_size,
                causal,
                is_backward,
                ..
            } => {
                let causal = if causal == Some(true) { "causal " } else { "" };
                let pass = if is_backward { " backward" } else { "" };
                format!("{causal}attention{pass} {batch}x{heads} of {queries}x{keys}x{head_size}")
            }
        }
    }
}

pub(super) fn table<'a>(
    title: &str,
    products: impl Iterator<Item = &'a Product>,
    on_gpu: bool,
    rows: usize,
) -> Table {
    let time = if on_gpu { "GPU time" } else { "CPU time" };
    let mut table = Table::of_figures(title, &["Count", time, "Rate", "Of peak"], rows)
        .with_text_column("Type");
    let mut products = Vec::from_iter(products);
    products.sort_by(|a, b| a.order().cmp(&b.order()));
    for it in products {
        let Some(rate) = it.flops_per_second else { continue };
        let is_guess = matches!(it.sizes, Sizes::Attention { causal: None, .. });
        let accuracy = if is_guess { Accuracy::Estimated } else { Accuracy::Exact };
        let share = it.peak_flops_per_second.map(|peak| Cell::Share(rate as u64, peak as u64));
        table.push([
            it.label().into(),
            Cell::Count(it.count),
            Cell::Duration(if on_gpu { it.gpu_ns } else { it.total_ns }),
            Cell::FlopsPerSecond(rate).with_accuracy(accuracy),
            share.map_or(Cell::Empty, |it| it.with_accuracy(accuracy)),
            it.format.unwrap_or(&it.dtype).into(),
        ]);
    }
    table
}
