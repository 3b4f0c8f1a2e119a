//! `--keep`, snapshots, and the room that is left on the disk.

use crate::{Recorded, namespaces, program};
use rocsys_test_support::{Cmd, Scratch, binary, need, query, wait_until};
use rocsys_trace_schema::Recording;
use serde_json::Value;
use std::{fs, path::PathBuf};

fn server(scratch: &Scratch, flags: &str, case: &str) -> Option<Cmd> {
    let launcher = scratch.launcher("rocsys-run").args(flags.split(' '));
    Some(launcher.arg("--").arg(program("server")?).arg(case))
}

pub(crate) fn summary(scratch: &Scratch, run: impl AsRef<std::ffi::OsStr>) -> Value {
    let command = scratch.rocsys("rocsys-trace").args(["summary", "--json"]).arg(run);
    serde_json::from_str(&command.succeeds().stdout).unwrap()
}

fn snapshots(scratch: &Scratch) -> Vec<PathBuf> {
    let paths = fs::read_dir(scratch.path("out")).unwrap().map(|it| it.unwrap().path());
    let is_snapshot =
        |it: &PathBuf| it.file_name().unwrap().to_str().unwrap().starts_with("snapshot");
    paths.filter(is_snapshot).collect()
}

pub(crate) fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    list.as_array().unwrap().iter().find(|it| it["name"] == name).unwrap_or(&Value::Null)
}

#[test]
fn one_stall_in_100000_steps_is_in_a_snapshot_that_names_its_cause() {
    let scratch = Scratch::new();
    // A loaded machine delays other steps too, and those get snapshots of their own.
    let flags = "--keep 200ms --snapshot-if-slow step:3x --snapshot-interval 0 --max-snapshots 500";
    need!(server(&scratch, flags, "stall")).succeeds().stderr_has("step 61,234 took");
    let is_stall = |path: &PathBuf| {
        let snapshot = Recording::open(path).unwrap().run().snapshot.clone().unwrap();
        serde_json::to_value(snapshot).unwrap()["reason"]["index"] == 61234
    };
    let path = snapshots(&scratch).into_iter().find(is_stall).unwrap();
    let snapshot = summary(&scratch, &path);
    let slow = &snapshot["snapshot"]["slow"];
    assert_eq!(
        (&slow["more"][0]["name"], &slow["more"][0]["inside"]),
        (&"reload_weights".into(), &"infer".into())
    );
    assert!(slow["more"][0]["more_ns"].as_u64() >= Some(700_000_000));
    assert_eq!(snapshot["steps"]["slowest"][0]["index"], 61234);
    assert_eq!(snapshot["trust"]["complete"], true);
    let trace = scratch.rocsys("rocsys-trace");
    trace.arg("summary").arg(&path).succeeds().stdout_has("since step 61,234 took");
    let trace = scratch.rocsys("rocsys-trace");
    trace.arg("report").arg(&path).args(["-o", "page.html"]).succeeds();
    assert!(scratch.read("page.html").contains("reload_weights"));

    // The directory stands for the recording alone, which has dropped the start of the run.
    let run = summary(&scratch, "out");
    let whole = &run["whole_run"];
    assert_eq!((&whole["events"], &whole["steps"]["count"]), (&600_004.into(), &100_000.into()));
    assert_eq!(whole["steps"]["slowest"][0]["index"], 61234);
    for (name, count) in [("request", 100_000), ("parse", 100_000), ("reload_weights", 1)] {
        assert_eq!(named(&whole["totals"], name)["count"], count);
    }
    assert!(run["window"]["start_ns"].as_u64() > Some(700_000_000));
    assert_eq!(run["trust"]["complete"], true);

    let trace = scratch.rocsys("rocsys-trace");
    trace.arg("export").arg(&path).args(["-o", "stall.proto"]).succeeds();
    let [stalls, requests, outer] = need!(query(
        scratch.path("stall.proto"),
        [
            "select count(*) from slice where name = 'reload_weights' and dur >= 700000000",
            "select count(*) from slice where name = 'request'",
            "select dur from slice where name = 'serve'",
        ]
    ));
    assert_eq!(stalls.int(), 1);
    assert_eq!(named(&snapshot["regions"], "request")["count"], requests.int());
    assert!(Some(outer.int()) <= snapshot["duration_ns"].as_i64());
}

