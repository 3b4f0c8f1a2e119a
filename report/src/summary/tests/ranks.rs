use super::*;

/// Four ranks whose clocks disagree, of which rank 2 computes for longer.
pub(super) fn late_rank_job() -> impl Iterator<Item = Made> {
    (0..4).map(|rank| {
        let start = u64::from(4 - rank) * 1_000_000;
        let (rank_count, start_realtime) = (Some(4), 0);
        let mut run = MadeUp::with(rocsys_trace_schema::Origin {
            rank: Some(rank),
            rank_count,
            start: start * US,
            start_realtime,
            ..Default::default()
        });
        run.now = start;
        let work = if rank == 2 { 3000 } else { 1000 };
        for step in 0..10 {
            run.spend("compute", work);
            run.collective("MPI_Allreduce", [7, 4, step], 3050 - work);
        }
        run.finish()
    })
}

fn waits(summary: &Summary) -> Vec<(u32, u64, u64)> {
    summary.reports.ranks.waited_for.iter().map(|it| (it.rank, it.count, it.wait_ns / US)).collect()
}

#[test]
fn the_late_rank_is_found_without_common_clocks() {
    let summary = summarise(late_rank_job().collect());
    assert_eq!(waits(&summary), [(2, 10, 60_000)]);
    let spread = &summary.reports.ranks.spread[0];
    assert_eq!(
        [spread.min_ns, spread.mean_ns, spread.max_ns],
        [10, 15, 30].map(|it| it * 1000 * US)
    );
    assert_eq!((spread.max_rank, causes(&summary)), (2, vec!["late_rank"]));
}

#[test]
fn the_ranges_that_explain_the_spread_come_before_their_callers() {
    let ranks = (0..2).map(|rank| {
        let (mut run, extra) = (MadeUp::rank(rank, 2), u64::from(rank));
        run.within(EventTypeId::FUNCTION, "main", |run| {
            run.spend("even", 5000);
            run.within(EventTypeId::FUNCTION, "advance", |run| {
                run.spend("forces", 100 + 950 * extra);
                run.range("gather", |run| run.call("hipDeviceSynchronize", 100 + 50 * extra));
            });
            run.range("reduce", |run| {
                run.collective("MPI_Allreduce", [0, 2, 0], 1001 - 1000 * extra)
            });
        });
        run.finish()
    });
    let summary = summarise(ranks.collect());
    let own = summary.reports.ranks.spread.iter().map(|it| (&*it.name, it.own_spread_ns / US));
    assert_eq!(
        own.collect::<Vec<_>>(),
        [("forces", 950), ("gather", 50), ("advance", 0), ("reduce", 0), ("main", 0), ("even", 0)]
    );
    assert!(findings(&summary)[0].text.contains("in `forces`"), "{:?}", findings(&summary));
}

#[test]
fn a_missing_rank_is_named_and_no_other_is_blamed() {
    let summary = summarise(late_rank_job().take(2).collect());
    assert_eq!(summary.overview.trust.remarks, ["not in these figures: ranks 2-3"]);
    assert!(!summary.overview.trust.complete && waits(&summary).is_empty());
}

#[test]
fn a_sender_that_leaves_a_reduction_at_once_is_not_late() {
    let ranks = [(0, 0, 505), (1, 0, 1), (2, 500, 3)].map(|(rank, arrival, length)| {
        let mut run = MadeUp::rank(rank, 3);
        run.now = arrival;
        run.collective("MPI_Reduce", [0, 3, 0], length);
        run.finish()
    });
    assert_eq!(waits(&summarise(ranks.into_iter().collect())), [(2, 1, 500)]);
}

#[test]
fn a_range_that_one_rank_lacks_took_no_time_there() {
    let ranks = (0..2).map(|rank| {
        let mut run = MadeUp::rank(rank, 2);
        run.spend(["read", "write"][rank as usize], 10);
        run.finish()
    });
    let summary = summarise(ranks.collect());
    let least = summary.reports.ranks.spread.iter().map(|it| (&*it.name, it.min_ns, it.min_rank));
    assert_eq!(least.collect::<Vec<_>>(), [("read", 0, 1), ("write", 0, 0)]);
}

#[test]
fn a_function_throttled_in_every_rank_is_named_once() {
    let job = (0..3).map(|rank| {
        let mut run = MadeUp::rank(rank, 3);
        let name = "tally".to_owned();
        run.recorder.throttled(rocsys_trace_schema::ThrottledSite {
            name,
            calls: 10,
            total_ns: 50,
            ..Default::default()
        });
        run.finish()
    });
    let expected = "throttled as too short and frequent: tally (after 30 runs of 5 ns)";
    assert_eq!(summarise(job.collect()).overview.trust.remarks, [expected]);
}
