//! `-p`: records a process that is already running, and leaves it as it was.
//!
//! The work is done by a child in a session of its own. However this command ends, the child sees
//! its pipe close, detaches and has the files written.

use std::io::{self, PipeReader};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rocsys::launch::DATA_LOST;
use rocsys::messages::warn;
use rocsys::session::PreparedSession;
use rocsys::{process as launcher, signals};
use rocsys_attach_engine::{Frida, Placed, Process, deactivate};
use rocsys_settings::table::ENABLED;
use rocsys_trace_schema::Exit;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::unrecorded::Unrecorded;
use super::{modules, probes};
use crate::arguments::Arguments;
use crate::instrumenter::Instrumenter;

/// How often the process is searched for libraries that it has loaded meanwhile.
const SCAN_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) fn run(arguments: Arguments, pid: u32) -> Result<ExitCode> {
    signals::block();
    let (parent_pipe, held_end) = io::pipe()?;
    let Some(worker) = launcher::fork().context("cannot fork")? else {
        drop(held_end);
        _ = rustix::process::setsid();
        _ = rustix::thread::set_name(c"rocsys-attach");
        return attach(arguments, pid, &parent_pipe);
    };
    let mut held_end = Some(held_end);
    loop {
        match launcher::try_wait(worker) {
            Some(Exit::Code(code)) => return Ok((code as u8).into()),
            Some(Exit::Signal(signal)) => bail!(
                "signal {signal} ended the attach; the files are written when process {pid} ends"
            ),
            None if signals::wait().is_request_to_end() => drop(held_end.take()),
            None => {}
        }
    }
}

fn attach(arguments: Arguments, pid: u32, parent_pipe: &PipeReader) -> Result<ExitCode> {
    let began = Instant::now();
    let early_lock = lock(pid)?;
    let process = Process::open(pid)?;
    let or_ended = |error: anyhow::Error| match process.is_gone() {
        true => anyhow!("process {pid} ended, or started another program, during the attach"),
        false => error,
    };
    let mut instrumenter = instrumenter_for(arguments, &process)?;
    let frida = (!instrumenter.arguments.simulate)
        .then(|| super::start_frida(&mut instrumenter))
        .transpose()?;
    let command = process.command().map_err(or_ended)?;
    let loaded = modules::open(&mut instrumenter, &process).map_err(or_ended)?;
    let plans = modules::plan(&mut instrumenter, &loaded, &command, true)?;
    let Some(mut frida) = frida else { return Ok(ExitCode::SUCCESS) };

    let mut session = PreparedSession::new(instrumenter.settings.clone())?;
    process.user().into_iter().for_each(|user| session.admit_user(user));
    let (runtime, config) = (session.runtime.clone(), session.runtime_config.clone());
    // The collector may outlive this process, and so must not inherit the lock.
    drop(early_lock);
    let recording = session.start(&command, pid)?;
    let _lock = match lock(pid) {
        Ok(lock) => lock,
        Err(error) => {
            recording.abandon();
            return Err(error);
        }
    };
    let started = frida.enter(&process, &runtime).and_then(|entry_pause| {
        let placed = probes::place(&mut instrumenter, &plans, &mut frida, &process, &runtime)?;
        frida.start_recording(&process, &(config + &recording.further_config))?;
        Ok((placed, entry_pause))
    });
    let (placed, entry_pause) = match started {
        Ok(started) => started,
        Err(error) => {
            recording.abandon();
            frida.leave(&process);
            return Err(or_ended(error));
        }
    };

    let mut unrecorded = Unrecorded::new(&process);
    let activated = probes::activate(&mut instrumenter, &placed, &mut frida, &process);
    if let Ok((count, pause)) = activated {
        announce(&mut instrumenter, pid, count, [began.elapsed(), entry_pause, pause]);
        let end = instrumenter.arguments.duration.and_then(|it| Instant::now().checked_add(it));
        loop {
            let left = end.map(|end| end.saturating_duration_since(Instant::now()));
            let is_over =
                wait(&frida, parent_pipe, left.unwrap_or(Duration::MAX).min(SCAN_INTERVAL));
            for loss in unrecorded.new_losses(&instrumenter, &process) {
                frida.report_loss(&loss);
            }
            if is_over || left.is_some_and(|left| left <= SCAN_INTERVAL) {
                break;
            }
        }
    }
    let detached = detach(&mut instrumenter, &placed, &mut frida, &process);
    drop(instrumenter);
    let is_success = recording.finish(None);
    if !process.is_gone() {
        frida.release_memory();
    }
    frida.leave(&process);
    activated.map_err(or_ended).and(detached)?;
    Ok(if is_success { ExitCode::SUCCESS } else { DATA_LOST.into() })
}

fn instrumenter_for(arguments: Arguments, process: &Process) -> Result<Instrumenter> {
    let mut instrumenter = Instrumenter::new(arguments, &process.file("exe"))?;
    instrumenter.settings.remarks.iter().for_each(warn);
    if let Some(word) = instrumenter.arguments.program.first() {
        let word = word.display();
        instrumenter.log.say(
            0,
            format_args!("naming {word} has no effect: -p records whatever the process is running"),
        );
    }
    ensure!(instrumenter.settings[ENABLED], "ROCSYS_ENABLED is off, so there is nothing to record");
    super::decline_sampling(&mut instrumenter)?;
    // A frame that outlives the attach must call the originals again.
    instrumenter.options.relocate.direct_calls = false;
    Ok(instrumenter)
}

fn lock(pid: u32) -> Result<UnixDatagram> {
    UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("rocsys-attach-{pid}"))?)
        .map_err(|_| anyhow!("another rocsys-instrument is attached to process {pid}"))
}

/// `times` are the whole attach, the pause of the main thread, and the pause of all threads.
fn announce(instrumenter: &mut Instrumenter, pid: u32, count: usize, times: [Duration; 3]) {
    let [whole, main, all] = times.map(milliseconds);
    let pauses = format!("stood still for {main:.1} ms, and all threads for {all:.1} ms");
    instrumenter.log.say(1, format_args!("attaching took {whole:.1} ms; the main thread {pauses}"));
    let until = match instrumenter.arguments.duration {
        Some(duration) => format!("for {} s", duration.as_secs_f64()),
        None => "until it ends or Ctrl-C".to_owned(),
    };
    instrumenter
        .log
        .say(0, format_args!("recording process {pid} {until}; functions probed: {count}"));
}

/// Says whether the command is told to end, or Frida loses the process, within that time.
fn wait(frida: &Frida, parent_pipe: &PipeReader, duration: Duration) -> bool {
    let limit = Timespec::try_from(duration).ok();
    let mut ends = [PollFd::new(frida, PollFlags::IN), PollFd::new(parent_pipe, PollFlags::IN)];
    rustix::io::retry_on_intr(|| poll(&mut ends, limit.as_ref())) != Ok(0)
}

fn detach(
    instrumenter: &mut Instrumenter,
    placed: &[Placed],
    frida: &mut Frida,
    process: &Process,
) -> Result<()> {
    let pid = process.pid;
    frida.stop_recording();
    match deactivate(placed, process) {
        _ if process.is_gone() => {
            instrumenter
                .log
                .say(0, format_args!("process {pid} has ended, or started another program"));
        }
        Ok(pause) => {
            let pause = milliseconds(pause);
            instrumenter
                .log
                .say(1, format_args!("detaching stopped all threads for {pause:.1} ms"));
            instrumenter.log.say(0, format_args!("detached from process {pid}"));
        }
        Err(error) => {
            return Err(error.context("the probes are turned off, but their jumps remain"));
        }
    }
    Ok(())
}

fn milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}
