//! A source that exists only here, whose records go through the collector into a recording.

use crate::{
    Filter, NameFilter, Options, TypeRule,
    observers::Observers,
    process::{Output, state::ProcessState},
};
use regex::RegexSet;
use rocsys_runtime::{
    event_type::{
        self as wire, Declaration, EventGroup, Fields, LinkEnd, LinkStart, MAX_VARIABLE_LEN, Name,
        Pointer, Values,
    },
    fields,
    gpu_calls::{Effect, GpuCall},
    record::{Begin, Body, Completed, End, EndWithResults, Instant, Record, ThreadStart},
};
use rocsys_trace_schema::{
    Ending, Incident, Nanos, Origin, Process, Recorder, Recording, Roles, Run, Sink, Slice, Value,
};
use std::io;
use tempfile::NamedTempFile;

const OVEN: EventGroup<'_> =
    EventGroup { kind: "oven_call", category: "oven", roles: wire::Roles::API_CALL };
const BAKE: u32 = 1;
const SERVE: u32 = 2;

fields! {
    struct Recipe<'a> {
        dish: &'a [u8],
        order: LinkStart,
        degrees: f64,
        tray: Option<Pointer>,
        minutes: &'a [u64],
        shifts: &'a [i64],
    }
}

fields! {
    struct Baked<'a> { burnt: i64, weights: &'a [f64] }
}

fields! {
    struct Serving<'a> { guest: Name<'a>, order: LinkEnd }
}

/// Writes records as the runtime does, each 10 ns after the last.
struct Source {
    process: ProcessState,
    output: Output,
    observers: Observers,
    thread: Option<usize>,
    time: Nanos,
}

impl Source {
    fn write_bytes<B: Body>(&mut self, body: B, rest: &[u8]) {
        let mut bytes: Vec<u8> = body.words().into_iter().flat_map(u64::to_le_bytes).collect();
        bytes.extend(rest);
        self.time += 10;
        let record = Record { kind: B::KIND, time: 0, argument: 0, key: 0, body: &bytes };
        let Self { process, output, thread, time, .. } = self;
        process.take(&record, *time, thread, output);
    }

    fn write(&mut self, body: impl Body, values: impl Values) {
        let mut bytes = Vec::new();
        values.for_each_word(|word| bytes.extend(word.to_le_bytes()));
        values.for_each_variable(|part| bytes.extend(part));
        self.write_bytes(body, &bytes);
    }

    fn declare<Arguments: Fields, Results: Fields>(&mut self, id: u32, name: &str) {
        let (name, gpu_call) = (name.as_bytes(), GpuCall::new(Effect::Other));
        let declaration = Declaration { name, group: OVEN, roles: wire::Roles::BLOCKS, gpu_call };
        let [arguments, results] =
            [Arguments::FIELDS, Results::FIELDS].map(|it| it.iter().copied());
        let mut buffer = [0; _];
        let (body, bytes) = declaration.encode(id, arguments, results, &mut buffer).unwrap();
        self.write_bytes(body, bytes);
    }

    fn begin(&mut self, event_type: u32, arguments: impl Values) {
        self.write(Begin { event_type, present: arguments.present(), correlation: 0 }, arguments);
    }

    fn end(&mut self, event_type: u32, results: impl Values) {
        self.write(EndWithResults { event_type, present: results.present() }, results);
    }

    fn instant(&mut self, event_type: u32, arguments: impl Values) {
        self.write(Instant { event_type, present: arguments.present() }, arguments);
    }
}

/// In the order of their ends, without the root.
#[derive(Default)]
struct Slices(Vec<(Slice, Nanos, Ending)>);

impl Sink for Slices {
    fn end(&mut self, slice: &Slice, end: Nanos, ending: Ending) -> io::Result<()> {
        self.0.extend((!slice.is(Roles::PROCESS)).then(|| (slice.clone(), end, ending)));
        Ok(())
    }
}

fn record(type_rules: Vec<TypeRule>, write: impl FnOnce(&mut Source)) -> (Run, Slices) {
    let options = Options {
        root_pid: 7,
        start: 0,
        runtime: "".into(),
        uses_tsc: false,
        linger: 0,
        allowed_untraced: Vec::new(),
        throttle: false,
        records_secrets: false,
        filter: Filter { type_rules, ..Filter::default() },
        selected_regions: Vec::new(),
        sampling: None,
        python_period: None,
        polling: None,
        starts_switched_off: false,
        stuck_limit: None,
        membership: None,
    };
    let file = NamedTempFile::new().unwrap();
    let origin = Origin { producer: Origin::PRODUCER.into(), ..Origin::default() };
    let recorder = Recorder::new(file.reopen().unwrap(), origin).unwrap();
    let mut output = Output::new(recorder, options.filter.clone(), 0, 0);
    let (facts, mut observers) = (Process { pid: 7, ..Process::default() }, Observers::default());
    let process = ProcessState::new(facts, 7, &options, &mut output, &mut observers);
    let mut source = Source { process, output, observers, thread: None, time: 0 };
    source.write(ThreadStart { thread_id: 7 }, ());
    source.declare::<Recipe<'_>, Baked<'_>>(BAKE, "bake");
    source.declare::<Serving<'_>, ()>(SERVE, "");
    write(&mut source);
    let Source { process, mut output, mut observers, time, .. } = source;
    process.finish(time + 10, true, &mut output, &mut observers);
    output.recorder.finish(None).unwrap();
    let (recording, mut slices) = (Recording::open(file.path()).unwrap(), Slices::default());
    recording.replay(&mut slices).unwrap();
    (recording.run().clone(), slices)
}

fn values(slice: &Slice) -> Vec<String> {
    let values = slice.args.iter().chain(slice.results());
    values.map(|arg| format!("{}={}", &*arg.name, arg.value)).collect()
}

