//! Turns settings into plans for sampling and polling.

use crate::settings::{Setting, Settings, expand_home, table::*};
use anyhow::{Result, anyhow, ensure};
use rocsys_collector::{
    ClockPlan, GpuMetric, Ids, PollingPlan, Ready, SamplingBackend, SamplingPlan, check_perf,
};
use rocsys_runtime::config::{Field, key};
use rocsys_trace_schema::Nanos;
use std::time::Duration;

const DEFAULT_POLLING_LIMIT_HZ: f64 = 100.0;
/// They have to fit in the runtime's variable.
const MAX_THREAD_RANGES: usize = 128;

/// Refuses plans that cannot be carried out.
pub(super) fn check(settings: &Settings) -> Result<()> {
    let Some(plan) = sampling(settings, 0) else { return Ok(()) };
    let lists = [&plan.cpu_time, &plan.real_time].into_iter().flatten().flat_map(|it| &it.threads);
    ensure!(
        lists.map(|ids| ids.0.len()).sum::<usize>() <= MAX_THREAD_RANGES,
        "at most {MAX_THREAD_RANGES} threads or ranges of threads can be chosen; write them as 0-63"
    );
    if plan.backend == SamplingBackend::Perf && plan.cpu_time.is_some() {
        check_perf().map_err(|cause| anyhow!(cause.forced()))?;
    }
    Ok(())
}

pub(super) fn sampling(settings: &Settings, start: Nanos) -> Option<SamplingPlan> {
    let clock = |rate: &Setting, delay: &Setting, threads: &Setting| {
        let rate = if settings.number(rate) > 0.0 { rate } else { SAMPLING_FREQ };
        let delay = if settings.number(delay) >= 0.0 { delay } else { SAMPLING_DELAY };
        let threads = if settings.text(threads).is_empty() { SAMPLING_TIDS } else { threads };
        let begin = start.saturating_add(settings.nanos(delay));
        let duration = Some(settings.nanos(SAMPLING_DURATION)).filter(|&duration| duration > 0);
        ClockPlan {
            period: (1e9 / settings.number(rate)).min(1e18) as Nanos,
            window: begin..duration.map_or(Nanos::MAX, |duration| begin.saturating_add(duration)),
            threads: Some(settings.ids(threads)).filter(|ids| *ids != Ids::all()),
        }
    };
    let by_real_time = settings.switch(SAMPLING_REALTIME);
    let is_on =
        settings.switch(USE_SAMPLING) && settings.keeps_category(&["sampling", "timer_sampling"]);
    is_on.then(|| SamplingPlan {
        backend: match settings.text(SAMPLING_MODE) {
            "perf" => SamplingBackend::Perf,
            "timer" => SamplingBackend::Timer,
            _ => SamplingBackend::Auto,
        },
        cpu_time: (settings.switch(SAMPLING_CPUTIME) || !by_real_time)
            .then(|| clock(SAMPLING_CPUTIME_FREQ, SAMPLING_CPUTIME_DELAY, SAMPLING_CPUTIME_TIDS)),
        real_time: by_real_time.then(|| {
            clock(SAMPLING_REALTIME_FREQ, SAMPLING_REALTIME_DELAY, SAMPLING_REALTIME_TIDS)
        }),
        stack_bytes: settings.number(SAMPLING_STACK_SIZE_KB) as u32 * 1024,
        inlines: settings.switch(SAMPLING_INCLUDE_INLINES),
    })
}

pub(super) fn polling(settings: &Settings) -> Option<PollingPlan> {
    let rate = Some(settings.number(PROCESS_SAMPLING_FREQ)).filter(|&rate| rate > 0.0);
    let rate = rate.unwrap_or(settings.number(SAMPLING_FREQ).min(DEFAULT_POLLING_LIMIT_HZ));
    let metrics = [
        ("busy", GpuMetric::Busy),
        ("temp", GpuMetric::Temperature),
        ("power", GpuMetric::Power),
        ("mem_usage", GpuMetric::MemoryUsage),
    ];
    let is_wanted = |name| {
        settings.switch(USE_AMD_SMI)
            && ["all", name].iter().any(|it| settings.has(AMD_SMI_METRICS, it))
    };
    let seconds = |setting| Duration::from_nanos(settings.nanos(setting));
    let is_hidden = |name: &&str| {
        let groups = if name.starts_with("device_") { &["amd_smi"][..] } else { &[] };
        !settings.keeps_category(&[&[*name, "process_sampling"], groups].concat())
    };
    settings.switch(USE_PROCESS_SAMPLING).then(|| PollingPlan {
        interval: Duration::from_nanos((1e9 / rate) as u64),
        delay: seconds(PROCESS_SAMPLING_DELAY),
        duration: Some(seconds(PROCESS_SAMPLING_DURATION)).filter(|it| !it.is_zero()),
        sysfs_root: expand_home(settings.text(SYSFS_ROOT)),
        processes: settings.switch(CPU_FREQ_ENABLED),
        cpus: settings.ids(SAMPLING_CPUS),
        gpus: settings.ids(SAMPLING_GPUS),
        gpu_metrics: metrics.into_iter().filter(|it| is_wanted(it.0)).map(|it| it.1).collect(),
        hidden: CATEGORIES.iter().copied().filter(is_hidden).collect(),
    })
}

/// The runtime's part in the plans, once the collector has said what it does itself.
pub(super) fn runtime_fields(settings: &Settings, start: Nanos, ready: Ready) -> String {
    let sampling = sampling(settings, start);
    let polls_processes = polling(settings).is_some_and(|plan| plan.processes);
    let forks = (polls_processes || sampling.is_some()).then_some(Field(key::FOLLOW_FORKS, ""));
    let timers = sampling.map(|plan| plan.runtime_fields(ready.uses_perf));
    forks.iter().map(Field::to_string).chain(timers).collect()
}
