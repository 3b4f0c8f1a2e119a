//! Frames get their function, file and line, wherever the debug information is.

use crate::profile::{Profile, program, sampled};
use rocsys_test_support::{Build, Scratch, need, tool};
use std::{collections::BTreeSet, fs, path::Path};

fn profile(scratch: &Scratch, flags: &[&str], shares: &Path) -> Profile {
    sampled(scratch, "auto", flags, shares).arg("8").succeeds();
    Profile::of(scratch)
}

/// The frames from `work` down to the loop that `three_parts` spins in.
fn places(profile: &Profile) -> BTreeSet<String> {
    let describe = |frame: &rocsys_trace_schema::Frame| {
        let file = frame.file.rsplit('/').next().unwrap();
        let inlined = if frame.inlined { " inlined" } else { "" };
        format!("{} {file}:{}{inlined}", frame.function, frame.line)
    };
    let frames = profile.within("three_parts").flat_map(|stack| &stack.frames);
    let wanted = frames.filter(|it| ["work", "three_parts", "inner_loop"].contains(&&*it.function));
    wanted.map(|frame| describe(frame)).collect()
}

#[track_caller]
fn assert_exact_lines(profile: &Profile) {
    let expected = ["inner_loop shares.c:7 inlined", "three_parts shares.c:11", "work shares.c:20"];
    assert_eq!(places(profile), expected.map(String::from).into());
}

#[test]
fn every_kind_of_build_gives_the_same_lines() {
    let source = "tests/sampling/programs/shares.c";
    let builds = [
        program("shares"),
        program("shares").flags(["-no-pie", "-gdwarf-4", "-gz=zlib"]),
        program("shares").flags(["-fno-asynchronous-unwind-tables"]),
        // The code of one unit then refers to the names in another.
        program("shares").flags(["-flto"]),
        Build::with("clang-19", source).flags(["-O2", "-Wno-unknown-attributes"]),
    ];
    for build in builds {
        assert_exact_lines(&profile(&Scratch::new(), &[], &need!(build.compile())));
    }
}

#[test]
fn a_separate_debug_file_is_found_however_it_is_compressed() {
    let (shares, objcopy) = (need!(program("shares").compile()), need!(tool("objcopy")));
    for compression in ["zlib-gnu", "zstd"] {
        let scratch = Scratch::new();
        fs::create_dir(scratch.path(".debug")).unwrap();
        let copy = |flags: [&str; 2], output| {
            scratch.command(&objcopy).args(flags).arg(&shares).arg(output).succeeds()
        };
        let compress = format!("--compress-debug-sections={compression}");
        copy(["--only-keep-debug", &compress], ".debug/shares.debug");
        copy(["--strip-all", "--add-gnu-debuglink=.debug/shares.debug"], "stripped");
        assert_exact_lines(&profile(&scratch, &[], &scratch.path("stripped")));

        fs::copy(need!(program("stacks").compile()), scratch.path(".debug/shares.debug")).unwrap();
        let with_stale_file = profile(&scratch, &[], &scratch.path("stripped"));
        let frames = with_stale_file.stacks.iter().flat_map(|stack| &stack.frames);
        let names: BTreeSet<_> =
            frames.filter(|it| it.module.ends_with("stripped")).map(|it| &it.function).collect();
        // Without symbols, functions are still told apart by where they start.
        assert!((4..=6).contains(&names.len()), "{names:?}");
        assert!(names.iter().all(|name| name.starts_with("stripped+0x")), "{names:?}");
    }
}

#[test]
fn rewritten_code_keeps_its_stacks_and_lines() {
    let (shares, scratch) = (need!(program("shares").compile()), Scratch::new());
    let instrument = scratch.rocsys("rocsys-instrument").args(["-o", "probed", "-l", "-R"]);
    instrument.args(["^(work|three_parts)$", "--"]).arg(shares).succeeds();
    let profile = profile(&scratch, &[], &scratch.path("probed"));
    assert!(profile.run.totals.probes >= 6);
    assert_exact_lines(&profile);
    profile.reached_through("one_part", "work;one_part");
}

#[test]
fn inlined_frames_can_be_left_out() {
    let shares = need!(program("shares").compile());
    let profile = profile(&Scratch::new(), &["--inlines=false"], &shares);
    let expected = ["three_parts shares.c:11", "work shares.c:20"];
    assert_eq!(places(&profile), expected.map(String::from).into());
}