#[test]
fn a_stall_longer_than_what_is_kept_is_held_while_other_threads_go_on() {
    let scratch = Scratch::new();
    need!(server(&scratch, "--keep 200ms --snapshot-if-slow step:1400ms", "heartbeat")).succeeds();
    let slow = &summary(&scratch, "out/snapshot-1")["snapshot"]["slow"];
    assert_eq!((&slow["index"], &slow["more"][0]["name"]), (&50.into(), &"reload_weights".into()));
}

#[test]
fn totals_are_exact_while_names_threads_and_processes_come_and_go() {
    let scratch = Scratch::new();
    need!(server(&scratch, "--keep 100ms", "churn")).succeeds().stderr_has("nothing lost");
    let totals = &summary(&scratch, "out")["whole_run"]["totals"];
    let jobs = totals
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["name"].as_str().unwrap().starts_with("job"));
    assert_eq!(jobs.map(|it| it["count"].as_u64().unwrap()).sum::<u64>(), 6000);
    assert!(named(totals, "job #")["count"].as_u64() > Some(1000));
    assert_eq!(named(totals, "in thread")["count"], 600);
    assert_eq!(named(totals, "in child")["count"], 300);
    let run = Recorded::of(&scratch).run;
    assert!(run.processes.len() < 200 && !run.trust.has_loss(), "{:?}", run.trust);
    assert!(!scratch.path("out/recording.rocsys.parts").exists());
}

#[test]
fn the_wait_for_other_processes_is_not_taken_from_the_time_that_is_kept() {
    let scratch = Scratch::new();
    let launcher = scratch.launcher("rocsys-run").args(["--keep", "1s", "--linger", "10", "--"]);
    let script = r#"{ "$0" second-half; sleep 2; } & exit"#;
    launcher.args(["sh", "-c", script]).arg(need!(program("crowd"))).succeeds();
    assert!(Recorded::of(&scratch).count("handed") > 0);
}

#[test]
fn megabytes_of_names_do_not_make_a_file_outgrow_its_limit() {
    let scratch = Scratch::new();
    // A short ring bounds what one pass of a late collector can add.
    need!(server(&scratch, "--keep 1MB --ring-size-kb 128", "long-names")).succeeds();
    let len = fs::metadata(scratch.recording()).unwrap().len();
    assert!((500_000..1_050_000).contains(&len), "{len}");
    let totals = &summary(&scratch, "out")["whole_run"]["totals"];
    let counts = totals.as_array().unwrap().iter().map(|it| it["count"].as_u64().unwrap());
    assert_eq!(counts.sum::<u64>(), 33_012);
    assert_eq!(named(totals, "reload_weights")["count"], 3);
    assert!(named(totals, "(other names)")["count"].as_u64() > Some(2800));
}

#[test]
fn snapshots_work_without_keep_and_those_that_are_skipped_are_counted() {
    let scratch = Scratch::new();
    let flags = "--snapshot-if-slow infer:250ms,absent:2x --snapshot-after 0 --max-snapshots 1";
    let run = need!(server(&scratch, flags, "stalls")).succeeds();
    let run = run.stderr_has("beyond the limit of 1 (--max-snapshots)");
    run.stderr_has("--snapshot-if-slow never matched \"absent\"");
    assert_eq!(snapshots(&scratch), [scratch.path("out/snapshot-1.rocsys")]);
    assert_eq!(summary(&scratch, "out/snapshot-1.rocsys")["snapshot"]["slow"]["name"], "infer");
    assert_eq!(named(&summary(&scratch, "out")["regions"], "request")["count"], 4);
}

