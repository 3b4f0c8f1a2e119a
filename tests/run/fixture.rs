//! Recordings made by released versions, which every later one must read whole.

use rocsys_runtime::{cuda_calls, event_type::Declaration, hip_calls};
use rocsys_test_support::repo_path;
use rocsys_trace_schema::{Ending, GpuWork, Nanos, Reading, Recording, Roles, Sample, Sink, Slice};
use std::{fmt::Write, io};

/// Every field of every event, as text.
#[derive(Default)]
struct Transcript(String);

impl Transcript {
    fn line(&mut self, line: std::fmt::Arguments<'_>) -> io::Result<()> {
        writeln!(self.0, "{line}").map_err(io::Error::other)
    }
}

impl Sink for Transcript {
    fn end(&mut self, slice: &Slice, end: Nanos, ending: Ending) -> io::Result<()> {
        let Slice { thread, begin, on_lane, correlation, .. } = slice;
        let (kind, name, roles) =
            (&slice.event_type.kind, &slice.name, Vec::<String>::from(slice.roles));
        let args = slice.args.iter().chain(slice.results());
        let link = slice.link.iter().map(|link| format!("{link:?}"));
        let args: Vec<_> =
            args.map(|arg| format!("{}={}", arg.name, arg.value)).chain(link).collect();
        self.line(format_args!(
            "{} {kind} {roles:?} {name:?} {begin}..{end} {ending:?} {on_lane} {correlation} {args:?}",
            thread.0
        ))
    }

    fn gpu_work(&mut self, work: &GpuWork) -> io::Result<()> {
        self.line(format_args!("{work:?}"))
    }

    fn sample(&mut self, sample: &Sample<'_>) -> io::Result<()> {
        let leaf = sample.frames.last().map(|frame| &frame.1);
        self.line(format_args!(
            "{} {} {} {} {leaf:?}",
            sample.thread.0,
            sample.time,
            sample.weight,
            sample.frames.len()
        ))
    }

    fn reading(&mut self, reading: &Reading) -> io::Result<()> {
        self.line(format_args!("{} {} {}", reading.counter.0, reading.time, reading.value))
    }
}

#[test]
fn format_1_reads_as_it_did() {
    check_transcript("format-1");
}

#[test]
fn format_2_reads_as_it_did() {
    check_transcript("format-2");
    check_transcript("format-2-segments");
}

fn check_transcript(name: &str) {
    let recording =
        Recording::open(repo_path(format!("tests/run/recordings/{name}.rocsys"))).unwrap();
    let run = recording.run();
    let mut transcript = Transcript::default();
    recording.replay(&mut transcript).unwrap();
    let facts = serde_json::json!([
        run.exit,
        run.totals,
        run.trust,
        run.processes,
        run.threads,
        run.counters
    ]);
    insta::with_settings!({snapshot_path => "recordings", prepend_module_to_snapshot => false}, {
        insta::assert_snapshot!(name, format!("{facts}\n{}", transcript.0));
    });
}

/// Version 1 stored no roles, so its reader infers them. If those differed from the declared ones,
/// an old and a new recording of one program would give different summaries.
#[test]
fn gpu_calls_of_format_1_have_the_types_that_their_sources_declare() {
    struct Compare(for<'a> fn(&'a [u8]) -> Declaration<'a>, usize);

    impl Sink for Compare {
        fn begin(&mut self, slice: &Slice) -> io::Result<()> {
            if slice.is(Roles::GPU_API) {
                let Declaration { group, roles, .. } = self.0(slice.name.as_bytes());
                let roles: Roles =
                    roles.with(group.roles).names().filter_map(Roles::named).collect();
                let read = (slice.roles, &*slice.event_type.kind, slice.category());
                assert_eq!(read, (roles, group.kind, group.category), "{}", slice.name);
                self.1 += 1;
            }
            Ok(())
        }
    }

    for (path, mut compare) in [
        ("tests/run/recordings/format-1.rocsys", Compare(hip_calls::declaration, 0)),
        ("tests/cuda/known-work.rocsys", Compare(cuda_calls::declaration, 0)),
    ] {
        Recording::open(repo_path(path)).unwrap().replay(&mut compare).unwrap();
        assert!(compare.1 > 20, "{path}");
    }
}
