//! Files that cannot be instrumented get an error that says why, and leave nothing behind.

use crate::support::{instrument, rewrite, source};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use rocsys_rewriter::{Input, Labels, Module, OutputOptions, Selection, Thresholds};
use rocsys_test_support::{Build, Scratch, need, tool};
use std::{fs, io, os::unix::fs::symlink, path::Path};

#[test]
fn each_kind_of_wrong_file_is_named() {
    let (scratch, flow) = (Scratch::new(), || Build::c(source("flow.c")));
    let program = need!(flow().compile());
    let bytes = fs::read(&program).unwrap();
    let mut foreign = bytes.clone();
    foreign[18] = 183;
    let objcopy = need!(tool("objcopy"));
    scratch
        .command(&objcopy)
        .arg("--rename-section=.comment=.go.buildinfo")
        .arg(&program)
        .arg("go")
        .succeeds();
    scratch.command(&objcopy).arg("--only-keep-debug").arg(&program).arg("debug").succeeds();
    for (file, message) in [
        (scratch.write("text", "hello"), "not an ELF file"),
        (scratch.write("empty", ""), "not an ELF file"),
        (scratch.write("script", "#!/bin/sh\n"), "this is a script"),
        (scratch.write("header", &bytes[..30]), "cut short"),
        (scratch.write("half", &bytes[..bytes.len() / 2]), "cut short"),
        (scratch.write("nearly", &bytes[..bytes.len() - 1]), "cut short"),
        (scratch.write("foreign", foreign), "another architecture (AArch64)"),
        (scratch.path("go"), "this is a Go program"),
        (scratch.path("debug"), "a separate debug file"),
        (rewrite(&scratch, &program, &[]).0, "already instrumented"),
        (need!(flow().flags(["-c"]).compile()), "an object file"),
        (need!(flow().flags(["-static"]).compile()), "statically linked"),
        (need!(flow().flags(["-static-pie"]).compile()), "statically linked"),
        (scratch.path("rewritten"), "not a regular file"),
        (scratch.path("missing"), "No such file"),
    ] {
        let refused =
            instrument(&scratch).args(["-o", "new/copy", "--"]).arg(&file).run().exited_with(1);
        refused.stderr_has(message).stderr_has(file.to_str().unwrap());
        assert!(!scratch.path("new").exists());
    }
}

#[test]
fn the_input_is_never_the_output() {
    let scratch = Scratch::new();
    let bytes = fs::read(need!(Build::c(source("flow.c")).compile())).unwrap();
    let input = scratch.write("app", &bytes);
    symlink("app", scratch.path("soft")).unwrap();
    fs::hard_link(&input, scratch.path("hard")).unwrap();
    for output in ["app", "./app", "soft", "hard", "new/../app"] {
        instrument(&scratch)
            .args(["-o", output, "--", "app"])
            .fails()
            .stderr_has("is the input file");
    }
    instrument(&scratch)
        .args(["--log-file", "app", "-o", "copy", "app"])
        .fails()
        .stderr_has("the input file");
    assert_eq!(fs::read(input).unwrap(), bytes);
}

#[test]
fn no_damage_causes_a_panic() {
    let builds = [
        Build::cpp(source("unwinding.cpp")).flags([
            "-O2",
            "-s",
            "-Wl,-z,noseparate-code,-z,norelro",
        ]),
        Build::c(source("flow.c")).flags([
            "-O2",
            "-s",
            "-fno-pic",
            "-no-pie",
            "-Wl,-z,noseparate-code",
        ]),
        Build::c(source("flow.c")).flags(["-O2", "-fno-asynchronous-unwind-tables"]),
    ];
    let selection = Selection {
        loop_depth: 3,
        thresholds: Thresholds::default(),
        labels: Labels { arguments: true, ..Labels::default() },
        ..Selection::default()
    };
    let cases = std::env::var("PROPTEST_CASES").map_or(1500, |cases| cases.parse().unwrap());
    for build in builds {
        let original = fs::read(need!(build.compile())).unwrap();
        let value = prop_oneof![any::<u8>(), Just(0), Just(0xff), Just(0x80)];
        let damage = prop::collection::vec(
            (0..original.len(), value, prop_oneof![Just(1), 1..9usize]),
            1..8,
        );
        let config = Config { cases, failure_persistence: None, ..Config::default() };
        let mut runner =
            TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
        let written = std::cell::Cell::new(0);
        let outcome = runner.run(&damage, |damage| {
            let mut bytes = original.clone();
            for (at, value, len) in damage {
                bytes.iter_mut().skip(at).take(len).for_each(|byte| *byte = value);
            }
            let input = Input::from_bytes(Path::new("damaged"), bytes);
            let result = Module::new(&input).and_then(|module| {
                module.write_elf(
                    &module.select(&selection),
                    &OutputOptions::default(),
                    &mut io::empty(),
                )
            });
            written.set(written.get() + u32::from(result.is_ok()));
            Ok(())
        });
        outcome.unwrap();
        assert!((cases / 4..cases).contains(&written.get()), "{} were accepted", written.get());
    }
}
