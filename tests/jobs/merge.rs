//! Ranks on one timeline.

use crate::{MPICH, trace_command};
use rocsys_report::alignment::Alignment;
use rocsys_test_support::{Scratch, binary, need, query, skip, tool};
use rocsys_trace_schema::{
    Details, Ending, EventType, Exit, Field, Host, Origin, Process, Recorder, Recording, Roles,
    Thread, Value, ValueType,
};
use std::fs::File;

const MICROSECOND: u64 = 1000;
const SECOND: u64 = 1_000_000_000;

/// A rank on a host of its own, where it has the same pid as all the others.
#[derive(Clone, Copy)]
struct Rank {
    number: u32,
    /// How far its wall clock is ahead.
    skew: u64,
    /// How many nanoseconds its clocks gain in a second.
    drift: u64,
    collective: &'static str,
    exit: Exit,
}

impl Rank {
    fn new(number: u32) -> Self {
        let skew = u64::from(number * 7 % 8) * 31_000 * MICROSECOND;
        Self { number, skew, drift: 0, collective: "MPI_Allreduce", exit: Exit::Code(0) }
    }

    /// What its clock reads at a true time since the start.
    fn clock(self, time: u64) -> u64 {
        u64::from(1 + self.number * 5 % 8) * 1000 * SECOND + time + time * self.drift / SECOND
    }

    /// A collective each second, for which the ranks take turns to be last.
    fn record(self, scratch: &Scratch) -> Recording {
        let path = scratch.write(format!("out/recording-{}.rocsys", self.number), "");
        let origin = Origin {
            host: Host { boot_id: self.number.to_string(), ..Host::default() },
            start: self.clock(0),
            start_realtime: 1_700_000_000 * SECOND + self.skew,
            rank: Some(self.number),
            rank_count: Some(9),
            ..Origin::default()
        };
        let mut recorder = Recorder::new(File::create(&path).unwrap(), origin).unwrap();
        let process =
            recorder.add_process(&Process { pid: 7, name: "app".into(), ..Process::default() });
        let thread = recorder.add_thread(&Thread { process, tid: 7, ..Thread::default() });
        let holds_all =
            if self.collective == "MPI_Bcast" { Roles::empty() } else { Roles::HOLDS_ALL_RANKS };
        let fields =
            ["comm", "comm_size", "sequence"].map(|it| Field::new(it, ValueType::Unsigned));
        let call =
            EventType::of_call(self.collective, "mpi_call", "mpi", Roles::COLLECTIVE | holds_all);
        let call = recorder.declare(EventType { begin_fields: fields.into(), ..call });
        for sequence in 1..=64 {
            let last_arrival = sequence * SECOND;
            let lead = (sequence + u64::from(self.number)) % 8 * 900 * MICROSECOND;
            let departure = last_arrival + (10 + u64::from(self.number)) * MICROSECOND;
            let args = &[0, 9, sequence].map(|number| Some(Value::Unsigned(number)));
            let details = Details { args, ..Details::default() };
            let call = recorder.begin_with(thread, self.clock(last_arrival - lead), call, details);
            recorder.end(thread, call, self.clock(departure), Ending::Normal);
        }
        recorder.finish(Some(self.exit)).unwrap();
        Recording::open(path).unwrap()
    }
}

fn align(ranks: &[Rank]) -> Alignment {
    let scratch = Scratch::new();
    let recordings: Vec<_> = ranks.iter().map(|rank| rank.record(&scratch)).collect();
    Alignment::of(&recordings, &mut |_| {}).unwrap()
}

/// The least time from the last arrival at a collective to the first departure.
const LEAST_OVERLAP: &str = "select min(overlap) from (select min(ts + dur) - max(ts) as overlap \
    from slice where name in ('MPI_Allreduce', 'MPI_Barrier') group by \
    extract_arg(arg_set_id, 'debug.comm'), extract_arg(arg_set_id, 'debug.sequence'))";

