//! The launches of one pass, and how those of several passes are matched.

use std::sync::Arc;

use foldhash::HashMap;

use super::options::JoinType;

#[derive(Debug, Clone, Default)]
pub(super) struct Launch {
    pub kernel: Arc<str>,
    pub gpu: u64,
    pub grid: u64,
    /// The columns from `Workgroup_Size` to `SGPR`.
    pub resources: [u64; 6],
    /// Start and end; `None` in a pass whose counters change how long a kernel takes.
    pub times: Option<(u64, u64)>,
    /// One for each of the pass's counters; NaN where it is missing.
    pub values: Vec<f64>,
}

impl Launch {
    /// The cells of [`crate::workload::format::LAUNCH_COLUMNS`].
    pub(super) fn cells(
        &self,
        dispatch: usize,
        times: Option<(u64, u64)>,
    ) -> impl Iterator<Item = String> {
        let numbers = [self.gpu, self.grid].into_iter().chain(self.resources);
        let times = [times.map(|(start, _)| start), times.map(|(_, end)| end)];
        [dispatch.to_string(), self.kernel.to_string()]
            .into_iter()
            .chain(numbers.map(|number| number.to_string()))
            .chain(times.map(|time| time.map(|time| time.to_string()).unwrap_or_default()))
    }
}

#[derive(Debug, Default)]
pub(super) struct PassTable {
    pub name: String,
    /// What was asked of the collector, for `perfmon/<name>.txt`.
    pub request: String,
    /// The counter that accumulates this pass's level.
    pub accumulator: Option<String>,
    pub counters: Vec<String>,
    /// In the order of launch, process by process.
    pub rows: Vec<Launch>,
}

/// One launch as each pass saw it.
pub(super) struct Joined<'a>(pub Vec<&'a Launch>);

impl Joined<'_> {
    /// The mean start and end over the passes that have times. The duration is rounded only once.
    pub(super) fn times(&self) -> Option<(u64, u64)> {
        let timed = || self.0.iter().filter_map(|launch| launch.times);
        let count = timed().count() as u128;
        let mean = |sum: u128| (sum + count / 2).checked_div(count).map(|mean| mean as u64);
        let start = mean(timed().map(|(start, _)| u128::from(start)).sum())?;
        let duration = mean(timed().map(|(start, end)| u128::from(end - start)).sum())?;
        Some((start, start.saturating_add(duration)))
    }
}

/// The launches that are in every pass, in the order of the first.
pub(super) fn join(passes: &[PassTable], join_type: JoinType) -> Vec<Joined<'_>> {
    let Some((first, others)) = passes.split_first() else { return Vec::new() };
    let others: Vec<HashMap<_, _>> = others
        .iter()
        .map(|pass| keys(pass, join_type).into_iter().zip(&pass.rows).collect())
        .collect();
    let matched =
        keys(first, join_type).into_iter().zip(&first.rows).filter_map(|(key, launch)| {
            let rest = others.iter().map(|pass| pass.get(&key).copied());
            [Some(launch)].into_iter().chain(rest).collect::<Option<_>>().map(Joined)
        });
    matched.collect()
}

/// Each row's kernel, grid and occurrence. Occurrences are counted GPU by GPU, because launches on
/// different GPUs interleave differently in each run.
fn keys(pass: &PassTable, join_type: JoinType) -> Vec<(&str, u64, u64)> {
    let mut order: Vec<usize> = (0..pass.rows.len()).collect();
    order.sort_by_key(|&row| pass.rows[row].gpu);
    let mut seen: HashMap<(&str, u64), u64> = HashMap::default();
    let mut keys = vec![("", 0, 0); order.len()];
    for row in order {
        let launch = &pass.rows[row];
        let grid = if join_type == JoinType::Grid { launch.grid } else { 0 };
        let occurrence = seen.entry((&launch.kernel, grid)).or_default();
        *occurrence += 1;
        keys[row] = (&launch.kernel, grid, *occurrence);
    }
    keys
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each launch is a kernel, a GPU, a grid and a start; it lasts 10 ns more than its start.
    fn pass(launches: &[(&str, u64, u64, u64)]) -> PassTable {
        let launch = |&(kernel, gpu, grid, start): &(&str, u64, u64, u64)| Launch {
            kernel: kernel.into(),
            gpu,
            grid,
            times: Some((start, start + 10)),
            ..Launch::default()
        };
        PassTable { rows: launches.iter().map(launch).collect(), ..PassTable::default() }
    }

    fn starts(passes: &[PassTable], join_type: JoinType) -> Vec<u64> {
        join(passes, join_type).iter().map(|launch| launch.times().unwrap().0).collect()
    }

    #[test]
    fn launches_match_by_name_grid_and_occurrence() {
        let passes = [
            pass(&[("a", 0, 1, 100), ("b", 0, 1, 200), ("a", 0, 1, 300), ("a", 0, 2, 400)]),
            pass(&[("b", 0, 1, 202), ("a", 0, 1, 104), ("a", 0, 1, 306), ("a", 0, 3, 408)]),
        ];
        assert_eq!(starts(&passes, JoinType::Grid), [102, 201, 303]);
        assert_eq!(starts(&passes, JoinType::Kernel), [102, 201, 303, 404]);
    }

    #[test]
    fn gpus_may_take_turns_differently() {
        let passes = [
            pass(&[("a", 0, 1, 100), ("a", 1, 1, 900)]),
            pass(&[("a", 1, 1, 902), ("a", 0, 1, 102)]),
        ];
        assert_eq!(starts(&passes, JoinType::Grid), [101, 901]);
    }

    #[test]
    fn timestamps_keep_every_digit() {
        let late = u64::MAX - 100;
        let passes = [pass(&[("a", 0, 1, late)]), pass(&[("a", 0, 1, late + 2)])];
        assert_eq!(join(&passes, JoinType::Grid)[0].times(), Some((late + 1, late + 11)));
    }
}
