//! A function that ends in a jump lasts until the function that it jumps to returns.

use crate::support::{EVERYTHING, Tally, recorded, rewrite, same_output, source};
use rocsys_test_support::{Build, Scratch, need, query};
use std::path::PathBuf;

fn build(compiler: &str, flags: &str) -> Option<PathBuf> {
    Build::with(compiler, source("tail_calls.cpp")).flags(flags.split(' ')).compile()
}

#[test]
fn arguments_exceptions_unwinders_and_small_stacks_are_unharmed() {
    for compiler in ["g++", "clang++-19"] {
        for flags in ["-O2", "-O2 -fno-plt -fno-omit-frame-pointer", "-O3 -fno-pic -no-pie"] {
            let (tally, _) = same_output(&Scratch::new(), &need!(build(compiler, flags)));
            tally.has(
                &format!("{compiler} {flags}"),
                "passes_large>sum=1 passes_large_on>sum=1 passes_many>mixes=1 passes_throw>raises=100
                 passes_unwinder>finds_outermost=1 ping=50001 pong=50000 descends=5001
                 at_stack_top>notes=1 ends_directly>waits=2",
            );
            assert_eq!(tally.irregular(), "passes_throw:unwound=100 raises:unwound=100");
        }
    }
}

#[test]
fn unseen_arguments_arrive_whole_and_no_way_out_of_the_target_does_harm() {
    let library =
        need!(Build::c(source("hands_on.c")).flags(["-O2"]).shared("libhands.so").compile());
    // The other two take libgcc's place in programs that link them, but cannot end threads.
    for (unwinder, arguments) in [
        ("-lgcc_s", &[][..]),
        ("-l:libunwind.so.8", &["no threads"]),
        ("-l:libunwind.so.1", &["no threads"]),
    ] {
        let scratch = Scratch::new();
        let build = Build::with("g++", source("tail_call_exits.cpp"));
        let links = ["-O2", "-Wl,--no-as-needed", library.to_str().unwrap(), unwinder];
        let program = need!(build.flags(links).compile());
        let alone = scratch.command(&program).args(arguments).env("LD_PRELOAD", &library);
        let expected = alone.succeeds().stdout;
        let (library, _) = rewrite(&scratch, &library, &EVERYTHING);
        let (copy, _) = rewrite(&scratch, &program, &EVERYTHING);
        let traced = recorded(&scratch, copy).args(arguments).env("LD_PRELOAD", library);
        assert_eq!(traced.succeeds().stdout, expected);
        Tally::of(&scratch).has(
            unwinder,
            "hands_on>sum=1 main/1>passes_twice=20000 passes_twice>passes_throw=20000
             passes_throw>raises=20000 passes_leap>leaps=20000 passes_fork>forks=1",
        );
    }
}

#[test]
fn running_out_of_stubs_is_a_loss_and_no_harm() {
    let program = need!(Build::c(source("many_callers.c")).flags(["-O2"]).compile());
    let scratch = Scratch::new();
    let (copy, _) = rewrite(&scratch, &program, &["-R", "^passes$"]);
    let run = recorded(&scratch, copy).env("ROCSYS_STRICT", "ON").run().exited_with(3);
    assert_eq!(run.stderr_has("lack the time of its target").stdout, "40000\n");
}

#[test]
fn a_function_needs_no_unwind_tables_to_include_its_target() {
    let flags = ["-O2", "-g0", "-fno-asynchronous-unwind-tables"];
    let program = need!(Build::c(source("spins_in_target.c")).flags(flags).compile());
    let scratch = Scratch::new();
    recorded(&scratch, rewrite(&scratch, program, &["-R", "^(first|second|spins)$"]).0).succeeds();
    Tally::of(&scratch).has("", "first>second=1 second>spins=1");
}

#[test]
fn sampled_stacks_go_on_past_a_tail_call() {
    let program = need!(Build::c(source("spins_in_target.c")).flags(["-O2"]).compile());
    for backend in ["auto", "timer"] {
        let scratch = Scratch::new();
        let (copy, _) = rewrite(&scratch, &program, &["-i", "0"]);
        let sampling = [("ROCSYS_USE_SAMPLING", "ON"), ("ROCSYS_SAMPLING_MODE", backend)];
        scratch.traced(copy).envs(sampling).succeeds();
        let [callers] = need!(query(
            scratch.trace(),
            ["select distinct outer_frame.name from stack_profile_callsite site
              join stack_profile_frame frame on frame.id = site.frame_id
              left join stack_profile_callsite parent on parent.id = site.parent_id
              left join stack_profile_frame outer_frame on outer_frame.id = parent.frame_id
              where frame.name = 'spins'"]
        ));
        assert_eq!(callers.lines(), ["main"], "{backend}");
    }
}

#[test]
fn its_time_includes_a_target_that_has_no_probes() {
    let (scratch, program) = (Scratch::new(), need!(build("g++", "-O2")));
    let (copy, _) = rewrite(&scratch, &program, &["-R", "^(ends|passes)_"]);
    let printed = scratch.traced(copy).succeeds().stdout;
    assert_eq!(printed, scratch.command(program).succeeds().stdout);
    let [slices, rest] = need!(query(
        scratch.trace(),
        [
            "select count(*), sum(dur >= 19.9e6) from slice where name glob 'ends_*'",
            "select max(b.ts + b.dur) - a.ts - a.dur from slice a, slice b where a.name = 'ends_callback'",
        ]
    ));
    assert_eq!(slices.lines(), ["6|6"]);
    assert!(rest.int() >= 299_000_000, "the caller's own wait was counted too");
}

#[test]
fn a_stripped_target_that_is_only_ever_jumped_to_is_a_function_too() {
    let (scratch, program) = (Scratch::new(), need!(build("g++", "-O2 -s")));
    recorded(&scratch, rewrite(&scratch, program, &["-i", "0"]).0).succeeds();
    // `main` calls `passes_throw` a hundred times, and nothing but its jump leads to `raises`.
    let nestings = Tally::of(&scratch).nestings;
    let hundreds = nestings.iter().filter(|it| *it.1 == 100).filter_map(|it| it.0.split_once('>'));
    let (callers, callees): (Vec<_>, Vec<_>) = hundreds.unzip();
    assert!(callees.iter().any(|callee| callers.contains(callee)), "{nestings:?}");
}
