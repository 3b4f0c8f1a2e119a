//! What these tests share: a traced scenario, and the queries that compare it with the log.

use std::path::{Path, PathBuf};

use rocsys_test_support::{Build, Cmd, KfdDouble, Outcome, Scratch, Table, Work};

/// Defines `work`: each kernel, copy and fill, with its track and the call that it flows from.
pub(crate) const WORK: &str = "
    create perfetto table work as
    select w.id, w.name, w.category, w.ts, w.dur, w.arg_set_id as args, track.name as track,
           call.id as call_id, call.name as call, call.ts as call_ts, call.track_id as call_track
    from slice w
    join track on track.id = w.track_id
    left join flow on flow.slice_in = w.id
    left join slice call on call.id = flow.slice_out
    where w.category in ('rocm_hip_stream', 'rocm_kernel_dispatch', 'rocm_memory_copy')";

/// The begin and duration of each piece of work, as [`times`] gives them.
pub(crate) const TIMES: &str = "select ts, dur from work order by ts, dur";

/// The begin and duration of each line of the double's log.
pub(crate) fn times(log: &[Work]) -> Vec<String> {
    let mut times: Vec<_> = log.iter().map(|w| (w.begin_ns, w.end_ns - w.begin_ns)).collect();
    times.sort_unstable();
    times.iter().map(|(begin, duration)| format!("{begin}|{duration}")).collect()
}

pub(crate) fn scenarios() -> Option<PathBuf> {
    Build::hip("tests/hip/programs/scenarios.hip").roctx().compile()
}

/// A scratch directory with a GPU.
pub(crate) struct Rig {
    pub scratch: Scratch,
    pub gpu: KfdDouble,
}

impl Rig {
    pub(crate) fn new() -> Option<Self> {
        Self::with(|gpu| gpu)
    }

    pub(crate) fn with(configure: impl FnOnce(KfdDouble) -> KfdDouble) -> Option<Self> {
        let scratch = Scratch::new();
        let gpu = configure(KfdDouble::new(&scratch)?);
        Some(Self { scratch, gpu })
    }

    /// `rocsys-run` on the named parts of `programs/scenarios.hip`.
    pub(crate) fn scenario(&self, names: &[&str]) -> Option<Cmd> {
        Some(self.scratch.traced(scenarios()?).args(names).on(&self.gpu))
    }

    /// `rocsys-run` on a program that preloads `library`, which `rocsys-run` itself could not load.
    pub(crate) fn preloading(&self, library: &Path, program: &Path) -> Cmd {
        let preload = format!("LD_PRELOAD={}:{}", self.gpu.library().display(), library.display());
        self.scratch.traced("env").arg(preload).arg(program).on(&self.gpu)
    }

    /// Demands that the answer to [`TIMES`] is the log's `count` kernels, to the nanosecond.
    #[track_caller]
    pub(crate) fn assert_kernels_as_logged(&self, traced: &Table, count: usize) {
        let (traced, logged) = (traced.lines(), times(&self.gpu.kernels()));
        assert_eq!((traced.len(), logged.len()), (count, count), "kernels traced and logged");
        let difference = traced.iter().zip(&logged).find(|(traced, logged)| traced != logged);
        assert_eq!(difference, None, "begin and duration, traced and logged");
    }
}

/// Demands that neither the tracer nor the double had anything to complain of.
#[track_caller]
pub(crate) fn assert_nothing_amiss(outcome: &Outcome) {
    for word in ["warning", "missing", "dropped", "kfd-double"] {
        assert!(!outcome.stderr.contains(word), "{outcome}");
    }
}
