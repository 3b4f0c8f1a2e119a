//! Runs a command with a time limit, and says all that is known when it goes wrong.

use std::ffi::OsStr;
use std::fmt;
use std::fs;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, geteuid, kill_process, kill_process_group};
use tempfile::NamedTempFile;

const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(120);

/// Polls until `condition` holds, and panics naming `what` if it never does.
#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    assert!(holds_within(DEFAULT_TIME_LIMIT, condition), "gave up waiting until {what}");
}

fn holds_within(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        let waited = start.elapsed();
        if waited > limit {
            return false;
        }
        std::thread::sleep((waited / 8).clamp(Duration::from_millis(1), Duration::from_millis(25)));
    }
    true
}

/// A command that runs in its own process group and inherits none of the profiler's settings.
#[must_use = "call run, succeeds, fails or spawn"]
pub struct Cmd {
    command: Command,
    time_limit: Duration,
}

impl Cmd {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        let mut command = Command::new(program);
        for (name, _) in std::env::vars_os() {
            let text = name.to_string_lossy();
            if text.starts_with("ROCSYS_") || text.starts_with("ROCPROFSYS_") {
                command.env_remove(name);
            }
        }
        command.stdin(Stdio::null()).process_group(0);
        Self { command, time_limit: DEFAULT_TIME_LIMIT }
    }

    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.command.arg(argument);
        self
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn envs(
        mut self,
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Self {
        self.command.envs(variables);
        self
    }

    pub fn env_remove(mut self, name: impl AsRef<OsStr>) -> Self {
        self.command.env_remove(name);
        self
    }

    pub fn current_dir(mut self, directory: impl AsRef<Path>) -> Self {
        self.command.current_dir(directory);
        self
    }

    /// Standard input is empty unless given here; with `Stdio::piped()`, see [`Running::child`].
    pub fn stdin(mut self, input: impl Into<Stdio>) -> Self {
        self.command.stdin(input);
        self
    }

    /// Leaves the time and the process id out of the names of output files.
    pub fn with_plain_names(self) -> Self {
        self.envs([("ROCSYS_TIME_OUTPUT", "OFF"), ("ROCSYS_USE_PID", "OFF")])
    }

    /// Runs as a user who owns nothing, if the tests run as root.
    pub fn unprivileged(mut self) -> Self {
        const NOBODY: u32 = 65534;
        if geteuid().is_root() {
            self.command.uid(NOBODY).gid(NOBODY);
        }
        self
    }

    /// Lets MPI start in a container with few cores, and keeps it to shared memory.
    pub fn with_mpi_on_this_host(self) -> Self {
        self.envs([
            ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
            ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
            ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
            ("OMPI_MCA_btl", "self,vader"),
            ("OMPI_MCA_pml", "ob1"),
            ("UCX_TLS", "self,sm"),
        ])
    }

    /// Replaces the limit of two minutes.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.time_limit = limit;
        self
    }

    /// The plain command, for a test that arranges the pipes itself.
    pub fn into_std(self) -> Command {
        self.command
    }

    /// Starts the command. Output goes to files, so a lingering descendant cannot block the test.
    #[track_caller]
    pub fn spawn(mut self) -> Running {
        let capture = || NamedTempFile::new().expect("a file for the command's output");
        let (stdout, stderr) = (capture(), capture());
        let share = |file: &NamedTempFile| {
            fs::File::options().append(true).open(file.path()).expect("the output file")
        };
        self.command.stdout(share(&stdout)).stderr(share(&stderr));
        let description = format!("{:?}", self.command);
        let child = match self.command.spawn() {
            Ok(child) => child,
            Err(error) => panic!("cannot start {description}: {error}"),
        };
        Running { child, description, stdout, stderr, time_limit: self.time_limit }
    }

    /// Runs to the end, whatever the exit status.
    #[track_caller]
    pub fn run(self) -> Outcome {
        self.spawn().wait()
    }

    /// Runs to the end, and demands exit status 0.
    #[track_caller]
    pub fn succeeds(self) -> Outcome {
        self.run().exited_with(0)
    }

    /// Runs to the end, and demands an orderly failure: not status 0, a signal or a Rust panic.
    #[track_caller]
    pub fn fails(self) -> Outcome {
        let outcome = self.run();
        let orderly = outcome.status.code().is_some_and(|code| code != 0)
            && !outcome.stderr.contains("panicked at");
        assert!(orderly, "expected an orderly failure\n{outcome}");
        outcome
    }
}

