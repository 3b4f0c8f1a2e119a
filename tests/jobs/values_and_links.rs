//! Floats, lists, results and links between slices, as the reader of each format sees them.

use crate::trace_command;
use rocsys_test_support::{Scratch, need, query};
use rocsys_trace_schema::{
    Details, Ending, EventType, EventTypeId, Field, Link, Origin, Process, Recorder, Roles, Thread,
    Value, ValueType,
};
use std::fs::File;

const START: u64 = 1_000_000;

/// Thread 0 runs `forward` and a `spawn` that does not nest, and thread 1 runs the slices that
/// they cause.
fn record() -> Scratch {
    let scratch = Scratch::new();
    let file = File::create(scratch.write("out/recording.rocsys", "")).unwrap();
    let mut recorder = Recorder::new(file, Origin { start: START, ..Origin::default() }).unwrap();
    let process =
        recorder.add_process(&Process { pid: 7, name: "app".into(), ..Process::default() });
    let [main, worker] = [(7, 0), (8, 1)].map(|(tid, number)| {
        recorder.add_thread(&Thread { process, tid, number, ..Thread::default() })
    });
    let declare_fields = |values: &[(&str, Value<&str>)]| {
        values.iter().map(|(name, value)| Field::new(*name, value.value_type())).collect()
    };
    let shape = |sizes: &[u64]| Value::List(sizes.iter().copied().map(Value::Unsigned).collect());
    let args = [
        ("rate", Value::Float(0.125)),
        ("shapes", Value::List(vec![shape(&[32, 128]), shape(&[])])),
        ("types", Value::List(vec![Value::Text("a,\"b\""), Value::Float(1.5)])),
        ("limit", Value::Float(f64::NEG_INFINITY)),
    ];
    let results = [("loss", Value::Float(f64::NAN)), ("status", Value::Signed(-2))];
    let forward = recorder.declare(EventType {
        begin_fields: declare_fields(&args),
        end_fields: declare_fields(&results),
        ..EventType::of_call("forward", "operator", "test", Roles::STARTS_LINKS)
    });
    let spawn = recorder.declare(EventType::of_call("spawn", "task", "test", Roles::STARTS_LINKS));
    let effect = recorder.declare(EventType {
        end_fields: vec![Field::new("done", ValueType::Unsigned)],
        ..EventType::new("effect", "test", Roles::USER_CODE)
    });
    let at = |microseconds: u64| START + microseconds * 1000;
    let cause = |recorder: &mut Recorder, name: &str, time, link| {
        let details = Details { name: name.as_bytes(), link: Some(link), ..Details::default() };
        let slice = recorder.begin_with(worker, at(time), effect, details);
        recorder.end_with(worker, slice, at(time + 5), &[Some(Value::Unsigned(time))]);
    };

    let step = recorder.begin(main, at(0), EventTypeId::PUSHED_RANGE, "step");
    let details = Details { args: &args.map(|arg| Some(arg.1)), ..Details::default() };
    let slice = recorder.begin_with(main, at(10), forward, details);
    recorder.end_with(main, slice, at(20), &results.map(|result| Some(result.1)));
    for (ordinal, name, time) in [(0, "backward 1", 30), (1, "backward 2", 40)] {
        cause(&mut recorder, name, time, Link { thread: main, slice, begin: at(10), ordinal });
    }
    let slice = recorder.begin_with(main, at(50), spawn, Details::default());
    let link = |ordinal| Link { thread: main, slice, begin: at(50), ordinal };
    cause(&mut recorder, "task while open", 60, link(0));
    recorder.end_elsewhere(main, slice, at(70));
    cause(&mut recorder, "task after the end", 80, link(1));
    recorder.end(main, step, at(100), Ending::Normal);
    recorder.finish(None).unwrap();
    scratch
}

const LINKS: [&str; 4] = [
    "forward|backward 1",
    "forward|backward 2",
    "spawn|task while open",
    "spawn|task after the end",
];
const FLOWS: &str = "select o.name, i.name from flow \
    join slice o on o.id = slice_out join slice i on i.id = slice_in order by i.ts";

/// What the trace processor reads from a Perfetto or Chrome trace, whose arguments are in `group`.
fn check_trace(file: &str, group: &str, expected_values: &[&str]) {
    let scratch = record();
    trace_command(&scratch, "export out -o").arg(file).succeeds();
    let values = format!(
        "select substr(key, length('{group}.') + 1) as arg, coalesce(int_value, real_value, string_value), \
         value_type from slice join args using (arg_set_id) \
         where name = 'forward' and key like '{group}.%' and key not like '%_ns' order by arg"
    );
    let results = format!(
        "select extract_arg(arg_set_id, '{group}.done') as done from slice \
         where done is not null order by ts"
    );
    let [values, results, flows] = need!(query(scratch.path(file), [&values, &results, FLOWS]));
    assert_eq!(values.lines(), expected_values);
    assert_eq!(results.ints("done"), [30, 40, 60, 80]);
    assert_eq!(flows.lines(), LINKS);
}

#[test]
fn in_a_perfetto_trace() {
    let values = [
        "limit|-inf|string",
        "loss|NaN|string",
        "rate|0.125|real",
        "shapes[0][0]|32|uint",
        "shapes[0][1]|128|uint",
        "shapes[1]|[]|string",
        "status|-2|int",
        "types[0]|a,\"b\"|string",
        "types[1]|1.5|real",
    ];
    check_trace("all.pftrace", "debug", &values);
}

#[test]
fn in_a_chrome_trace() {
    let values = [
        "limit|-inf|string",
        "loss|NaN|string",
        "rate|0.125|real",
        "shapes[0][0]|32|int",
        "shapes[0][1]|128|int",
        "status|-2|int",
        "types[0]|a,\"b\"|string",
        "types[1]|1.5|real",
    ];
    check_trace("all.json", "args", &values);
}

#[test]
fn in_a_database() {
    let scratch = record();
    trace_command(&scratch, "export out -o all.db").succeeds();
    let database = rusqlite::Connection::open(scratch.path("all.db")).unwrap();
    let texts = |query: &str| -> Vec<String> {
        let mut statement = database.prepare(query).unwrap();
        statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    };
    assert_eq!(
        texts("select name || '|' || type || '|' || value from rocpd_arg where name != 'done'"),
        [
            "rate|double|0.125",
            "shapes|list|[[32,128],[]]",
            r#"types|list|["a,\"b\"",1.5]"#,
            "limit|double|-inf",
            "loss|double|NaN",
            "status|int64_t|-2",
        ]
    );
    let links = "select cause.name || '|' || effect.name from regions effect join regions cause \
        on cause.stack_id = json_extract(effect.extdata, '$.cause_stack_id') order by effect.start";
    assert_eq!(texts(links), LINKS);
}

#[test]
fn a_part_has_only_the_links_whose_two_ends_it_holds() {
    let scratch = record();
    for file in ["part.pftrace", "part.json"] {
        trace_command(&scratch, "export out --from 0.000025 -o").arg(file).succeeds();
        let [flows] = need!(query(scratch.path(file), [FLOWS]));
        assert_eq!(flows.lines(), LINKS[2..]);
    }
}
