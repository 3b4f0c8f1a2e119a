use super::{ProfileOptions, Profiles};
use rocsys_trace_schema::*;
use serde_json::Value as Json;
use std::{collections::BTreeMap, rc::Rc};
use tempfile::NamedTempFile;

const MS: Nanos = 1_000_000;

/// The text and the JSON of each metric.
fn profile(
    options: ProfileOptions,
    write: impl FnOnce(&mut Recorder),
) -> BTreeMap<String, (String, Json)> {
    let file = NamedTempFile::new().unwrap();
    let mut recorder = Recorder::new(file.reopen().unwrap(), Origin::default()).unwrap();
    let process = recorder.add_process(&Process { pid: 70, ..Process::default() });
    recorder.add_thread(&Thread { process, ..Thread::default() });
    write(&mut recorder);
    recorder.finish(None).unwrap();
    let recording = Recording::open(&file).unwrap();
    let profiles = Profiles::of(&recording, options, &mut |_| {}).unwrap();
    let written = profiles.iter().map(|profile| {
        let (mut text, mut json) = (Vec::new(), Vec::new());
        profile.write_text(&mut text).unwrap();
        let is_small = text.len() < 10_000;
        profile.write_json(&mut json, is_small).unwrap();
        let mut json: Json = serde_json::from_slice(&json).unwrap();
        (
            profile.name().to_owned(),
            (String::from_utf8(text).unwrap(), json["timemory"][profile.name()].take()),
        )
    });
    written.collect()
}

/// Each row as its label, count and sum.
fn rows(json: &Json) -> Vec<String> {
    let rows =
        json["ranks"].as_array().unwrap().iter().flat_map(|it| it["graph"].as_array().unwrap());
    rows.map(|row| {
        let (label, entry) = (row["prefix"].as_str().unwrap(), &row["entry"]);
        format!("{label} {} {:.3}", entry["laps"], entry["repr_data"].as_f64().unwrap())
    })
    .collect()
}

fn program(recorder: &mut Recorder) {
    let (process, main) = (ProcessId(0), ThreadId(0));
    let worker = Thread { process, number: 1, end: Some(50 * MS), ..Thread::default() };
    let worker = recorder.add_thread(&worker);
    let root = recorder.begin(main, 0, EventTypeId::ROOT, "app");
    let mut launches = Vec::new();
    for (thread, begin, length) in
        [(main, 0, 10 * MS), (main, 20 * MS, 30 * MS), (worker, 0, 5 * MS)]
    {
        let step = recorder.begin(thread, begin, EventTypeId::PUSHED_RANGE, "step");
        let launch = recorder.declare(crate::made_up::hip_call("launch"));
        let call = recorder.begin(thread, begin, launch, "");
        recorder.end(thread, call, begin + MS, Ending::Normal);
        recorder.end(thread, step, begin + length, Ending::Normal);
        launches.push(Some(Link { thread, slice: call, begin, ordinal: 0 }));
    }
    recorder.end_root(main, root, 100 * MS);
    for launch in launches {
        let (name, operation) = ("k\n\"x\"", Operation::Fill { bytes: 1 });
        let (device, queue, stream, correlation, begin, end) = (0, 0, 0, 0, 0, 7 * MS);
        recorder.gpu_work(&GpuWork {
            process,
            name,
            operation,
            device,
            queue,
            stream,
            begin,
            end,
            correlation,
            launch,
            graph: 0,
        });
    }
}

#[test]
fn a_row_is_a_path_on_a_thread_and_gpu_work_hangs_under_its_call() {
    let profiles = profile(ProfileOptions::default(), program);
    assert_eq!(profiles.keys().collect::<Vec<_>>(), [&"wall_clock"]);
    let (text, json) = &profiles["wall_clock"];
    let table = r#"
|       LABEL        | COUNT  | DEPTH  |   METRIC   | UNITS  |   SUM    |   MEAN   |   MIN    |   MAX    |   VAR    |  STDDEV  | % SELF |
|--------------------|--------|--------|------------|--------|----------|----------|----------|----------|----------|----------|--------|
| |0>>> app          |      1 |      0 | wall_clock | sec    | 0.100000 | 0.100000 | 0.100000 | 0.100000 | 0.000000 | 0.000000 |   60.0 |
| |0>>> |_step       |      2 |      1 | wall_clock | sec    | 0.040000 | 0.020000 | 0.010000 | 0.030000 | 0.000200 | 0.014142 |   95.0 |
| |0>>>   |_launch   |      2 |      2 | wall_clock | sec    | 0.002000 | 0.001000 | 0.001000 | 0.001000 | 0.000000 | 0.000000 |  100.0 |
| |0>>>     |_k\n"x" |      2 |      3 | wall_clock | sec    | 0.014000 | 0.007000 | 0.007000 | 0.007000 | 0.000000 | 0.000000 |  100.0 |
| |1>>> start_thread |      1 |      0 | wall_clock | sec    | 0.050000 | 0.050000 | 0.050000 | 0.050000 | 0.000000 | 0.000000 |   90.0 |
| |1>>> |_step       |      1 |      1 | wall_clock | sec    | 0.005000 | 0.005000 | 0.005000 | 0.005000 | 0.000000 | 0.000000 |   80.0 |
"#;
    assert!(text.contains(table), "{text}");
    let root = &json["graph"][0][0];
    assert_eq!(root["node"]["prefix"], "unknown-hash=0");
    let step = &root["children"][0]["children"][0]["node"];
    assert_eq!(step["prefix"], "step");
    assert_eq!(step["inclusive"]["entry"]["accum"], 40 * MS);
    assert_eq!(step["exclusive"]["entry"]["accum"], 38 * MS);
    assert_eq!(root["children"][1]["node"]["tid"], serde_json::json!([1]));
    assert_eq!(json["ranks"][0]["graph_size"], 8);
}

