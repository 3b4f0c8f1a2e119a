//! Frames that are left by other means than a return, and tools that walk the stack.

use crate::support::{EVERYTHING, builds, rewrite, same_output, source};
use rocsys_test_support::{Build, Scratch, need, query, tool};

#[test]
fn throws_and_cancellation_run_the_same_destructors() {
    for (name, build) in builds("unwinding.cpp", &["-O2 -fno-pic -no-pie -fcf-protection"]) {
        let (tally, traced) = same_output(&Scratch::new(), &need!(build.compile()));
        assert!(traced.stdout.contains("~nest\npassing on 107\n~rethrow\n"), "{name}");
        assert!(traced.stdout.contains("~cancelled\n~thread\n~exiting\n"), "{name}");
        tally.has(
            &name,
            "rethrow>nest_throw=1 nest_throw/1=1 nest_throw/2=6 nest_throw/2>tick=108 main>recovered=1
             catch_in_loop/1=1 catch_in_loop/2=3 raise<int>=3 catch_in_loop/1>recovered=3
             cancelled>wait_forever=1 exiting=1 frames=4",
        );
        // Only the two threads' outermost functions have nothing after them to show their end.
        let unfinished: Vec<_> =
            tally.irregular.keys().filter(|key| !key.ends_with(":unwound")).collect();
        assert_eq!(unfinished, ["cancelled:unfinished", "exiting:unfinished"], "{name}");
        assert_eq!(tally.on_lanes, 0, "{name}");
    }
}

#[test]
fn a_handler_too_small_for_a_slice_still_ends_those_it_skipped() {
    let program = need!(Build::cpp(source("unwinding.cpp")).flags(["-O2"]).compile());
    let scratch = Scratch::new();
    let (copy, _) = rewrite(&scratch, program, &["-I", "^rethrow$", "^recovered$"]);
    scratch.traced(copy).succeeds();
    let [handlers, pause] = need!(query(
        scratch.trace(),
        [
            "select count(*) from slice where name = 'small_handler'",
            "select min(b.ts) - a.ts - a.dur from slice a, slice b where a.name = 'rethrow' and b.name = 'recovered'",
        ]
    ));
    assert_eq!(handlers.int(), 0);
    assert!(pause.int() >= 19_000_000, "the handler's sleep was counted in rethrow");
}

#[test]
fn the_cpp_library_and_the_unwinder_can_be_moved_too() {
    let flags = ["-O2", "-fuse-ld=lld-19", "-static-libgcc", "-static-libstdc++"];
    let program = need!(Build::with("clang++-19", source("unwinding.cpp")).flags(flags).compile());
    same_output(&Scratch::new(), &program)
        .0
        .has("", "nest_throw/2=6 tick=108 recovered=4 __cxa_throw=4");
}

#[test]
fn rust_panics_drop_the_same_values() {
    let scratch = Scratch::new();
    let program = scratch.path("panics");
    let rustc = scratch.command(need!(tool("rustc"))).current_dir(rocsys_test_support::repo_root());
    rustc.arg(source("panics.rs")).args(["-O", "-o"]).arg(&program).succeeds();
    let (tally, traced) = same_output(&scratch, &program);
    assert!(traced.stdout.contains("panicking\ndropped 2\nNone\n"));
    tally.has("", "panics::guarded=6 panics::guarded>panics::check=6");
    assert_eq!(tally.irregular["panics::check:unwound"], 2);
    assert_eq!(tally.irregular["panics::guarded:unwound"], 2);
}

#[test]
fn each_machine_stack_has_its_own_frames() {
    for (name, build) in builds("stacks.c", &[]) {
        let (tally, _) = same_output(&Scratch::new(), &need!(build.compile()));
        tally.has(
            &name,
            "task=3 task/1=3 yield=12 resume=15 handler=3 interrupted>handler=3 survive=3",
        );
        assert_eq!(tally.irregular(), "handler:unwound=1 interrupted:unwound=1", "{name}");
    }
}

#[test]
fn gdb_stops_in_moved_code_and_sees_every_caller() {
    let program = need!(Build::cpp(source("unwinding.cpp")).flags(["-O2"]).compile());
    let scratch = Scratch::new();
    let (copy, _) = rewrite(&scratch, &program, &EVERYTHING);
    let commands =
        ["catch throw", "run", "backtrace"].into_iter().flat_map(|command| ["-ex", command]);
    let session = scratch
        .command(need!(tool("gdb")))
        .args(["-nx", "-batch"])
        .args(commands)
        .arg(copy)
        .succeeds();
    let frames = session.stdout.lines().filter(|line| line.starts_with('#'));
    let names: Vec<_> =
        frames.filter_map(|line| line.split(" in ").nth(1)?.split(['(', ' ']).next()).collect();
    assert_eq!(
        names[..6],
        ["__cxa_throw", "tick", "nest_throw", "rethrow", "small_handler", "main"],
        "{}",
        session.stdout
    );
}