#[test]
fn a_crash_leaves_a_snapshot_and_the_ranks_of_one_are_read_together() {
    let scratch = Scratch::new();
    for rank in ["0", "1"] {
        let ranks = [("OMPI_COMM_WORLD_RANK", rank), ("OMPI_COMM_WORLD_SIZE", "2")];
        need!(server(&scratch, "--keep 30s", "crash")).envs(ranks).run().killed_by(libc::SIGSEGV);
    }
    let job = summary(&scratch, "out/snapshot-1");
    assert_eq!(job["snapshot"]["reason"], "crash");
    assert_eq!(named(&job["regions"], "doomed")["count"], 2);
    assert_eq!(named(&summary(&scratch, "out")["regions"], "request")["count"], 100);
}

#[test]
fn the_crash_of_a_worker_leaves_a_snapshot_though_the_program_succeeds() {
    let scratch = Scratch::new();
    need!(server(&scratch, "--keep 30s", "worker")).succeeds().stderr_has(") was ended by SIGABRT");
    assert_eq!(named(&summary(&scratch, "out/snapshot-1")["regions"], "doomed")["count"], 1);
}

#[test]
fn what_is_kept_can_be_read_while_it_is_made_and_after_a_kill() {
    let scratch = Scratch::new();
    let mut running = need!(server(&scratch, "--keep 200ms", "forever")).spawn();
    running.wait_for_output("serving");
    wait_until("the start is dropped", || {
        let live = summary(&scratch, "out");
        live["window"]["start_ns"].as_u64() > Some(0)
            && named(&live["whole_run"]["totals"], "request")["count"].as_u64() > Some(0)
    });
    assert_eq!(summary(&scratch, "out")["trust"]["in_progress"], true);
    let children = format!("/proc/{0}/task/{0}/children", running.pid());
    let children = fs::read_to_string(children).unwrap();
    running.signal(libc::SIGSTOP);
    scratch.command("sh").args(["-c", &format!("kill -KILL {children} {}", running.pid())]).run();
    running.wait();
    wait_until("the collector is gone", || summary(&scratch, "out")["trust"]["cut_short"] == true);
    let left = summary(&scratch, "out");
    assert!(named(&left["regions"], "request")["count"].as_u64() > Some(0));
    assert!(named(&left["whole_run"]["totals"], "request")["count"].as_u64() > Some(0));
    assert_eq!(left["trust"]["incidents"]["segments_missing"], Value::Null);
}

#[test]
fn the_end_of_a_file_system_is_left_to_the_program() {
    let scratch = Scratch::new();
    let (unshare, server) = (need!(namespaces(&scratch)), need!(program("server")));
    let script = r#"mkdir -p out && mount -t tmpfs -o size=8m none out && "$@" &&
        stat -f -c 'free: %a' out && rm -rf copy && cp -r out copy"#;
    let run = |flags: &[&str]| {
        let shell = scratch.command(&unshare).args(["-Urm", "sh", "-c", script, "-"]);
        let launcher = shell.with_plain_names().arg(binary("rocsys-run")).args(["-o", "out"]);
        launcher.args(flags).arg(&server).arg("flood").succeeds()
    };
    let full = run(&[]).stderr_has("stops here, and the program goes on: the last 2 %");
    // Of 2048 pages, 40 were left, of which the program took 25.
    let free: u32 = full.stdout.trim().strip_prefix("free: ").unwrap().parse().unwrap();
    assert!(free >= 10, "{full}");
    let trust = &summary(&scratch, "copy")["trust"];
    assert!(trust["losses"][0].as_str().unwrap().contains("the last 2 %"), "{trust}");
    assert!(trust["events_recorded"].as_u64() > Some(1000));

    // The program checks that it can still write, and the trace at the end takes none of the rest.
    run(&["--keep", "1h", "--snapshot-if-stuck", "5m"])
        .stderr_has("while the disk was nearly full");
}

#[test]
fn a_bad_limit_is_refused_before_the_program_starts() {
    let scratch = Scratch::new();
    for (flag, value, hint) in [("--keep", "30", "30s"), ("--snapshot-if-slow", "step", "step:3x")]
    {
        scratch.launcher("rocsys-run").args([flag, value, "true"]).fails().stderr_has(hint);
    }
}
