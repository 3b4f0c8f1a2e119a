//! Rewrites a program, runs it beside the original, and tallies what was recorded.

use rocsys_test_support::{Build, Cmd, Outcome, Scratch};
use rocsys_trace_schema::{Ending, Nanos, Recording, Roles, Sink, Slice, ThreadId, Trust};
use std::{
    collections::{BTreeMap, HashMap},
    io,
    path::{Path, PathBuf},
};

/// Probes all that can be probed, and makes any transfer into an old body fatal.
pub(crate) const EVERYTHING: [&str; 7] =
    ["-e", "-i", "0", "--loop-depth", "8", "--no-built-in-exclusions", "--fill-old-bodies"];

pub(crate) fn source(name: &str) -> PathBuf {
    Path::new("tests/rewriter/programs").join(name)
}

/// Builds of a source by GCC and Clang at each level of optimisation, and with `extra` flags.
pub(crate) fn builds(name: &str, extra: &[&'static str]) -> Vec<(String, Build)> {
    let compilers = if name.ends_with(".c") { ["gcc", "clang-19"] } else { ["g++", "clang++-19"] };
    let all = compilers.into_iter().flat_map(|compiler| {
        ["-O0", "-O1 -g0", "-O2", "-O3 -g0"].iter().chain(extra).map(move |flags| {
            let build = Build::with(compiler, source(name)).flags(flags.split(' '));
            (format!("{compiler} {flags}"), build)
        })
    });
    all.collect()
}

pub(crate) fn instrument(scratch: &Scratch) -> Cmd {
    scratch.rocsys("rocsys-instrument").env("XDG_CACHE_HOME", scratch.path("cache"))
}

/// Writes the copy under the original's name, and returns its path and the log.
pub(crate) fn rewrite(
    scratch: &Scratch,
    file: impl AsRef<Path>,
    flags: &[&str],
) -> (PathBuf, String) {
    let copy = scratch.path("rewritten").join(file.as_ref().file_name().unwrap());
    let command = instrument(scratch).args(["-v", "2", "--dump-info=false"]).args(flags);
    let outcome = command.arg("-o").arg(&copy).arg(file.as_ref()).succeeds();
    (copy, outcome.stderr)
}

/// Runs a program traced and unthrottled, and writes only the recording.
pub(crate) fn recorded(scratch: &Scratch, program: impl AsRef<Path>) -> Cmd {
    scratch.traced(program.as_ref()).envs([("ROCSYS_TRACE", "OFF"), ("ROCSYS_THROTTLE", "OFF")])
}

/// Rewrites everything, and checks that the copy prints what the original does, traced or not.
#[track_caller]
pub(crate) fn same_output(scratch: &Scratch, program: &Path) -> (Tally, Outcome) {
    let expected = scratch.command(program).succeeds().stdout;
    let (copy, log) = rewrite(scratch, program, &EVERYTHING);
    assert_eq!(scratch.command(&copy).succeeds().stdout, expected);
    let traced = recorded(scratch, &copy).succeeds();
    assert_eq!(traced.stdout, expected);
    (Tally { log, ..Tally::of(scratch) }, traced)
}

/// Slices by name, where a loop is `function/depth`.
#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub counts: BTreeMap<String, u64>,
    /// By `parent>child`.
    pub nestings: BTreeMap<String, u64>,
    /// Those that did not end normally, by `name:remark`.
    pub irregular: BTreeMap<String, u64>,
    pub on_lanes: u64,
    pub trust: Trust,
    pub log: String,
    open: HashMap<ThreadId, Vec<(String, u32)>>,
    /// For long runs, whose names are of no interest.
    only_endings: bool,
}

impl Tally {
    pub(crate) fn of(scratch: &Scratch) -> Self {
        Self::default().read(scratch)
    }

    pub(crate) fn endings_of(scratch: &Scratch) -> Self {
        Self { only_endings: true, ..Self::default() }.read(scratch)
    }

    fn read(mut self, scratch: &Scratch) -> Self {
        let recording = Recording::open(scratch.recording()).unwrap();
        recording.replay(&mut self).unwrap();
        self.trust = recording.run().trust.clone();
        assert!(!self.trust.has_loss(), "{:?}", self.trust);
        self
    }

    /// Checks words like `name=3` and `parent>child=2`.
    #[track_caller]
    pub(crate) fn has(&self, build: &str, expected: &str) {
        let found = expected.split_whitespace().map(|word| {
            let name = word.rsplit_once('=').unwrap().0;
            let count = self.counts.get(name).or(self.nestings.get(name)).unwrap_or(&0);
            format!("{name}={count}")
        });
        let wrong: Vec<_> =
            found.zip(expected.split_whitespace()).filter(|(a, b)| a != b).collect();
        assert!(wrong.is_empty(), "{build}: found and expected {wrong:?}\n{}", self.log);
    }

    pub(crate) fn irregular(&self) -> String {
        let words = self.irregular.iter().map(|(name, count)| format!("{name}={count}"));
        words.collect::<Vec<_>>().join(" ")
    }
}

impl Sink for Tally {
    fn begin(&mut self, slice: &Slice) -> io::Result<()> {
        self.on_lanes += u64::from(slice.on_lane);
        if self.only_endings || slice.is(Roles::PROCESS) {
            return Ok(());
        }
        let open = self.open.entry(slice.thread).or_default();
        let parent = open.last().filter(|_| !slice.on_lane);
        let (mut name, mut depth) = (slice.name.to_string(), 0);
        if slice.is(Roles::LOOP) {
            depth = parent.map_or(0, |parent| parent.1) + 1;
            name = format!("{}/{depth}", name.rsplit_once(" [").unwrap().0);
        }
        *self.counts.entry(name.clone()).or_default() += 1;
        if let Some((parent, _)) = parent {
            *self.nestings.entry(format!("{parent}>{name}")).or_default() += 1;
        }
        if !slice.on_lane {
            open.push((name, depth));
        }
        Ok(())
    }

    fn end(&mut self, slice: &Slice, _: Nanos, ending: Ending) -> io::Result<()> {
        let open = self.open.get_mut(&slice.thread).filter(|_| !slice.on_lane);
        let name = open.and_then(Vec::pop).map(|open| open.0);
        if let Some(remark) = ending.remark() {
            let name = name.unwrap_or_else(|| slice.name.to_string());
            *self.irregular.entry(format!("{name}:{remark}")).or_default() += 1;
        }
        Ok(())
    }
}
