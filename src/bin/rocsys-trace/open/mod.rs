//! `rocsys-trace open`.

mod server;

use crate::{export::max_events, job::AlignedRanks};
use anyhow::{Context, Result};
use rocsys::{
    export, imports,
    messages::{say, warn},
    runs,
};
use rocsys_formats::{export::PERFETTO, import::CHROME_PRODUCER};
use rocsys_settings::Settings;
use rustix::rand::{GetRandomFlags, getrandom};
use server::{ORIGIN, Offer};
use std::{
    env,
    fs::File,
    io::{self, IsTerminal, Write},
    net::{Ipv4Addr, TcpListener},
    path::{Path, PathBuf},
    process::{Command, ExitCode, Stdio},
};

/// The only local port that the Perfetto UI's content security policy lets it fetch from.
const UI_PORT: u16 = 9001;

/// Open a run's trace in ui.perfetto.dev, without uploading it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  rocsys-trace open rocsys-app-output")]
pub(crate) struct Arguments {
    /// An output directory, a recording or a trace file
    run: PathBuf,
    /// The port to listen on; 0 takes any free one. Perfetto asks only for port 9001, so forward that with ssh
    #[arg(long, default_value_t = UI_PORT)]
    port: u16,
    /// Only print the link
    #[arg(long, short)]
    no_browser: bool,
    /// Keep serving until interrupted, instead of ending once the browser has the trace
    #[arg(long)]
    keep_serving: bool,
}

pub(crate) fn run(arguments: Arguments) -> Result<ExitCode> {
    let Trace { file, name } = Trace::of(&arguments.run)?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, arguments.port)).with_context(|| {
        let port = arguments.port;
        format!("cannot listen on 127.0.0.1:{port} (end what uses it, or over ssh pass --port 0)")
    })?;
    let port = listener.local_addr()?.port();
    let base_name = name.file_name().unwrap_or_default().to_string_lossy();
    let needs_escape = |c: char| !c.is_ascii_alphanumeric() && !"-._".contains(c);
    let url_path = format!("/{}/{}", secret()?, base_name.replace(needs_escape, "_"));
    let link = format!("{ORIGIN}/#!/?url=http://127.0.0.1:{UI_PORT}{url_path}");

    let mut text = format!("Serving {} on 127.0.0.1:{port}, to {ORIGIN} alone.\n", name.display());
    let is_remote = ["SSH_CONNECTION", "SSH_CLIENT", "SSH_TTY"].into_iter().any(is_set);
    let needs_forward = is_remote || port != UI_PORT;
    if needs_forward {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let user = env::var("USER").map(|user| user + "@").unwrap_or_default();
        text +=
            "On the machine with your browser, forward the port (add -J LOGIN_NODE if needed):\n";
        text += &format!("  ssh -N -L {UI_PORT}:127.0.0.1:{port} {user}{host}\n");
    }
    writeln!(io::stdout(), "{text}Open this link:\n  {link}")?;

    let has_desktop = ["DISPLAY", "WAYLAND_DISPLAY"].into_iter().any(is_set);
    let starts_browser =
        has_desktop && io::stdout().is_terminal() && !needs_forward && !arguments.no_browser;
    // Every user can read the browser's command line, and with it the link.
    let only_user = starts_browser.then(|| rustix::process::geteuid().as_raw());
    let deliveries = server::start(listener, Offer { file, url_path, only_user });
    if starts_browser {
        // If this fails, the link is there to be clicked.
        let _ =
            Command::new("xdg-open").arg(link).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    }
    for () in deliveries.iter().take(if arguments.keep_serving { usize::MAX } else { 1 }) {
        say("the browser has the trace");
    }
    Ok(ExitCode::SUCCESS)
}

/// Other users of the machine can reach the port and claim any origin, but cannot guess this.
fn secret() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom(&mut bytes, GetRandomFlags::empty()).context("cannot make a secret for the link")?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}

fn is_set(variable: &str) -> bool {
    env::var_os(variable).is_some_and(|value| !value.is_empty())
}

/// A trace, and what to call it.
struct Trace {
    file: File,
    name: PathBuf,
}

impl Trace {
    fn open(name: PathBuf) -> Result<Self> {
        let file = File::open(&name).with_context(|| format!("cannot read {}", name.display()))?;
        Ok(Self { file, name })
    }

    /// The trace that the run left, or else one made now, in a file that ends with this process.
    fn of(run: &Path) -> Result<Self> {
        if run.is_file() && run.extension().is_none_or(|extension| extension != "rocsys") {
            // Perfetto itself reads more of plain Chrome JSON than a recording can hold.
            match runs::origin(run) {
                Ok(origin) if origin.producer != CHROME_PRODUCER => {}
                Err(error) if !imports::is_other_file(&error) => return Err(error),
                _ => return Self::open(run.into()),
            }
        }
        let files = runs::latest(run)?;
        if let [recording] = files.paths()
            && let Some(trace) = trace_beside(recording)
        {
            return Self::open(trace);
        }
        say(format_args!("making a trace of {}", run.display()));
        let write = || -> Result<File> {
            let directory = tempfile::tempdir()?;
            let path = directory.path().join("trace");
            let job = AlignedRanks::open(&files, !run.is_file(), None, None)?;
            let mut excerpts = job.excerpts();
            job.report(&mut excerpts);
            let omission = export::write(
                excerpts,
                PERFETTO,
                &Settings::default(),
                max_events(None)?,
                path.clone(),
            )?;
            omission.iter().for_each(warn);
            Ok(File::open(path)?)
        };
        let file = write()
            .with_context(|| format!("cannot make a trace in {}", env::temp_dir().display()))?;
        Ok(Self { file, name: "perfetto-trace.proto".into() })
    }
}

fn trace_beside(recording: &Path) -> Option<PathBuf> {
    let (prefix, id) = recording.file_stem()?.to_str()?.rsplit_once("recording")?;
    // An older trace is that of an earlier run with the same names.
    let modified = |path: &Path| path.metadata().and_then(|it| it.modified()).ok();
    Some(recording.with_file_name(format!("{prefix}perfetto-trace{id}.proto")))
        .filter(|it| it.is_file() && modified(it) >= modified(recording))
}
