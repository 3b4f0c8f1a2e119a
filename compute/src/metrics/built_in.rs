//! The panels that need no files: top kernels, system information, speed of light and roofline.

use super::architecture::{
    self, INTEGER_OPERATIONS, INTENSITY_LEVELS, Instinct, L1_ACCESSES, L2_REQUESTS, LDS_CYCLES,
    Rate, TIME, WorkKind, lds_bytes, peak, vector_operations,
};
use super::formula::{WAVES_PER_CYCLE, active_compute_units, percent_of_peak};
use super::panel::{
    Content, Metric, MetricTable, PC_SAMPLING_PANEL, Panel, ROOFLINE_PANEL, TableSpec,
};
use crate::yaml::Place;

const NONE: &str = "None";
const CYCLES: &str = "$GRBM_GUI_ACTIVE_PER_XCD";

/// `None` for an architecture that has no built-in metrics.
pub(super) fn metric_panels(name: &str) -> Option<Vec<Panel>> {
    let mut panels = vec![roofline(&architecture::roofline_rates(name)?)];
    panels.extend(Instinct::named(name).map(speed_of_light));
    Some(panels)
}

/// The panels that are the same on every architecture.
pub(super) fn common_panels() -> Vec<Panel> {
    let top = [(1, "Top Kernels", Content::TopKernels), (2, "Dispatch List", Content::Dispatches)];
    vec![
        panel(0, "Top Stats", top),
        panel(1, "System Info", [(1, "", Content::SystemInfo)]),
        panel(PC_SAMPLING_PANEL, "PC Sampling", [(1, "PC Sampling", Content::PcSamples)]),
    ]
}

fn panel<const N: usize>(number: u32, title: &str, tables: [(u32, &str, Content); N]) -> Panel {
    let table = |(index, title, content): (u32, &str, Content)| TableSpec {
        id: number * 100 + index,
        title: title.into(),
        content,
    };
    Panel { number, title: title.into(), tables: tables.map(table).into() }
}

fn table(columns: &[&str], metrics: Vec<Metric>) -> Content {
    let columns = columns.iter().map(|&title| title.into()).collect();
    Content::Metrics(MetricTable { columns, metrics, repeat: None, is_box: false })
}

fn metric(name: &str, description: &str, cells: &[&str]) -> Metric {
    let cells = cells.iter().map(|&cell| (cell.into(), Place::default())).collect();
    Metric { name: name.into(), description: description.into(), level: None, cells: Ok(cells) }
}

fn roofline(rates: &[Rate]) -> Panel {
    let rate_metric = |rate: &Rate| {
        let value =
            rate.work.as_ref().map_or(NONE.into(), |work| format!("SUM({work}) / SUM{TIME}"));
        let ceiling = format!("${}_empirical_peak", rate.ceiling);
        metric(&rate.name, &rate.description, &[&value, rate.kind.unit(), &ceiling])
    };
    let total = |counts: &dyn Fn(&Rate) -> bool| {
        let terms: Vec<&str> =
            rates.iter().filter(|rate| counts(rate)).filter_map(|r| r.work.as_deref()).collect();
        if terms.is_empty() { NONE.into() } else { format!("SUM({})", terms.join(" + ")) }
    };
    let operations = total(&|rate| rate.kind == WorkKind::FloatingPoint);
    let mut points = Vec::from(INTENSITY_LEVELS.map(|level| {
        metric(
            &format!("AI {level}"),
            &format!(
                "Arithmetic intensity: floating-point operations per byte of {level} traffic."
            ),
            &[&format!("{operations} / {}", total(&|rate| rate.label == level)), "FLOPs/Byte"],
        )
    }));
    points.push(metric(
        "Performance (GFLOPs)",
        "Floating-point operations per second, of every precision together.",
        &[&format!("{operations} / SUM{TIME}"), "GFLOP/s"],
    ));
    let rates = rates.iter().map(rate_metric).collect();
    let rates = table(&["Metric", "Value", "Unit", "Peak (Empirical)"], rates);
    let points = table(&["Metric", "Value", "Unit"], points);
    let tables = [(1, "Roofline Performance Rates", rates), (2, "Roofline Plot Points", points)];
    panel(ROOFLINE_PANEL, "Roofline", tables)
}