/// A started command. Dropping it before it ends kills its process group.
pub struct Running {
    child: Child,
    description: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    time_limit: Duration,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn child(&mut self) -> &mut Child {
        &mut self.child
    }

    /// What the command has written to standard output so far.
    pub fn stdout(&self) -> String {
        contents(&self.stdout)
    }

    /// What the command has written to standard error so far.
    pub fn stderr(&self) -> String {
        contents(&self.stderr)
    }

    /// Waits until either output stream contains `text`.
    #[track_caller]
    pub fn wait_for_output(&mut self, text: &str) {
        let seen = |running: &Self| (running.stdout() + &running.stderr()).contains(text);
        holds_within(self.time_limit, || seen(self) || self.has_ended());
        if !seen(self) {
            panic!("{text:?} was never printed\n{}", self.finish());
        }
    }

    /// Sends a signal, given by its number, to the command alone.
    pub fn signal(&self, number: i32) {
        kill_process(Pid::from_child(&self.child), named_signal(number)).expect("kill");
    }

    /// Sends a signal to the command's whole process group, as a terminal or a scheduler does.
    pub fn signal_group(&self, number: i32) {
        kill_process_group(Pid::from_child(&self.child), named_signal(number)).expect("kill");
    }

    /// Waits for the end, and panics past the time limit.
    #[track_caller]
    pub fn wait(mut self) -> Outcome {
        let ended = holds_within(self.time_limit, || self.has_ended());
        let outcome = self.finish();
        assert!(ended, "still running after {:?}\n{outcome}", self.time_limit);
        outcome
    }

    fn has_ended(&mut self) -> bool {
        self.child.try_wait().expect("wait").is_some()
    }

    fn stop(&mut self) -> ExitStatus {
        if !self.has_ended() {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.kill();
        }
        self.child.wait().expect("wait")
    }

    fn finish(&mut self) -> Outcome {
        let status = self.stop();
        let description = self.description.clone();
        Outcome { status, stdout: self.stdout(), stderr: self.stderr(), description }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop();
    }
}

fn named_signal(number: i32) -> Signal {
    Signal::from_named_raw(number).expect("a standard signal")
}

fn contents(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file.path()).expect("the output file")).into_owned()
}

/// How a command ended. `Display` shows the command, its status and its output.
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    description: String,
}

impl Outcome {
    #[track_caller]
    pub fn exited_with(self, code: i32) -> Self {
        assert!(self.status.code() == Some(code), "expected exit status {code}\n{self}");
        self
    }

    #[track_caller]
    pub fn killed_by(self, signal: i32) -> Self {
        assert!(self.status.signal() == Some(signal), "expected death by signal {signal}\n{self}");
        self
    }

    #[track_caller]
    pub fn stdout_has(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "expected {text:?} on stdout\n{self}");
        self
    }

    #[track_caller]
    pub fn stderr_has(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "expected {text:?} on stderr\n{self}");
        self
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LINES_SHOWN: usize = 60;
        writeln!(f, "command: {}\n{}", self.description, self.status)?;
        for (name, text) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            let hidden = text.lines().count().saturating_sub(LINES_SHOWN);
            match hidden {
                0 => writeln!(f, "--- {name}")?,
                _ => writeln!(f, "--- {name}, after {hidden} more lines")?,
            }
            text.lines().skip(hidden).try_for_each(|line| writeln!(f, "{line}"))?;
        }
        Ok(())
    }
}
