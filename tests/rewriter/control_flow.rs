//! Exact counts for what compilers, and people who write assembly, make of control flow.

use crate::support::{EVERYTHING, Tally, builds, recorded, rewrite, same_output, source};
use rocsys_test_support::{Build, Scratch, need, query};

const FLOW: &str = "main=1 main/1=1 tick=324 recurse=6 recurse>recurse=5
    nest_break/1=1 nest_break/2=6 nest_break/2>tick=108
    nest_return/1=1 nest_return/2=6 nest_goto/1=1 nest_goto/2=6
    tail_call=8 through_pointer=8 even=13 odd=6 table=8 table>rare=2
    table_in_loop=2 table_in_loop/1=2 table_in_loop/1>rare=1
    interpreter=1 interpreter/1=1 threaded=1 threaded/1=1
    red_zone/1=1 two_entries=2 two_entries/1=2
    jumps_back/1=1 give_up=1 hard=0";
const SKIPPED_BY_LONGJMP: &str = "give_up:unwound=1";

#[test]
fn loops_switches_and_tail_calls_are_counted_exactly() {
    let extra = [
        "-O0 -fno-pic -no-pie",
        "-O2 -fno-pic -no-pie",
        "-Os -fcf-protection -fno-plt",
        "-O2 -fuse-ld=gold -mcmodel=medium",
        "-O2 -fno-asynchronous-unwind-tables -Wl,-z,pack-relative-relocs",
    ];
    for (name, build) in builds("flow.c", &extra) {
        let (tally, _) = same_output(&Scratch::new(), &need!(build.compile()));
        tally.has(&name, FLOW);
        // Only unwind tables say where the frame of a function that realigns its stack is.
        if !name.contains("-fno-asynchronous-unwind-tables") {
            tally.has(&name, "realigned/1=1 realigned>consume=1");
        }
        assert_eq!(tally.irregular(), SKIPPED_BY_LONGJMP, "{name}");
        assert!(tally.log.contains("skipping hard: "), "{name}: {}", tally.log);
    }
}

#[test]
fn a_stripped_program_gives_the_same_slices_under_made_up_names() {
    let totals = ["-O2", "-O2 -s"].map(|flags| {
        let program = Build::c(source("flow.c")).flags(flags.split(' ')).name("flow").compile()?;
        let (tally, _) = same_output(&Scratch::new(), &program);
        assert_eq!(
            tally.counts.keys().all(|name| name.starts_with("flow+0x")),
            flags.ends_with("-s")
        );
        let mut counts: Vec<_> = tally.counts.into_values().collect();
        counts.sort_unstable();
        Some(counts)
    });
    assert_eq!(totals[0], totals[1]);
}

#[test]
fn a_branch_to_an_empty_cold_part_does_not_join_two_functions() {
    let build = Build::c(source("empty_cold_part.c")).flags(["-O1", "-fno-pic", "-no-pie", "-s"]);
    let (tally, _) = same_output(&Scratch::new(), &need!(build.compile()));
    let functions = tally.counts.iter().filter(|(name, _)| !name.contains('/'));
    let mut counts: Vec<_> = functions.map(|it| *it.1).filter(|&count| count > 1).collect();
    counts.sort_unstable();
    assert_eq!(counts, [7, 11], "{}", tally.log);
    assert_eq!(tally.log.matches("it shares code with another").count(), 2, "{}", tally.log);
}

#[test]
fn flags_scratch_registers_and_vectors_survive() {
    let program = need!(Build::c(source("machine_state.c")).compile());
    let (tally, _) = same_output(&Scratch::new(), &program);
    tally.has(
        "",
        "carries/1=2 counts/1=2 leaves_registers=1 conditional_tail=4 landing=2 reads_flags=2",
    );
    let [vex, evex] =
        [is_x86_feature_detected!("avx2"), is_x86_feature_detected!("avx512f")].map(u8::from);
    tally.has("", &format!("vex/1={vex} evex/1={evex} conditional_tail>landing=2"));
    assert_eq!(tally.irregular(), "");
    for line in [
        "skipping returns_flags: it does not follow the usual calling convention",
        "skipping generated: unlike most of the file it has no unwind rules",
        "skipping shares_code: it shares code with another function",
        "skipping borrows_code: it shares code with another function",
    ] {
        assert!(tally.log.contains(line), "{}", tally.log);
    }
}

#[test]
fn a_signal_can_arrive_at_any_instruction_and_unwind_or_jump_from_there() {
    for flags in ["-O0", "-O2"] {
        let program = need!(Build::c(source("signals.c")).flags([flags]).compile());
        let (tally, traced) = same_output(&Scratch::new(), &program);
        assert_eq!(traced.stdout, "same, 0 stacks lost\n");
        let signals: u64 = traced.stderr.lines().find_map(|line| line.parse().ok()).unwrap();
        assert!(signals > 500, "{signals}");
        tally.has(flags, &format!("handler={signals} work=2 work/1=2 work/1>leaf=6"));
        tally.has(flags, "main/1>leave_after=300 leave_after>escaped=300");
        // The loop is reached within 300 steps only if the probes are back on their fast path.
        assert!(tally.irregular.contains_key("leaf/1:unwound"), "{}", tally.irregular());
        assert!(tally.irregular.keys().all(|key| key.ends_with(":unwound")));
    }
}

#[test]
fn perfetto_shows_fortran_loops_under_their_source_lines() {
    let program = need!(Build::fortran(source("solver.f90")).flags(["-O0"]).compile());
    let scratch = Scratch::new();
    let (copy, _) = rewrite(&scratch, &program, &["-e", "--loop-depth", "2"]);
    assert_eq!(
        scratch.traced(&copy).succeeds().stdout,
        scratch.command(&program).succeeds().stdout
    );
    let [slices] = need!(query(
        scratch.trace(),
        [
            "select name, count(*), sum(dur > 0) from slice where name glob '*relax*' group by 1 order by depth"
        ]
    ));
    let relax = "__solver_MOD_relax";
    assert_eq!(
        slices.lines(),
        [
            format!("{relax}|2|2"),
            format!("{relax} [{{7,14}}]|2|2"),
            format!("{relax} [{{8,12}}]|15|15")
        ]
    );
}

#[test]
fn only_outermost_loops_are_probed_unless_asked() {
    let program = need!(Build::c(source("flow.c")).compile());
    let scratch = Scratch::new();
    for (flags, expected) in [
        (&["-l"][..], "nest_goto=1 nest_goto/1=1 nest_goto/2=0 tick=0"),
        (&[], "main=1 nest_goto=1 nest_goto/1=0"),
        (&EVERYTHING, "nest_goto/2=6"),
    ] {
        recorded(&scratch, rewrite(&scratch, &program, flags).0).succeeds();
        Tally::of(&scratch).has(&flags.join(" "), expected);
    }
}