/// A row of table 2.1: a value over all chosen dispatches, against its peak.
fn row(name: &str, description: &str, value: &str, unit: &str, peak: &str) -> Metric {
    metric(name, description, &[value, unit, peak, &percent_of_peak(value, peak)])
}

/// A ratio of totals, so that a dispatch weighs as much as its share of the divisor.
fn ratio(dividend: &str, divisor: &str) -> String {
    format!("SUM({dividend}) / SUM({divisor}) if SUM({divisor}) != 0 else None")
}

fn throughput(name: &str, description: &str, work: &str, unit: &str, peak: &str) -> Metric {
    row(name, description, &ratio(work, TIME), unit, peak)
}

fn hit_rate(name: &str, cache: &str, hits: &str, misses: &str) -> Metric {
    let rate = ratio(&format!("100 * {hits}"), &format!("{hits} + {misses}"));
    row(name, &format!("The share of requests that the {cache} served."), &rate, "Pct", "100")
}

fn speed_of_light(gpu: &Instinct) -> Panel {
    let mut metrics = compute_metrics(gpu);
    metrics.extend(memory_metrics(gpu));
    let content = table(&["Metric", "Avg", "Unit", "Peak", "Pct of Peak"], metrics);
    panel(2, "System Speed-of-Light", [(1, "System Speed-of-Light", content)])
}

fn compute_metrics(gpu: &Instinct) -> Vec<Metric> {
    let if_counted = |formula| if gpu.counts_instruction_mix { formula } else { NONE };
    let floating_point = ["F16", "F32", "F64"].map(vector_operations).join(" + ");
    let vector_peak = peak(128, "cu_per_gpu");
    let mut metrics = vec![
        throughput(
            "VALU FLOPs",
            "Floating-point operations per second in the vector units.",
            if_counted(&floating_point),
            "GFLOP/s",
            &vector_peak,
        ),
        throughput(
            "VALU IOPs",
            &gpu.integer_rate().description,
            if_counted(INTEGER_OPERATIONS),
            "GIOP/s",
            &vector_peak,
        ),
    ];
    metrics.extend(gpu.matrix_rates().map(|rate| {
        let work = rate.work.as_deref().unwrap_or(NONE);
        throughput(&rate.name, &rate.description, work, rate.kind.unit(), &rate.nominal_ceiling)
    }));
    let about = "An estimate of how many compute units had work.";
    metrics.push(row(
        "Active CUs",
        about,
        &active_compute_units(WAVES_PER_CYCLE),
        "CUs",
        "$cu_per_gpu",
    ));
    let pipelines = [
        ("SALU", "scalar units", "SQ_ACTIVE_INST_SCA"),
        ("VALU", "vector units", "SQ_ACTIVE_INST_VALU"),
        ("MFMA", "matrix cores", if_counted("SQ_VALU_MFMA_BUSY_CYCLES / 4")),
        ("VMEM", "vector memory units", if_counted("SQ_ACTIVE_INST_FLAT + SQ_ACTIVE_INST_VMEM")),
        ("Branch", "branch units", if_counted("SQ_ACTIVE_INST_MISC")),
    ];
    metrics.extend(pipelines.map(|(name, units, busy)| {
        row(
            &format!("{name} Utilization"),
            &format!("The share of the kernel's cycles in which the {units} were busy."),
            &ratio(&format!("100 * ({busy})"), &format!("{CYCLES} * $cu_per_gpu")),
            "Pct",
            "100",
        )
    }));
    let occupancy = row(
        "Wavefront Occupancy",
        "Waves resident on the GPU, averaged over the kernel's cycles.",
        &ratio("SQ_ACCUM_PREV_HIRES", CYCLES),
        "Wavefronts",
        "$max_waves_per_cu * $cu_per_gpu",
    );
    metrics.extend([
        row(
            "VALU Active Threads",
            "Lanes at work per vector instruction; divergent branches lower it.",
            &ratio("SQ_THREAD_CYCLES_VALU", "SQ_ACTIVE_INST_VALU"),
            "Threads",
            "$wave_size",
        ),
        row(
            "IPC",
            "Instructions per busy cycle of a compute unit.",
            &ratio("SQ_INSTS", "SQ_BUSY_CU_CYCLES"),
            "Instr/cycle",
            "5",
        ),
        Metric { level: Some("SQ_LEVEL_WAVES".into()), ..occupancy },
    ]);
    metrics
}

