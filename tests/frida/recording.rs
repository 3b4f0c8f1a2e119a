//! What is recorded, and that the program's output stays the same.

use crate::{Target, WORK, build, count, detach, instrument, summary};
use rocsys_test_support::{Build, KfdDouble, Scratch, need, query, tool};
use std::{fs::File, path::Path};

fn plain_output(scratch: &Scratch, program: &Path, input: &str) -> String {
    let input = File::open(scratch.write("input", input)).unwrap();
    scratch.command(program).stdin(input).run().exited_with(7).stdout
}

#[test]
fn calls_loops_and_ranges_are_counted_exactly_while_attached() {
    let (program, scratch) = (need!(build("commanded").compile()), Scratch::new());
    let mut target = Target::start(scratch.command(&program));
    target.ask(8);
    let image = target.image();
    for rounds in [100, 40] {
        let attached = target.attach(need!(instrument(&scratch)).args(WORK));
        assert!(target.image() != image);
        target.ask(rounds);
        detach(attached);
        assert!(target.image() == image, "entries and tables are restored");
        target.ask(8);

        let [counts, nested] = need!(query(
            scratch.trace(),
            [
                "select iif(name glob 'red_zone ?*', 'loop', name) n, count(*) from slice \
                 where depth > 0 and name not in ('waiting', 'line') group by n order by n",
                "select count(*) from slice a join slice b on a.parent_id = b.id \
                 where a.name = 'thrower' and b.name = 'middle'",
            ],
        ));
        let calls = 4 * rounds;
        let names = ["catcher", "chooser", "loop", "middle", "red_zone", "thrower"];
        let mut found = counts.lines();
        found.retain(|line| !line.starts_with("batch"));
        assert_eq!(found, names.map(|name| format!("{name}|{calls}")));
        assert_eq!(nested.int(), i64::from(calls));
        let summary = summary(&scratch);
        assert_eq!([count(&summary, "batch"), count(&summary, "line")], [4, 1]);
        assert_eq!(summary["trust"]["events_dropped"], 0);
        let remarks = summary["trust"]["remarks"].to_string();
        assert!(!remarks.contains("roctxRange"), "earlier ranges are no mistakes: {remarks}");
    }
    let output = target.end().exited_with(7).stdout;
    assert_eq!(output, plain_output(&scratch, &program, "8 100 8 40 8"));
}

#[test]
fn a_fixed_address_program_with_its_own_unwinder_is_recorded_to_its_end() {
    let flags = ["-O0", "-no-pie", "-fno-pie", "-static-libgcc", "-static-libstdc++"];
    let (program, scratch) = (need!(build("commanded").flags(flags).compile()), Scratch::new());
    let mut target = Target::start(scratch.command(&program));
    let attached = target.attach(need!(instrument(&scratch)).args(WORK));
    target.ask(20);
    let output = target.end().exited_with(7).stdout;
    attached.wait().exited_with(0).stderr_has("has ended");
    assert_eq!(output, plain_output(&scratch, &program, "20"));
    assert_eq!(count(&summary(&scratch), "thrower"), 80);
}

#[test]
fn computed_gotos_stay_in_the_copy_whichever_linker_made_their_table() {
    for linker in ["-fuse-ld=bfd", "-fuse-ld=lld-19"] {
        let build = Build::with("clang-19", "tests/frida/programs/labels.c");
        let program = need!(build.flags([linker, "-fpie", "-pie"]).compile());
        let scratch = Scratch::new();
        let mut target = Target::start(scratch.command(&program));
        let image = target.image();
        let attached = target.attach(need!(instrument(&scratch)).args(["-e", "-R", "^interpret$"]));
        target.ask(6);
        detach(attached);
        assert!(target.image() == image, "{linker}");
        target.end().exited_with(0).stdout_has("line 1: 6336");
        let [ends] = need!(query(
            scratch.trace(),
            ["select count(*), count(arg_set_id) from slice where name = 'interpret'"],
        ));
        assert_eq!(ends.lines(), ["6|0"], "{linker}: all return, with no remark");
    }
}

#[test]
fn a_started_program_runs_from_its_own_path() {
    let (program, scratch) = (need!(build("commanded").compile()), Scratch::new());
    let expected = plain_output(&scratch, &program, "12");
    let command = need!(instrument(&scratch)).args(["-I", "^thrower$", "--engine", "frida", "--"]);
    let input = File::open(scratch.path("input")).unwrap();
    let outcome = command.arg(&program).stdin(input).run().exited_with(7);
    assert_eq!(outcome.stdout, expected);
    let summary = summary(&scratch);
    assert_eq!(["main", "thrower", "line"].map(|name| count(&summary, name)), [1, 48, 1]);
}

#[test]
fn hip_shows_its_kernels_whether_or_not_it_had_started() {
    let program = need!(Build::hip("tests/frida/programs/commanded.hip").compile());
    let scratch = Scratch::new();
    let gpu = need!(KfdDouble::new(&scratch)).kernel_ns("step", 50_000);
    for kernels_before in [0, 3] {
        let mut target = Target::start(scratch.command(&program).on(&gpu));
        if kernels_before > 0 {
            target.ask(kernels_before);
        }
        for kernels in [5, 2] {
            let attached = target.attach(need!(instrument(&scratch)).args(["-R", "^launch_all$"]));
            target.ask(kernels);
            detach(attached);
            target.ask(1);
            let summary = summary(&scratch);
            let kernel = &summary["kernels"][0];
            assert!(kernel["name"].as_str().unwrap().starts_with("step"), "{kernel}");
            assert_eq!([&kernel["count"], &kernel["total_ns"]], [kernels, kernels * 50_000]);
            let calls = ["hipLaunchKernel", "launch_all"].map(|name| count(&summary, name));
            assert_eq!(calls, [u64::from(kernels), 1]);
            assert_eq!(summary["gpus"][0]["architecture"], "gfx90a");
        }
        assert!(!target.end().exited_with(0).stdout.contains("status 1"));
    }
}

#[test]
fn sqlite_gives_its_usual_result_when_attached_to_in_a_query() {
    let scratch = Scratch::new();
    // The query goes on until the file exists.
    let sql = "select 'ready'; \
        with recursive c(n) as (select 1 union all select n + 1 from c \
          where n % 1000 > 0 or n < 2000 or readfile('stop') is null) \
        select sum(n) * 2 = max(n) * (max(n) + 1), min(n), count(distinct n % 97) from c;";
    let mut command = scratch.command(need!(tool("stdbuf"))).arg("-oL");
    command = command.arg(need!(tool("sqlite3"))).args([":memory:", sql]);
    let target = Target::start(command);
    let flags = ["-l", "-MI", "libsqlite3", "--duration", "0.1"];
    let attached =
        target.attach(need!(instrument(&scratch)).args(flags).env("ROCSYS_TRACE", "OFF"));
    attached.wait().exited_with(0);
    scratch.write("stop", "now");
    assert_eq!(target.end().exited_with(0).stdout, "ready\n1|1|97\n");
    assert!(count(&summary(&scratch), "sqlite3BtreeInsert") > 0);
}
