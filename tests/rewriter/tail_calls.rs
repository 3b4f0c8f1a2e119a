//! A function that ends in a jump lasts until the function that it jumps to returns.

use crate::support::{Tally, recorded, rewrite, same_output, source};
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
