//! The Frida engine, with real Frida.

mod harmless;
mod killed;
mod recording;
mod refusals;

use rocsys_test_support::{Build, Cmd, Outcome, Running, Scratch, python_with, skip};
use serde_json::Value;
use std::{fs, io::Write, path::PathBuf, process::Stdio};

const SIGINT: i32 = 2;
const SIGKILL: i32 = 9;
const WORK: [&str; 3] = ["-l", "-R", "^(thrower|middle|catcher|red_zone|chooser|pushes)$"];

fn build(name: &str) -> Build {
    Build::cpp(format!("tests/frida/programs/{name}.cpp")).roctx()
}

/// `rocsys-instrument`, writing plainly named files into `out/`.
fn instrument(scratch: &Scratch) -> Option<Cmd> {
    if let Some(obstacle) = rocsys_attach_engine::yama::obstacle() {
        skip(&obstacle);
        return None;
    }
    let command = scratch.rocsys("rocsys-instrument").with_plain_names();
    Some(command.env("ROCSYS_OUTPUT_PATH", "out").env("ROCSYS_FRIDA_PYTHON", python_with("frida")?))
}

fn summary(scratch: &Scratch) -> Value {
    let outcome = scratch.rocsys("rocsys-trace").args(["summary", "--json", "out"]).succeeds();
    serde_json::from_str(&outcome.stdout).unwrap()
}

/// How many slices or kernels of that name the last attach recorded.
fn count(summary: &Value, name: &str) -> u64 {
    let all = ["regions", "kernels"].into_iter().flat_map(|key| summary[key].as_array().unwrap());
    all.filter(|it| it["name"] == name).map(|it| it["count"].as_u64().unwrap()).sum()
}

/// A program that says "ready", and ends when its input does.
struct Target {
    running: Running,
    lines: u32,
}

impl Target {
    fn start(command: Cmd) -> Self {
        let mut running = command.stdin(Stdio::piped()).spawn();
        running.wait_for_output("ready");
        Self { running, lines: 0 }
    }

    fn pid(&self) -> String {
        self.running.pid().to_string()
    }

    fn file(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.pid()).into()
    }

    /// Returns once the process is being recorded.
    fn attach(&self, command: Cmd) -> Running {
        let mut attached = command.args(["-p", &self.pid()]).spawn();
        attached.wait_for_output("recording process");
        attached
    }

    fn write(&mut self, text: &str) {
        writeln!(self.running.child().stdin.as_mut().unwrap(), "{text}").unwrap();
    }

    /// Has it do so many rounds, and waits for its answer.
    fn ask(&mut self, rounds: u32) {
        self.write(&rounds.to_string());
        self.lines += 1;
        self.running.wait_for_output(&format!("line {}:", self.lines));
    }

    /// The code and constants of its program, as they are in memory.
    fn image(&self) -> Vec<u8> {
        use std::os::unix::fs::FileExt;
        let program = fs::read_link(self.file("exe")).unwrap();
        let (memory, mut image) = (fs::File::open(self.file("mem")).unwrap(), Vec::new());
        for line in fs::read_to_string(self.file("maps")).unwrap().lines() {
            if line.ends_with(program.to_str().unwrap()) && !line.contains(" rw") {
                let mut bounds = line.split(['-', ' ']).map(|it| u64::from_str_radix(it, 16));
                let [start, end] = [(); 2].map(|()| bounds.next().unwrap().unwrap());
                let mut part = vec![0; (end - start) as usize];
                memory.read_exact_at(&mut part, start).unwrap();
                image.extend(part);
            }
        }
        assert!(!image.is_empty());
        image
    }

    fn end(mut self) -> Outcome {
        drop(self.running.child().stdin.take());
        self.running.wait()
    }
}

fn detach(attached: Running) -> Outcome {
    attached.signal_group(SIGINT);
    attached.wait().exited_with(0).stderr_has("detached from process")
}
