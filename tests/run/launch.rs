//! Starting programs, naming files, and refusing what cannot work.

use crate::program;
use rocsys_test_support::{Build, Scratch, being_root, binary, need};
use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
};

fn names(directory: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(directory).unwrap();
    let mut names: Vec<_> =
        entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn files_have_upstreams_names() {
    let scratch = Scratch::new();
    let run =
        scratch.rocsys("rocsys-run").args(["sh", "-c", "echo $$; exit 5"]).run().exited_with(5);
    let (pid, times) = (run.stdout.trim(), names(scratch.path("rocsys-sh-output")));
    assert!(
        regex::Regex::new(r"^\d{4}-\d\d-\d\d_\d\d\.\d\d$").unwrap().is_match(&times[0]),
        "{times:?}"
    );
    assert_eq!(
        names(scratch.path("rocsys-sh-output").join(&times[0])),
        [
            format!("metadata-{pid}.json"),
            format!("perfetto-trace-{pid}.proto"),
            format!("recording-{pid}.rocsys")
        ]
    );

    symlink(binary("rocsys-run"), scratch.path("rocprof-sys-run")).unwrap();
    let plain = [
        ("ROCPROFSYS_TIME_OUTPUT", "OFF"),
        ("ROCPROFSYS_USE_PID", "no"),
        ("ROCPROFSYS_OUTPUT_PREFIX", "%tag%/a-"),
    ];
    let run = scratch.command(scratch.path("rocprof-sys-run")).envs(plain);
    run.args(["--output-format", "chrome,rocpd", "text", "--", "true"]).succeeds();
    assert_eq!(
        names(scratch.path("rocprofsys-true-output/true")),
        [
            "a-chrome-trace.json",
            "a-metadata.json",
            "a-recording.rocsys",
            "a-rocpd.db",
            "a-wall_clock.txt"
        ]
    );
}

#[test]
fn bad_input_is_refused_before_the_program_runs() {
    let scratch = Scratch::new();
    scratch.write("plain", "touch ran");
    let script = scratch.write("crlf", "#!/bin/sh\r\ntouch ran\r\n");
    fs::set_permissions(script, fs::Permissions::from_mode(0o755)).unwrap();
    for (words, status, message) in [
        ("./missing", 127, "no such file"),
        ("crlf", 127, "write ./crlf"),
        ("./crlf", 127, "CRLF"),
        ("./plain", 126, "chmod +x"),
        ("/tmp", 126, "it is a directory"),
        ("-o plain/out touch ran", 2, "cannot write to the output directory"),
        ("--otput x touch ran", 2, "--output"),
        ("--output-format xml touch ran", 2, "is not one of perfetto"),
        ("-f fast touch ran", 2, "is not a number"),
        ("-T --output-format rocpd -- touch ran", 2, "cannot be used with"),
        ("-c missing.cfg touch ran", 2, "cannot open missing.cfg"),
        ("-o out", 2, "no program"),
    ] {
        scratch
            .rocsys("rocsys-run")
            .args(words.split(' '))
            .run()
            .exited_with(status)
            .stderr_has(message);
        assert_eq!(names(scratch.dir()), ["crlf", "plain"], "{words}");
    }
}

#[test]
fn programs_that_cannot_load_the_runtime_run_with_a_warning() {
    let scratch = Scratch::new();
    let build = Build::c("tests/run/programs/family.c").include("examples/roctx-stub");
    let fixed = need!(build.source("examples/roctx-stub/roctx.c").flags(["-static"]).compile());
    scratch.traced(fixed).args(["leaf", "x"]).succeeds().stderr_has("is statically linked");
    need!(being_root());
    fs::copy("/bin/true", scratch.path("setuid")).unwrap();
    std::os::unix::fs::chown(scratch.path("setuid"), Some(65534), None).unwrap();
    fs::set_permissions(scratch.path("setuid"), fs::Permissions::from_mode(0o4755)).unwrap();
    scratch.traced("./setuid").succeeds().stderr_has("is setuid");
}

#[test]
fn a_process_that_finds_no_collector_runs_untraced() {
    let scratch = Scratch::new();
    let run = scratch.traced("printenv").args(["LD_PRELOAD", "_ROCSYS_RUNTIME"]).succeeds();
    let variables = ["LD_PRELOAD", "_ROCSYS_RUNTIME"].into_iter().zip(run.stdout.lines());
    let late = scratch.command(need!(program("markers"))).arg("spans").envs(variables).succeeds();
    assert_eq!(late.stderr, "");
}
