//! Measures the most that a GPU can do, with kernels that are compiled for it at run time.

mod benchmarks;
mod runtime;
mod tensor;

use super::system::Gpu;
use super::{Host, nvidia};
use crate::{Error, Result};
use benchmarks::{Benchmark, CEILINGS, Timing};
use runtime::{Module, OpenDevice, Runtime};

const KERNELS: &str = include_str!("kernels.cu");
const MAX_LAUNCHES: usize = 100;
/// A slow kernel, such as FP64 on a consumer card, stops after this long, once it has had
/// `MIN_LAUNCHES`.
const TIME_LIMIT_SECONDS: f64 = 1.0;
const MIN_LAUNCHES: usize = 5;

/// A rate in billions a second and, if it is a mean, the half-width of its 95 % confidence interval.
#[derive(Clone, Copy, Default)]
struct Rate {
    value: f64,
    margin: f64,
}

/// The rows of `roofline.csv`, its header first: one for `only`, or for each visible device.
pub(super) fn measure(gpu: &Gpu, only: Option<u32>, host: &dyn Host) -> Result<Vec<Vec<String>>> {
    let runtime = Runtime::open(gpu.vendor)?;
    let count = runtime.device_count()?;
    let devices = match only {
        Some(index) if index < count => index..index + 1,
        Some(index) => {
            return Err(Error::new(format!("no --device {index} among the {count} visible")));
        }
        None => 0..count,
    };
    let warn = |text: String| host.warn(&text);
    let matrix = benchmarks::matrix_source(&gpu.architecture);
    let compile = |source: &str| runtime.compile(source, &gpu.architecture);
    let (code, has_matrix) = match compile(&format!("{KERNELS}{matrix}")) {
        Ok(code) => (code, true),
        Err(error) => {
            let code = compile(KERNELS)?;
            warn(format!("the matrix ceilings are not measured: {error}"));
            (code, false)
        }
    };
    let titles =
        CEILINGS.iter().flat_map(|name| ["", "Low", "High"].map(|end| format!("{name}{end}")));
    let mut rows = vec![["device".into()].into_iter().chain(titles).collect()];
    for index in devices {
        // The first row is the one that analysis uses, so it must be of the workload's kind.
        if let Some(driver) = runtime.cuda
            && nvidia::describe(driver, index.into())?.model != gpu.model
        {
            warn(format!("device {index} is not a {}; its ceilings are not measured", gpu.model));
            continue;
        }
        host.progress(&format!("measuring the ceilings of device {index}"));
        match measure_device(&runtime, index, gpu, &code, has_matrix) {
            Ok(rates) => {
                let bounds =
                    rates.iter().flat_map(|r| [r.value, r.value - r.margin, r.value + r.margin]);
                let cells = bounds.map(|rate| (rate as f32).to_string());
                rows.push([index.to_string()].into_iter().chain(cells).collect());
            }
            Err(error) => warn(format!("device {index}: {error}")),
        }
    }
    if rows.len() == 1 { Err(Error::new("no device could be used")) } else { Ok(rows) }
}

fn measure_device(
    runtime: &Runtime,
    index: u32,
    gpu: &Gpu,
    code: &[u8],
    has_matrix: bool,
) -> Result<Vec<Rate>> {
    let device = runtime.open_device(index)?;
    let module = device.load(code)?;
    let mut all = benchmarks::for_gpu(gpu, device.buffer_bytes as u64);
    all.retain(|benchmark| has_matrix || !benchmark.ceiling.starts_with("MFMA"));
    let times: Vec<Vec<f64>> =
        all.iter().map(|benchmark| repeat(&device, module, benchmark)).collect::<Result<_>>()?;
    let rates = rates(&all, &times);
    let best = |ceiling: &str| {
        let own = all.iter().zip(&rates).filter(|(benchmark, _)| benchmark.ceiling == ceiling);
        own.map(|(_, rate)| *rate).max_by(|a, b| a.value.total_cmp(&b.value)).unwrap_or_default()
    };
    Ok(CEILINGS.map(best).into())
}

/// The seconds that each launch took.
fn repeat(device: &OpenDevice, module: Module, benchmark: &Benchmark) -> Result<Vec<f64>> {
    let _warm_up = device.time(module, benchmark)?;
    let (mut times, mut spent) = (Vec::new(), 0.0);
    while times.len() < MAX_LAUNCHES && (spent < TIME_LIMIT_SECONDS || times.len() < MIN_LAUNCHES) {
        let seconds = device.time(module, benchmark)?;
        if seconds <= 0.0 {
            return Err(Error::new("the device's timer does not advance"));
        }
        times.push(seconds);
        spent += seconds;
    }
    Ok(times)
}

/// Each benchmark's rate, from the times of its launches.
fn rates(all: &[Benchmark], times: &[Vec<f64>]) -> Vec<Rate> {
    let shortest = |times: &Vec<f64>| times.iter().copied().fold(f64::INFINITY, f64::min);
    let alike = all.iter().zip(times).filter(|(it, _)| it.timing == Timing::FastestOfAll);
    let shortest_of_all = shortest(&alike.map(|(_, times)| shortest(times)).collect());
    let rate = |(benchmark, times): (&Benchmark, &Vec<f64>)| {
        let rate = |seconds: f64| benchmark.work as f64 / seconds / 1e9;
        match benchmark.timing {
            Timing::Fastest => Rate { value: rate(shortest(times)), margin: 0.0 },
            Timing::FastestOfAll => Rate { value: rate(shortest_of_all), margin: 0.0 },
            Timing::Mean => {
                let (rates, count) = (times.iter().copied().map(rate), times.len() as f64);
                let mean = rates.clone().sum::<f64>() / count;
                let variance = rates.map(|rate| (rate - mean).powi(2)).sum::<f64>() / (count - 1.0);
                Rate { value: mean, margin: 1.96 * (variance / count).sqrt() }
            }
        }
    };
    all.iter().zip(times).map(rate).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tensor_ceiling_is_taken_at_the_best_clock() {
        let benchmark = |timing| {
            let work = 8_000_000_000;
            Benchmark { ceiling: "", kernel: "", groups: 1, mask: 0, rounds: 1, work, timing }
        };
        let all = [Timing::Mean, Timing::Fastest, Timing::FastestOfAll, Timing::FastestOfAll];
        let times = [vec![1.0, 2.0], vec![8.0, 4.0], vec![4.0, 8.0], vec![8.0, 2.0]];
        let values = rates(&all.map(benchmark), &times).into_iter().map(|rate| rate.value);
        assert_eq!(values.collect::<Vec<_>>(), [6.0, 2.0, 4.0, 4.0]);
    }
}
