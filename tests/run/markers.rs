use crate::{Recorded, program};
use rocsys_test_support::{Build, Scratch, legacy_roctx, need, query};
use rocsys_trace_schema::Incident;

const PLACES: &str = "select s.name, s.category, s.depth, coalesce(t.name, k.name) from slice s
    join track k on k.id = s.track_id left join thread_track tt on tt.id = s.track_id
    left join thread t using (utid) where s.category != 'rocsys' order by s.ts";

#[test]
fn ranges_nest_on_their_thread_or_go_to_a_lane() {
    let markers = need!(program("markers"));
    for clock in ["auto", "boottime"] {
        let scratch = Scratch::new();
        let run = scratch.traced(&markers).arg("spans").env("ROCSYS_CLOCK", clock).succeeds();
        assert_eq!(run.stderr_has("9 ranges and marks").stderr_has("nothing lost").stdout, "");
        let [places, short, overlap] = need!(query(
            scratch.trace(),
            [
                PLACES,
                "select count(*) from slice where name = 'inner' and dur between 10e6 and 5e9",
                "select a.ts < b.ts and b.ts + 10e6 <= a.ts + a.dur and a.ts + a.dur + 10e6 <= b.ts + b.dur
                 from slice a, slice b where a.name = 'first' and b.name = 'second'",
            ],
        ));
        assert_eq!(
            places.lines(),
            [
                "markers|host|0|markers",
                "step 0|rocm_marker_api|1|markers",
                "inner|rocm_marker_api|2|markers",
                "step 1|rocm_marker_api|1|markers",
                "inner|rocm_marker_api|2|markers",
                "nests|rocm_marker_api|1|markers",
                "first|rocm_marker_api|0|Overlapping ranges of markers",
                "second|rocm_marker_api|1|markers",
                "handed over|rocm_marker_api|0|Overlapping ranges of markers",
                "on another thread|rocm_marker_api|0|stopper",
            ]
        );
        assert_eq!((short.int(), overlap.int()), (2, 1));
    }
}

#[test]
fn mistakes_are_harmless_and_counted() {
    let scratch = Scratch::new();
    let run = scratch.traced(need!(program("markers"))).arg("mistakes").succeeds();
    run.stderr_has("1 stray pop").stderr_has("cut at 4095 bytes");
    let incidents: Vec<_> = Recorded::of(&scratch).run.trust.incidents.into_iter().collect();
    use Incident::*;
    assert_eq!(
        incidents,
        [(StrayPops, 1), (UnknownStops, 1), (NullNames, 2), (InvalidNames, 1), (NamesCut, 1)]
    );
    let [odd, at_page_end] = need!(query(
        scratch.trace(),
        [
            "select substr(name, 1, 6), length(name) from slice
             where category = 'rocm_marker_api' and name not glob 'e*' order by ts",
            "select count(distinct name), sum(length(name)) from slice where name glob 'e*'",
        ],
    ));
    assert_eq!(odd.lines(), ["(null)|6", "(null)|6", "caf\u{fffd}|4", "xxxxxx|4095", "|0"]);
    assert_eq!(at_page_end.lines(), ["300|45150"]);
}

#[test]
fn a_pause_drops_what_begins_during_it_and_keeps_marks() {
    let scratch = Scratch::new();
    scratch.traced(need!(program("markers"))).arg("pauses").succeeds();
    let recorded = Recorded::of(&scratch);
    let kept =
        ["begun before|1", "mark kept|1", "other thread kept|1", "resumed|2", "roctxGetThreadId|1"];
    assert_eq!(recorded.lines(), kept);
    assert_eq!(recorded.run.trust.remarks(), [""; 0]);
}

#[test]
fn selected_regions_keep_only_their_contents() {
    let (markers, scratch) = (need!(program("markers")), Scratch::new());
    let select = |regions| {
        let run = scratch.launcher("rocsys-run").args(["--selected-regions", regions]);
        run.arg(&markers).arg("steps").succeeds()
    };
    select("step:100-104");
    let expected = ["in 100|1", "in 101|1", "in 102|1", "in 103|1", "in 104|1", "step|5"];
    assert_eq!(Recorded::of(&scratch).lines(), expected);
    select("set up,in 19999");
    assert_eq!(Recorded::of(&scratch).lines(), ["in 19999|1", "set up|1"]);
    select("stpe").stderr_has(r#""stpe" never occurred; ranges seen: "set up", "step", "in 1""#);
    select("step:30000").stderr_has("occurred fewer than 30000 times");
}

#[test]
fn a_window_keeps_whole_what_begins_in_it() {
    let scratch = Scratch::new();
    let run = scratch.launcher("rocsys-run").args(["--wait", "1.2", "--duration", "1.7"]);
    run.arg(need!(program("markers"))).arg("phases").succeeds();
    let recorded = Recorded::of(&scratch);
    assert_eq!(recorded.lines(), ["middle|1"]);
    assert_eq!(recorded.run.trust.remarks(), [""; 0]);
}

#[test]
fn a_program_linked_to_amds_own_library_is_traced() {
    let source = Build::c("tests/run/programs/family.c").include("tests/run/programs");
    let build = source.include("examples/roctx-stub").link(need!(legacy_roctx()));
    let scratch = Scratch::new();
    scratch
        .traced(need!(build.flags(["-pthread"]).compile()))
        .args(["leaf", "versioned"])
        .succeeds();
    assert_eq!(Recorded::of(&scratch).lines(), ["versioned|1"]);
}
