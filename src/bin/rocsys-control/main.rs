//! `rocsys-control`: starts, stops and looks at a run from outside.

mod find;
mod job;
mod status;

use anyhow::{Result, bail};
use clap::{CommandFactory, Parser, Subcommand};
use job::{Answer, Job};
use rocsys::messages::{self, shell_word};
use rocsys_collector::control::{Command, State};
use rocsys_report::text::{counted, duration};
use rocsys_settings::value::Value;
use std::{path::PathBuf, process::ExitCode, time::Duration};

const EXAMPLES: &str = "Examples:
  rocsys-run --start-paused -o out -- python serve.py &
  rocsys-control start --duration 5s --wait out
  rocsys-control status out

The exit status is 0 if every rank has carried out the command, 1 if only some have, and 2 if none has.";

/// How long a rank may take to write its file.
const FILE_TIMEOUT: Duration = Duration::from_secs(120);

/// Start, stop and look at a program that is running under rocsys-run
#[derive(Parser)]
#[command(name = "rocsys-control", version, after_help = EXAMPLES, arg = rocsys::manuals::generate_flag())]
struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Args)]
struct Target {
    /// The run's output directory as given to -o, the time-stamped folder in it, or a recording
    #[arg(value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    path: PathBuf,
    /// How long to wait for the ranks [default: 10s for an answer, more in a large job, and 2m for a file]
    #[arg(long, value_name = "TIME", value_parser = positive_duration, allow_hyphen_values = true)]
    timeout: Option<Duration>,
}

#[derive(Subcommand)]
enum Action {
    /// Show each rank's state, recent step time, GPU use and losses
    #[command(after_help = "Example:\n  rocsys-control status out")]
    Status {
        #[command(flatten)]
        target: Target,
        /// Print JSON, with every rank
        #[arg(long)]
        json: bool,
        /// Give every rank a row, however many there are
        #[arg(long, conflicts_with = "json")]
        all: bool,
    },
    /// Start recording; at a limit or at `stop`, write what was recorded as a snapshot
    #[command(
        after_help = "Examples:\n  rocsys-control start --duration 5s out\n  rocsys-control start --steps 10 --wait out"
    )]
    #[command(group = clap::ArgGroup::new("limit").multiple(true))]
    Start {
        #[command(flatten)]
        target: Target,
        /// End after this long, such as 500ms, 5s or 2m
        #[arg(long, value_name = "TIME", value_parser = positive_duration, allow_hyphen_values = true, group = "limit")]
        duration: Option<Duration>,
        /// End after this many whole steps, or after --duration if that comes first
        #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u64).range(1..), group = "limit")]
        steps: Option<u64>,
        /// Return only when the files are finished
        #[arg(long, requires = "limit")]
        wait: bool,
    },
    /// Stop recording, and finish the files of the last `start`
    #[command(after_help = "Example:\n  rocsys-control stop out")]
    Stop {
        #[command(flatten)]
        target: Target,
    },
    /// Write the latest part of the run as a snapshot
    #[command(
        after_help = "Examples:\n  rocsys-control snapshot out\n  rocsys-control snapshot --stacks out"
    )]
    Snapshot {
        #[command(flatten)]
        target: Target,
        /// Add every thread's stack and the call that it is in, as for a run that hangs
        #[arg(long)]
        stacks: bool,
    },
}

fn positive_duration(text: &str) -> Result<Duration, String> {
    let duration = <Duration as Value>::parse(text, ()).ok().filter(|it| !it.is_zero());
    duration.ok_or_else(|| "write a time above zero, such as 500ms, 5s, 2m or 1h".to_owned())
}

fn main() -> ExitCode {
    rocsys::manuals::answer_generate(Args::command);
    match run(Args::parse().action) {
        Ok(is_whole) => u8::from(!is_whole).into(),
        Err(error) => {
            messages::error(&error);
            2.into()
        }
    }
}

/// Returns whether every rank has carried out the action.
fn run(action: Action) -> Result<bool> {
    let (Action::Status { target, .. }
    | Action::Start { target, .. }
    | Action::Stop { target }
    | Action::Snapshot { target, .. }) = &action;
    let (mut job, timeout) = (find::running_job(&target.path, target.timeout)?, target.timeout);
    let file_timeout = Some(timeout.unwrap_or(FILE_TIMEOUT));
    match action {
        Action::Status { json: true, .. } => messages::print(&status::json(&job))?,
        Action::Status { all, .. } => messages::print(&status::text(&job, all))?,
        Action::Start { duration: limit, steps, wait, .. } => {
            let ns = limit.map(|it| it.as_nanos() as u64);
            let was_on = job.answers().all(|it| it.member.status.state <= State::PausedByProgram);
            job.send(|id| Command::Start { id, ns, steps })?;
            job.await_outcomes(false, file_timeout);
            let limits = [ns.map(duration), steps.map(|it| counted(it, "step"))];
            let limits = Vec::from_iter(limits.into_iter().flatten()).join(" or ");
            match (was_on, limits.is_empty()) {
                (true, true) => confirm(&job, "Already recording", "")?,
                (true, false) => confirm(
                    &job,
                    "Already recording",
                    &format!("; a snapshot will hold the next {limits}"),
                )?,
                (false, true) => confirm(&job, "Started recording", "")?,
                (false, false) => confirm(&job, "Started recording", &format!(" for {limits}"))?,
            }
            if job.answers().any(|it| it.member.status.state == State::PausedByProgram) {
                messages::warn(
                    "the program has paused itself or is outside the selected regions; nothing is recorded until that ends",
                );
            }
            if wait {
                // The time of a step is unknown, so `--steps` alone has no default timeout.
                let after_limit = limit.map(|it| it + timeout.unwrap_or(FILE_TIMEOUT));
                job.await_outcomes(true, after_limit.or(timeout));
            }
        }
        Action::Stop { .. } => {
            job.send(|_| Command::Stop)?;
            job.await_outcomes(false, file_timeout);
            confirm(&job, "Stopped recording", "")?;
        }
        Action::Snapshot { stacks, .. } => {
            if !stacks && job.answers().all(|it| it.member.status.state == State::Waiting) {
                bail!(
                    "the run has recorded nothing yet; use `start` first, or `snapshot --stacks`"
                );
            }
            job.send(|id| Command::Snapshot { id, stacks, cause: None })?;
            job.await_outcomes(false, file_timeout);
        }
    }
    let files = Vec::from_iter(job.answers().filter_map(Answer::file));
    match &files[..] {
        [] => {}
        [file] => messages::print(&format!("Wrote {}\n", shell_word(file)))?,
        [first, ..] => {
            let name = first.file_name().unwrap_or_default().to_string_lossy();
            let common = first.with_file_name(name.rsplit_once('-').map_or(&*name, |it| it.0));
            messages::print(&format!(
                "Wrote {}, in a file for each of {} ranks\n",
                shell_word(&common),
                files.len()
            ))?;
        }
    }
    let problems = job.problems();
    if job.answers().next().is_none() {
        bail!(problems.join("; "));
    }
    problems.iter().for_each(messages::warn);
    Ok(problems.is_empty())
}

fn confirm(job: &Job, what: &str, how_long: &str) -> Result<()> {
    let ranks = Vec::from_iter(job.answers().filter_map(|it| it.member.identity.rank));
    match job.answers().next() {
        None => Ok(()),
        Some(_) if ranks.is_empty() => messages::print(&format!("{what}{how_long}\n")),
        Some(_) => messages::print(&format!(
            "{what} on {}{how_long}\n",
            rocsys_report::text::ranks(&ranks)
        )),
    }
}