fn memory_metrics(gpu: &Instinct) -> Vec<Metric> {
    let bandwidth = |name: &str, route: &str, bytes: &str, peak: &str| {
        throughput(name, &format!("Bytes per second {route}."), bytes, "GB/s", peak)
    };
    let fabric = gpu.fabric;
    let fabric_latency = |direction: &str, request: &str| {
        let counter = format!("{}_{request}", fabric.prefix);
        row(
            &format!("L2-Fabric {direction} Latency"),
            "Cycles from the L2 cache's request to memory's answer.",
            &ratio(&format!("{counter}_LEVEL_sum"), &format!("{counter}_sum")),
            "Cycles",
            NONE,
        )
    };
    let fetch_latency = row(
        "L1I Fetch Latency",
        "Cycles that an instruction fetch takes.",
        &ratio("SQ_ACCUM_PREV_HIRES", "SQ_IFETCH"),
        "Cycles",
        NONE,
    );
    let small_cache_peak = peak(64, "sqc_per_gpu");
    vec![
        bandwidth(
            "Theoretical LDS Bandwidth",
            "in the local data share, if every lane took part in each access",
            &lds_bytes(),
            &peak(128, "cu_per_gpu"),
        ),
        row(
            "LDS Bank Conflicts/Access",
            "Cycles lost to bank conflicts per useful cycle of the local data share.",
            &ratio("SQ_LDS_BANK_CONFLICT", LDS_CYCLES),
            "Conflicts/access",
            "32",
        ),
        row(
            "vL1D Cache Hit Rate",
            "The share of vector L1 accesses that did not go on to the L2 cache.",
            &format!("100 - ({})", ratio(&format!("100 * {L2_REQUESTS}"), L1_ACCESSES)),
            "Pct",
            "100",
        ),
        bandwidth(
            "vL1D Cache BW",
            "requested of the vector L1 caches, in whole lines",
            &format!("{} * {L1_ACCESSES}", gpu.l1_access_bytes),
            &peak(gpu.l1_access_bytes, "cu_per_gpu"),
        ),
        hit_rate("L2 Cache Hit Rate", "L2 cache", "TCC_HIT_sum", "TCC_MISS_sum"),
        bandwidth(
            "L2 Cache BW",
            "requested of the L2 cache, in whole lines",
            &format!("{} * TCC_REQ_sum", gpu.l2_request_bytes),
            &peak(gpu.l2_channel_bytes_per_cycle, "total_l2_chan"),
        ),
        bandwidth("L2-Fabric Read BW", "read from memory", &fabric.bytes_read(), "$hbmBandwidth"),
        bandwidth(
            "L2-Fabric Write BW",
            "written to memory",
            &fabric.bytes_written(),
            "$hbmBandwidth",
        ),
        fabric_latency("Read", "RDREQ"),
        fabric_latency("Write", "WRREQ"),
        hit_rate("sL1D Cache Hit Rate", "scalar cache", "SQC_DCACHE_HITS", "SQC_DCACHE_MISSES"),
        bandwidth(
            "sL1D Cache BW",
            "requested of the scalar caches",
            "64 * SQC_DCACHE_REQ",
            &small_cache_peak,
        ),
        hit_rate("L1I Hit Rate", "instruction cache", "SQC_ICACHE_HITS", "SQC_ICACHE_MISSES"),
        bandwidth(
            "L1I BW",
            "requested of the instruction caches",
            "64 * SQC_ICACHE_REQ",
            &small_cache_peak,
        ),
        Metric { level: Some("SQ_IFETCH_LEVEL".into()), ..fetch_latency },
    ]
}
