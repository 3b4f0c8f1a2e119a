//! Parallel jobs and long runs: MPI, ranks, `rocsys-trace export` and `merge`.

mod export;
mod export_options;
mod merge;
mod mpi;
mod parquet;
mod ranks;
mod shared_work;
mod values_and_links;
mod waiting;

use rocsys_test_support::{Build, Cmd, Scratch, binary, tool};
use rocsys_trace_schema::{Ending, Nanos, Recording, Sink, Slice, Value};
use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

/// An MPI library, by the suffix of its commands in Debian.
#[derive(Clone, Copy)]
struct Mpi(&'static str);

const OPEN_MPI: Mpi = Mpi("openmpi");
const MPICH: Mpi = Mpi("mpich");

impl Mpi {
    fn build(self, compiler: &str, source: &str) -> Build {
        Build::with(format!("{compiler}.{}", self.0), format!("tests/jobs/programs/{source}"))
    }

    fn launcher(self) -> Option<PathBuf> {
        tool(format!("mpirun.{}", self.0))
    }

    /// `mpirun -n RANKS`.
    fn run(self, scratch: &Scratch, ranks: u32) -> Option<Cmd> {
        let command = scratch.command(self.launcher()?).with_mpi_on_this_host();
        Some(command.arg("-n").arg(ranks.to_string()))
    }

    /// `mpirun -n RANKS rocsys-run -o out --`.
    fn traced(self, scratch: &Scratch, ranks: u32) -> Option<Cmd> {
        Some(self.run(scratch, ranks)?.arg(binary("rocsys-run")).args(["-o", "out", "--"]))
    }
}

fn trace_command(scratch: &Scratch, line: &str) -> Cmd {
    scratch.rocsys("rocsys-trace").args(line.split(' '))
}

/// What a directory shows, in order.
fn visible(directory: impl AsRef<Path>) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let is_shown = |path: &PathBuf| !path.file_name().unwrap().to_string_lossy().starts_with('.');
    let mut paths: Vec<_> = paths.filter(is_shown).collect();
    paths.sort();
    paths
}

/// The directory of the only job in `out`.
#[track_caller]
fn job_directory(scratch: &Scratch) -> PathBuf {
    <[PathBuf; 1]>::try_from(visible(scratch.path("out"))).expect("one directory")[0].clone()
}

/// MPI calls, each with its arguments and how it ended. A list is given by its length.
#[derive(Default)]
struct Calls(Vec<(String, BTreeMap<String, u64>, Ending)>);

impl Calls {
    fn of(scratch: &Scratch, rank: u32) -> Self {
        Self::in_file(job_directory(scratch).join(format!("recording-{rank}.rocsys")))
    }

    fn in_file(recording: PathBuf) -> Self {
        let mut calls = Self::default();
        Recording::open(recording).unwrap().replay(&mut calls).unwrap();
        calls
    }

    fn names(&self) -> String {
        self.0.iter().map(|call| &call.0["MPI_".len()..]).collect::<Vec<_>>().join(" ")
    }

    /// One argument of every call of a function.
    fn values(&self, function: &str, argument: &str) -> Vec<Option<u64>> {
        let calls = self.0.iter().filter(|call| call.0 == function);
        calls.map(|call| call.1.get(argument).copied()).collect()
    }
}

impl Sink for Calls {
    fn end(&mut self, slice: &Slice, _: Nanos, ending: Ending) -> io::Result<()> {
        if slice.category() == "mpi" {
            let args = slice.args.iter().chain(slice.results()).map(|arg| match arg.value {
                Value::Unsigned(number) => (arg.name.to_string(), number),
                Value::Signed(number @ 0..) => (arg.name.to_string(), number as u64),
                Value::List(ref items) => (arg.name.to_string(), items.len() as u64),
                _ => panic!("{arg:?} is no count or code"),
            });
            self.0.push((slice.name.to_string(), args.collect(), ending));
        }
        Ok(())
    }
}
