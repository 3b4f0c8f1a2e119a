//! Names the user's Python functions that took the most CPU time, with all that they called.
//!
//! With a GPU, only the time in which it was idle is lost, and [`gpus`](super::gpus) names that.

use super::{Analysis, Detail, JobInput, RecordingInput, Report, add, quoted, stands_out};
use crate::{
    document::{Finding, Scope, Section},
    summary::Overview,
    text::{duration, percent, shorten},
    walk::{ByName, Observer, SampleNames},
};
use rocsys_trace_schema::{
    Nanos, Sample, SampleClock,
    python::{self, Owner},
};
use serde::{Deserialize, Serialize};
use std::{cmp::Reverse, collections::BTreeMap, io};

const MAX_FINDINGS: usize = 3;
/// With fewer samples than stand for this, the order of the functions is chance.
const LEAST_TIME: Nanos = 100_000_000;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct TimeByLine {
    /// Without imports, which every run pays once whatever its length.
    lines: ByName<Time>,
    importing: Nanos,
    has_native: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Time {
    ns: Nanos,
    /// The part of it inside PyTorch, NumPy and their like, which no faster Python would save.
    in_framework: Nanos,
}

impl Time {
    fn add(&mut self, other: Self) {
        add(&mut self.ns, other.ns);
        add(&mut self.in_framework, other.in_framework);
    }
}

impl Observer for TimeByLine {
    type SpanState = ();

    fn sample(&mut self, sample: &Sample<'_>, names: &SampleNames<'_>) -> io::Result<()> {
        let mut frames = sample.frames.iter().map(|it| &it.1).filter(|it| it.is_python());
        let line = names.line.filter(|_| sample.clock == SampleClock::CpuTime);
        self.has_native |= sample.frames.iter().any(|it| !it.1.is_python());
        match line.zip(frames.clone().next_back()) {
            Some(_) if frames.any(|it| it.file.starts_with("<frozen importlib")) => {
                add(&mut self.importing, sample.weight);
            }
            Some((line, innermost)) => {
                let owner = python::owner(&innermost.file, &innermost.function);
                let in_framework = if owner == Owner::Framework { sample.weight } else { 0 };
                let time = Time { ns: sample.weight, in_framework };
                self.lines.get_or(line, |_| Time::default()).add(time);
            }
            None => {}
        }
        Ok(())
    }
}

impl Analysis for TimeByLine {
    type Report = SlowFunctions;

    fn start(_: &RecordingInput<'_>) -> io::Result<Self> {
        Ok(Self::default())
    }

    fn merge(&mut self, other: Self) {
        self.lines.merge(other.lines, Time::add);
        add(&mut self.importing, other.importing);
        self.has_native |= other.has_native;
    }

    fn finish(self, input: &JobInput<'_>) -> io::Result<SlowFunctions> {
        let (mut functions, mut all) = (BTreeMap::<String, Function>::new(), 0);
        for (line, time) in self.lines.into_vec().into_iter().filter(|_| input.gpus.is_empty()) {
            let line = input.names[line].text.to_string();
            // The lines of a script are separate things, as those of a function are not.
            let is_script = line.ends_with("(<module>)");
            let name = if is_script { line.clone() } else { python::function_of_place(&line) };
            let function = functions.entry(name).or_default();
            function.time.add(time);
            add(&mut all, time.ns);
            function.longest = std::mem::take(&mut function.longest).max((time.ns, line));
        }
        let mut functions = Vec::from_iter(functions.into_values());
        functions.retain(|it| it.time.ns >= LEAST_TIME && stands_out(it.time.ns, all));
        functions.sort_by_key(|it| Reverse(it.time.ns));
        functions.truncate(MAX_FINDINGS);
        Ok(SlowFunctions {
            functions,
            all,
            has_imports: self.importing > all / 100,
            has_native: self.has_native,
        })
    }
}

#[derive(Default)]
pub(crate) struct SlowFunctions {
    /// The most time first.
    functions: Vec<Function>,
    all: Nanos,
    has_imports: bool,
    has_native: bool,
}

#[derive(Default)]
struct Function {
    time: Time,
    /// The line with the most time.
    longest: (Nanos, String),
}

impl Report for SlowFunctions {
    fn section(&self, overview: &Overview, _: Detail) -> Section<'_> {
        let findings = self.functions.iter().map(|function| self.finding(function, overview));
        Section { findings: findings.collect(), ..Section::default() }
    }
}

impl SlowFunctions {
    fn finding(&self, function: &Function, overview: &Overview) -> Finding {
        let (ns, (at_line, place)) = (function.time.ns, &function.longest);
        let (line, name) = python::split_place(place);
        let place = match *at_line == ns {
            true => format!("at {}", shorten(place, 120)),
            false => format!(
                "in {}, {} of that at {}",
                quoted(name),
                percent(*at_line, ns),
                shorten(line, 80)
            ),
        };
        let (time, share) = (duration(ns), percent(ns, self.all));
        let scope = if self.has_imports { " outside imports" } else { "" };
        let text = format!("Python spent about {time} ({share} of its CPU time{scope}) {place}.");
        let mut advice = String::from(match function.time.in_framework > ns / 2 {
            true => {
                "Most of that is inside a library of tensors or arrays: give it less work, or fewer and larger calls."
            }
            false => "Do less there, or leave loops to a library.",
        });
        advice.extend((!self.has_native).then_some(" `-S` shows the native code under that line."));
        let finding = Finding::new("slow_python", Scope::Run, text);
        finding.costing(ns / overview.rank_count.max(1) as u64).with_advice(advice)
    }
}