#[test]
fn settings_choose_what_a_row_stands_for() {
    let rows_by = |options| rows(&profile(options, program)["wall_clock"].1);
    assert_eq!(
        rows_by(ProfileOptions { flat: true, collapse_threads: true, ..ProfileOptions::default() }),
        [
            ">>> app 1 0.100",
            ">>> step 3 0.045",
            ">>> launch 3 0.003",
            ">>> start_thread 1 0.050",
            ">>> k\n\"x\" 3 0.021"
        ]
    );
    let timeline = rows_by(ProfileOptions { timeline: true, ..ProfileOptions::default() });
    assert_eq!([&timeline[1], &timeline[4]], ["|0>>> |_step 1 0.010", "|0>>> |_step 1 0.030"]);
    assert_eq!(timeline.len(), 11);
}

#[test]
fn processes_are_ranks_unless_collapsed() {
    let two_processes = |recorder: &mut Recorder| {
        let process = recorder.add_process(&Process { pid: 71, ..Process::default() });
        for thread in [ThreadId(0), recorder.add_thread(&Thread { process, ..Thread::default() })] {
            let root = recorder.begin(thread, 0, EventTypeId::ROOT, "app");
            recorder.end_root(thread, root, MS);
        }
    };
    let apart = &profile(ProfileOptions::default(), two_processes)["wall_clock"].1;
    assert_eq!(rows(apart), ["|0|0>>> app 1 0.001", "|1|0>>> app 1 0.001"]);
    assert_eq!(apart["ranks"][1]["pid"][0], 71);
    let options = ProfileOptions { collapse_processes: true, ..ProfileOptions::default() };
    assert_eq!(rows(&profile(options, two_processes)["wall_clock"].1), ["|0>>> app 2 0.002"]);
}

#[test]
fn samples_count_by_weight_and_once_in_a_recursive_function() {
    let sampled = |recorder: &mut Recorder| {
        for (weight, stack) in [(3 * MS, &["main", "f", "f"][..]), (MS, &["main", "g"])] {
            let frame =
                |name: &&str| Rc::new(Frame { function: name.to_string(), ..Frame::default() });
            let frames: Vec<_> = stack.iter().map(frame).collect();
            recorder.sample(ThreadId(0), 9 * MS, weight, SampleClock::CpuTime, &frames);
        }
    };
    let profiles = profile(ProfileOptions::default(), sampled);
    assert_eq!(profiles.len(), 4);
    assert_eq!(
        rows(&profiles["sampling_cpu_clock"].1),
        ["|0>>> main 2 0.004", "|0>>> |_f 1 0.003", "|0>>>   |_f 1 0.003", "|0>>> |_g 1 0.001"]
    );
    assert_eq!(
        rows(
            &profile(ProfileOptions { flat: true, ..ProfileOptions::default() }, sampled)["sampling_percent"].1
        ),
        ["|0>>> main 2 100.000", "|0>>> f 1 75.000", "|0>>> g 1 25.000"]
    );
}

#[test]
fn calls_past_the_limits_are_still_counted_and_the_profile_says_so() {
    let deep = profile(ProfileOptions::default(), |recorder| {
        let begin = |_| recorder.begin(ThreadId(0), 0, EventTypeId::FUNCTION, "recurse");
        for call in (0..5000).map(begin).collect::<Vec<_>>().into_iter().rev() {
            recorder.end(ThreadId(0), call, MS, Ending::Normal);
        }
    });
    let (text, json) = &deep["wall_clock"];
    assert!(rows(json)[200].ends_with("|_recurse 4800 4.800"));
    assert!(text.ends_with("Note: 4799 deeper calls are listed at depth 200\n"));

    let mut tree = super::Tree::new(ProfileOptions::default());
    let root = tree.root(super::Branch { process: None, thread: None }, None);
    for n in 0..250_000 {
        tree.add_stack(root, [n.to_string().as_str()].into_iter(), 1);
    }
    assert_eq!(tree.rows(root).count(), 200_000);
    assert_eq!(tree.rows(root).map(|row| row.inclusive.count).sum::<u64>(), 250_000);
    assert!(tree.remarks().next().unwrap().contains("50001 calls"));
}