fn names(slices: &Slices) -> Vec<&str> {
    slices.0.iter().map(|it| &*it.0.name).collect()
}

#[test]
fn a_new_source_is_recorded_with_its_roles_fields_and_links() {
    let (run, Slices(slices)) = record(Vec::new(), |source| {
        let (order, minutes, shifts) = (LinkStart(42), &[20, 5][..], &[-1][..]);
        let dish = b"cr\xe8me";
        source.begin(BAKE, Recipe { dish, order, degrees: 180.5, tray: None, minutes, shifts });
        source.end(BAKE, Baked { burnt: -2, weights: &[0.25, 1.5] });
        source.write(ThreadStart { thread_id: 8 }, ());
        source.instant(SERVE, Serving { guest: Name(b"first"), order: LinkEnd(42) });
        source.begin(SERVE, Serving { guest: Name(b"second"), order: LinkEnd(42) });
        source.write(End {}, ());
        source.instant(SERVE, Serving { guest: Name(b"third"), order: LinkEnd(43) });
    });
    let [(bake, end, _), (first, ..), (second, ..), (third, ..)] = &slices[..] else { panic!() };
    assert_eq!(
        (&*bake.name, &*bake.event_type.kind, bake.category()),
        ("bake", "oven_call", "oven")
    );
    assert_eq!(bake.roles, Roles::API_CALL | Roles::BLOCKS | Roles::STARTS_LINKS);
    assert_eq!((bake.begin, *end), (40, 50));
    let arguments = "dish=cr\u{fffd}me degrees=180.5 minutes=[20,5] shifts=[-1]";
    assert_eq!(values(bake).join(" "), format!("{arguments} burnt=-2 weights=[0.25,1.5]"));
    assert_eq!([&*first.name, &*second.name, &*third.name], ["first", "second", "third"]);
    assert_ne!(first.thread, bake.thread);
    let link = |it: &Slice| it.link.as_ref().map(|it| (it.thread, it.slice, it.begin, it.ordinal));
    let to_bake = |ordinal| Some((bake.thread, bake.id, 40, ordinal));
    assert_eq!([first, second, third].map(link), [to_bake(0), to_bake(1), None]);
    assert_eq!(run.trust.count(Incident::RingsDamaged), 0);
}

#[test]
fn an_event_can_be_written_after_it_ended_and_a_long_text_is_cut() {
    let (_, Slices(slices)) = record(Vec::new(), |source| {
        let dish = &[b'a'; MAX_VARIABLE_LEN + 1];
        let recipe = Recipe { dish, tray: Some(Pointer(16)), minutes: &[9], ..Recipe::default() };
        let present = recipe.present();
        source.write(Completed { event_type: BAKE, present, begin: 3, end: 8 }, recipe);
    });
    let [(bake, end, _)] = &slices[..] else { panic!() };
    assert_eq!((bake.begin, *end, bake.number("tray")), (3, 8, Some(16)));
    assert_eq!(bake.value("dish").unwrap().to_string().len(), MAX_VARIABLE_LEN);
    assert_eq!(bake.value("minutes").unwrap().borrowed(), Value::List(vec![Value::Unsigned(9)]));
}

#[test]
fn types_are_filtered_by_category_and_name() {
    let rule = |category, name_prefix, keeps| TypeRule { category, name_prefix, keeps };
    let not_bake = NameFilter { exclude: RegexSet::new(["^bake$"]).unwrap(), ..Default::default() };
    for (rules, expected) in [
        (vec![rule("fridge", "", None)], &["guest", "bake"][..]),
        (vec![rule("oven", "", None)], &[]),
        (vec![rule("oven", "", Some(not_bake))], &["guest"]),
        (vec![rule("oven", "ba", Some(NameFilter::default())), rule("oven", "", None)], &["bake"]),
    ] {
        let (_, slices) = record(rules, |source| {
            source.begin(BAKE, Recipe::default());
            source.begin(SERVE, Serving { guest: Name(b"guest"), order: LinkEnd(0) });
            source.write(End {}, ());
            source.end(BAKE, Baked::default());
        });
        assert_eq!(names(&slices), expected);
    }
}

#[test]
fn results_go_to_their_own_event_when_inner_ones_were_left_open() {
    let (_, Slices(slices)) = record(Vec::new(), |source| {
        source.begin(BAKE, Recipe::default());
        source.begin(SERVE, Serving::default());
        source.end(BAKE, Baked { burnt: 1, weights: &[] });
    });
    let [(_, _, inner_ending), (bake, _, Ending::Normal)] = &slices[..] else { panic!() };
    assert_eq!((*inner_ending, bake.results().len()), (Ending::Unwound, 2));
}

#[test]
fn an_undeclared_type_is_a_loss_and_a_short_record_is_damage() {
    let (run, slices) = record(Vec::new(), |source| {
        source.begin(BAKE, Recipe::default());
        source.begin(9, ());
        source.write(End {}, ());
        source.write(Instant { event_type: BAKE, present: !0 }, [0u64; 2]);
        source.write(Instant { event_type: BAKE, present: 1 }, [u64::MAX; 6]);
        source.end(BAKE, Baked::default());
    });
    assert_eq!((names(&slices), slices.0[0].1), (vec!["bake"], 90));
    let counts = [Incident::EventsDropped, Incident::RingsDamaged].map(|it| run.trust.count(it));
    assert_eq!(counts, [2, 2]);
}

#[test]
fn the_recording_knows_every_role_that_a_source_can_give() {
    let all = wire::Roles::from_bits(!0);
    assert!(all.names().count() > 10);
    assert_eq!(all.names().find(|name| Roles::named(name).is_none()), None);
}
