//! Rewritten files last, so the runtime and the rewriter are each held to version 1 of their
//! contract alone. A change that fails here needs new symbols beside the old ones.

use crate::support::{Tally, recorded, rewrite, source};
use object::{Object, ObjectSection};
use rocsys_test_support::{Build, Scratch, need};

#[test]
fn the_runtime_traces_what_the_first_release_wrote() {
    let build = Build::c(source("contract_v1_program.c")).flags(["-O0", "-mno-red-zone"]);
    let (program, scratch) = (need!(build.compile()), Scratch::new());
    let run = recorded(&scratch, program).env_remove("GREETING").env_remove("NAME").succeeds();
    assert_eq!(run.stdout, "hello a=b\n");
    let tally = Tally::of(&scratch);
    tally.has("", "outer=1 outer>outer/1=1 outer/1>outer/2=1 outer/2>callee=3 outer/1>callee=1");
    assert_eq!(tally.irregular(), "callee:unwound=1 outer/2:unwound=1");
}

#[test]
fn the_runtime_resumes_a_function_after_its_tail_call() {
    let program = need!(Build::c(source("contract_tail_call.c")).compile());
    let scratch = Scratch::new();
    assert_eq!(recorded(&scratch, program).succeeds().stdout, "1021\n");
}

#[test]
fn the_rewriter_writes_version_1() {
    let program = need!(Build::c(source("each_probe.c")).flags(["-O0", "-g0"]).compile());
    let runtime = need!(Build::c(source("contract_v1_runtime.c")).shared("libv1.so").compile());
    let scratch = Scratch::new();
    let flags = ["-l", "-R", "^outer$", "^callee$", "--env", "A=1", "B=x=y"];
    let (copy, _) = rewrite(&scratch, program, &flags);

    let printed = scratch.command(&copy).env("LD_PRELOAD", runtime).succeeds().stdout;
    let (probes, frames) = printed.trim_end().rsplit_once('\n').unwrap();
    let (outer, callee) = frames.split_once(' ').unwrap();
    let expected = format!(
        "enter outer: id 0, loop 0, depth 0, key {outer}\n\
         enter outer [loop#0]: id 0, loop 1, depth 1, key {outer}\n\
         enter callee: id 0, loop 0, depth 0, key {callee}\n\
         resync: depth 1, key {outer}\n\
         enter callee: id 77, loop 0, depth 0, key {callee}\n\
         exit callee: id 77, key {callee}\n\
         exit outer [loop#0]: id 77, key {outer}\n\
         exit outer: id 77, key {outer}"
    );
    assert_eq!(probes, expected);

    let bytes = std::fs::read(copy).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let settings = file.section_by_name(".rocsys.settings.v1").unwrap();
    assert_eq!(settings.data().unwrap(), b"A=1\0B=x=y\0");
}
