//! Each rank is read by itself, and the results merge to the same summary in any order.

use super::*;
use crate::{
    summary::{read::Reader, walker::Walker},
    walk::NameTable,
};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

/// A range and its length, a GPU and the length of a kernel on it, and a sampled line.
type Step = (usize, u64, u32, u64, u32);

/// The numbers are small, so that many figures are equal and their order must not be left to chance.
fn job(ranks: &[Vec<Step>]) -> Made {
    let count = ranks.len() as u32;
    let rank = |(rank, steps): (u32, &Vec<Step>)| {
        let mut run = MadeUp::rank(rank, count);
        run.new_process(&["GPU-a", "GPU-b", "GPU-c", "GPU-d"]);
        for (sequence, &(name, length, gpu, work, line)) in (0..).zip(steps) {
            run.sample(run.now + 1, &[("main", 1), (["f", "g"][name % 2], line)]);
            let launch = run.range(["a", "b", "c", "d", "e"][name], |run| {
                run.now += length;
                run.call("hipLaunchKernel", 1)
            });
            run.device = gpu;
            run.kernel(["k", "l"][name % 2], launch, run.now, run.now + work);
            run.call("hipDeviceSynchronize", work + 1);
            let collective = ["MPI_Allreduce", "MPI_Reduce"][sequence as usize % 2];
            run.collective(collective, [0, count.into(), sequence], length);
        }
        run.begin(EventTypeId::PUSHED_RANGE, "last");
        run.cut_off()
    };
    (0..).zip(ranks).map(rank).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 30, ..Default::default() })]
    #[test]
    fn ranks_give_the_same_summary_in_any_order(
        ranks in vec(vec((0..5usize, 2..5u64, 0..4u32, 1..3u64, 2..5u32), 0..7), 4),
        order in Just(vec![0, 1, 2, 3]).prop_shuffle(),
    ) {
        let job = job(&ranks);
        let walker = Walker { depth: Depth::Everything, options: &Options::default(), progress: &|_| {} };
        let in_order = Reader::new(&job.recordings, walker, NameTable::new()).read_in_order(order).unwrap();
        prop_assert_eq!(json(&in_order), json(&summarise(job)));
    }
}

#[test]
fn ranks_that_share_gpus_in_a_chain_are_swept_together() {
    let ranks = (0..3).map(|rank| {
        let mut run = MadeUp::rank(rank, 3);
        run.new_process(&["GPU-a", "GPU-b", "GPU-c", "GPU-d"]);
        for device in [[0, 1], [2, 3], [1, 2]][rank as usize] {
            run.device = device;
            run.kernel("k", None, 20 * u64::from(rank), 20 * u64::from(rank) + 10);
        }
        run.finish()
    });
    let summary = summarise(ranks.collect());
    let times = summary.reports.gpus.gpus.iter().map(|it| [it.busy_ns / US, it.idle_ns / US]);
    assert_eq!(Vec::from_iter(times), [[10, 0], [20, 30], [20, 10], [10, 0]]);
}

/// In tests, ranks are read in parallel up to 64 names, and a table has room for 256.
#[test]
fn names_that_only_the_whole_job_has_too_many_of_are_added_up_exactly() {
    for (names_of_a_rank, rows, remarks) in [(50, 151, 0), (200, 257, 1)] {
        let ranks = (0..3).map(|rank| {
            let mut run = MadeUp::rank(rank, 3);
            (0..names_of_a_rank).for_each(|step| run.spend(&format!("{rank} {step}"), 1));
            run.spend("heavy", 1000);
            run.finish()
        });
        let summary = summarise(ranks.collect());
        let regions = &summary.reports.regions.regions;
        assert_eq!((regions.len(), summary.remarks().len()), (rows, remarks));
        assert_eq!(region(&summary, "heavy").timing.total_ns, 3000 * US);
        let all = regions.iter().map(|region| region.timing.total_ns).sum::<u64>();
        assert_eq!(all, 3 * (1000 + names_of_a_rank) * US);
    }
}