#[test]
fn eight_hosts_give_one_trace_that_names_the_killed_and_the_missing_rank() {
    let scratch = Scratch::new();
    for number in 0..8 {
        let exit = if number == 5 { Exit::Signal(9) } else { Exit::Code(0) };
        Rank { exit, ..Rank::new(number) }.record(&scratch);
    }
    trace_command(&scratch, "merge out -o job.pftrace")
        .succeeds()
        .stderr_has("8 clocks aligned by wall clock and 64 collectives; error bound 13.5 us")
        .stderr_has("rank 5: killed by signal 9")
        .stderr_has("rank 8: missing");
    let [ranks, overlap, notices] = need!(query(
        scratch.path("job.pftrace"),
        [
            "select count(*) from process where name like 'app (rank _)'",
            LEAST_OVERLAP,
            "select count(*) from slice where name like '%error bound%' or name like '%rank 8%'",
        ],
    ));
    assert_eq!((ranks.int(), notices.int()), (8, 2));
    assert!(overlap.int() >= 0);
}

#[test]
fn the_stated_bound_holds_with_and_without_drift() {
    for (drift, most) in [(0, 15), (1000, 400)] {
        let ranks =
            Vec::from_iter((0..8).map(|it| Rank { drift: drift * u64::from(it), ..Rank::new(it) }));
        let alignment = align(&ranks);
        assert_eq!(alignment.statement().contains("drift"), drift > 0);
        for time in (1..=64).map(|second| second * SECOND) {
            let shown = |it: usize| ranks[it].clock(time) as i64 + alignment.shifts[it];
            for (rank, bound) in alignment.errors.iter().flatten().enumerate() {
                assert!(shown(rank).abs_diff(shown(0)) <= *bound, "rank {rank} at {time}");
            }
        }
        assert!(alignment.errors.iter().all(|bound| bound.unwrap() < most * MICROSECOND));
    }
}

#[test]
fn without_a_collective_that_holds_every_rank_no_bound_is_claimed() {
    let ranks = [0, 1].map(|number| Rank { collective: "MPI_Bcast", ..Rank::new(number) });
    let alignment = align(&ranks);
    assert_eq!(alignment.errors, [Some(0), None]);
    let by_wall_clock = (ranks[0].clock(0) + ranks[1].skew) as i64 - ranks[1].clock(0) as i64;
    assert_eq!(alignment.shifts, [0, by_wall_clock]);
    assert!(alignment.statement().contains("no collective links rank 1 to rank 0"));
}

#[test]
fn ranks_in_separate_time_namespaces_are_aligned() {
    let (program, scratch) = (need!(MPICH.build("mpicc", "exchange.c").compile()), Scratch::new());
    let probe = scratch.command(need!(tool("unshare"))).args(["-rT", "--boottime", "1", "true"]);
    if !probe.run().status.success() {
        return skip("this system allows no time namespaces");
    }
    // Ranks in separate user namespaces cannot share memory, so they get one in common.
    let script = r#"exec unshare -T --boottime "${PMI_RANK}000" "$0" -o out -- "$1""#;
    scratch
        .command("unshare")
        .arg("-r")
        .arg(need!(MPICH.launcher()))
        .with_mpi_on_this_host()
        .args(["-n", "3", "sh", "-c", script])
        .args([binary("rocsys-run"), program])
        .succeeds();
    trace_command(&scratch, "merge out -o job.pftrace")
        .succeeds()
        .stderr_has("3 clocks aligned by wall clock and 8 collectives; error bound");
    let [overlap] = need!(query(scratch.path("job.pftrace"), [LEAST_OVERLAP]));
    assert!(overlap.int() >= 0);
}

#[test]
fn a_job_that_loses_a_rank_keeps_every_recording() {
    let (program, scratch) = (need!(MPICH.build("mpicc", "exchange.c").compile()), Scratch::new());
    need!(MPICH.traced(&scratch, 3)).arg(program).arg("1").fails();
    let directory = crate::job_directory(&scratch);
    rocsys_test_support::wait_until("the collectors finish", || {
        (0..3).all(|rank| directory.join(format!("metadata-{rank}.json")).exists())
    });
    trace_command(&scratch, "merge out -o job.json").succeeds().stderr_has(": killed");
    assert_eq!(scratch.read("job.json").matches(r#""name":"MPI_Allreduce""#).count(), 18);
}
