//! Parts of a run, and traces that would be too big.

use crate::{trace_command, visible};
use rocsys_test_support::{Build, KfdDouble, Scratch, need, query};
use rocsys_trace_schema::{Ending, EventTypeId, Origin, Process, Recorder, Thread};
use std::fs::{self, File};

const MILLISECOND: u64 = 1_000_000;

/// Ten seconds of a 600 µs `step` each millisecond, with a `detail` of 1 µs inside.
fn record_steps(scratch: &Scratch) {
    let file = File::create(scratch.write("out/recording.rocsys", "")).unwrap();
    let start = 5000 * MILLISECOND;
    let mut recorder = Recorder::new(file, Origin { start, ..Origin::default() }).unwrap();
    let process =
        recorder.add_process(&Process { pid: 7, name: "app".into(), ..Process::default() });
    let thread = recorder.add_thread(&Thread { process, tid: 7, ..Thread::default() });
    for number in 0..10_000 {
        let now = start + number * MILLISECOND;
        let step = recorder.begin(thread, now, EventTypeId::PUSHED_RANGE, "step");
        let detail = recorder.begin(thread, now + 1000, EventTypeId::FUNCTION, "detail");
        recorder.end(thread, detail, now + 2000, Ending::Normal);
        recorder.end(thread, step, now + 600_000, Ending::Normal);
        if number % 1000 == 0 {
            recorder.flush();
        }
    }
    recorder.finish(None).unwrap();
}

const BY_NAME: &str =
    "select name, count(*), sum(dur) from slice where category != 'rocsys' group by 1 order by 1";

#[test]
fn a_window_is_in_full_detail_in_every_format() {
    let scratch = Scratch::new();
    record_steps(&scratch);
    let export = |file: &str| {
        trace_command(&scratch, "export out --from 2.0003 --to 2.0103 -o")
            .arg(file)
            .env("ROCSYS_MAX_EVENTS", "20")
            .succeeds();
        scratch.path(file)
    };
    for file in ["part.pftrace", "part.json"] {
        let span = "select max(ts + dur) - min(ts) from slice";
        let [names, span] = need!(query(export(file), [BY_NAME, span]));
        assert_eq!(names.lines(), ["detail|10|10000", "step|11|6000000"]);
        assert_eq!(span.int(), 10_000_000);
    }
    let database = rusqlite::Connection::open(export("part.db")).unwrap();
    let sum = "select count(*), sum(end - start) from rocpd_region";
    let regions: (u64, u64) = database.query_row(sum, [], |row| row.try_into()).unwrap();
    assert_eq!(regions, (21, 6_010_000));
}

#[test]
fn past_the_limit_the_shortest_slices_go_and_the_trace_says_so() {
    let scratch = Scratch::new();
    record_steps(&scratch);
    trace_command(&scratch, "export out --max-events 25000 -o thin.pftrace")
        .succeeds()
        .stderr_has("of 20,000 slices (the shortest, up to 1.00 us) are left out");
    let [steps, all, notice] = need!(query(
        scratch.path("thin.pftrace"),
        [
            "select count(*) from slice where name = 'step'",
            "select 2 * count(*) from slice",
            "select count(*) from slice where name like 'rocsys: % are left out %'",
        ],
    ));
    assert_eq!((steps.int(), notice.int()), (10_000, 1));
    assert!((24_900..=25_000).contains(&all.int()), "{}", all.int());
}

#[test]
fn chosen_steps_come_with_their_late_kernels_and_a_thinned_trace_has_valid_flows() {
    let program = need!(Build::hip("tests/jobs/programs/steps.hip").roctx().compile());
    let scratch = Scratch::new();
    let gpu = need!(KfdDouble::new(&scratch));
    let run = scratch.traced(program).env("ROCSYS_MAX_EVENTS", "3000").on(&gpu);
    run.succeeds().stderr_has("left out to stay within --max-events 3,000");
    let launches = "select count(*), sum(o.name = 'hipLaunchKernel' and i.name like 'work%' and \
        extract_arg(o.arg_set_id, 'debug.corr_id') = extract_arg(i.arg_set_id, 'debug.corr_id')) \
        from flow join slice o on o.id = slice_out join slice i on i.id = slice_in";
    let [events, flows] =
        need!(query(scratch.trace(), ["select 2 * count(*) from slice", launches]));
    assert!(events.int() <= 3000);
    let flows = flows.lines().remove(0);
    assert!(flows.split_once('|').is_some_and(|(all, right)| all == right), "{flows}");

    trace_command(&scratch, "export out --range step:100-104 -o steps.pftrace").succeeds();
    let [ranges, kernels, flows] = need!(query(
        scratch.path("steps.pftrace"),
        [
            "select name, count(*) from slice where category = 'rocm_marker_api' group by 1 order by 1",
            "select dur - 2000000 as step from slice where name like 'work%' order by ts",
            launches,
        ],
    ));
    let marks = (100..=104).map(|step| format!("step {step}|1"));
    let expected = ["epoch|1", "step|5"].map(String::from).into_iter().chain(marks);
    assert_eq!(ranges.lines(), Vec::from_iter(expected));
    let on_the_gpu = &gpu.kernels()[99..104];
    let durations = on_the_gpu.iter().map(|it| it.end_ns - it.begin_ns - 2_000_000);
    assert_eq!(kernels.ints("step"), Vec::from_iter(durations));
    assert_eq!(flows.lines(), ["5|5"]);
}

#[test]
fn a_cut_off_recording_gives_its_whole_blocks() {
    let scratch = Scratch::new();
    record_steps(&scratch);
    let bytes = fs::read(scratch.recording()).unwrap();
    scratch.write("cut.rocsys", &bytes[..bytes.len() * 55 / 100]);
    trace_command(&scratch, "export cut.rocsys -o cut.json").succeeds().stderr_has("cut short");
    assert_eq!(scratch.read("cut.json").matches(r#""name":"step""#).count(), 5001);
}

#[test]
fn mistakes_are_named_and_leave_no_file() {
    let scratch = Scratch::new();
    record_steps(&scratch);
    for (line, cause) in [
        ("--from 3 --to 2 -o x", "--to must be later than --from"),
        ("--from 60 -o x", "past the end of the run"),
        ("--from -1 -o x", "give seconds"),
        ("--range stop -o x", "no range named \"stop\""),
        ("--range step:10001 -o x", "is number 10,000"),
        ("--range step:0-4 -o x", "counting from 1"),
        ("--rank 1 -o x", "no ranks"),
        ("--max-events many -o x", "--max-events"),
        ("-o out", "is a directory"),
        ("-o out/recording.rocsys", "is a recording"),
    ] {
        trace_command(&scratch, &format!("export out {line}"))
            .run()
            .exited_with(2)
            .stderr_has(cause);
    }
    assert_eq!(visible(scratch.dir()), [scratch.path("out")]);
}
