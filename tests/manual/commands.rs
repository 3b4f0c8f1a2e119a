//! Runs the commands of each page in order, as its reader would.
//!
//! `reader/` and [`readers_directory`] stand in for the reader's programs, GPU and cluster.

use crate::pages;
use rocsys_test_support::{Build, Cmd, KfdDouble, Scratch, binary, data, python, repo_path, skip};
use std::{env, fs, os::unix::fs::symlink, thread};

/// How the commands begin that cannot run here.
const NOT_RUN: &[&str] = &[
    // These build or install, and other tests do the same with what has been built.
    "cargo install ",
    "scripts/",
    "python3 -m pip install ",
    // It waits for a browser, on a port that the machine may be using.
    "rocsys-trace open ",
    // It needs HIP 7.
    "rocsys-run -- sh -c 'exec env -u LD_PRELOAD ",
];

/// The id that the pages give to a running process.
const SHOWN_PID: &str = "4242";

/// Blocks marked `sh` hold only commands. In those marked `console`, each follows a prompt.
/// Those marked `sql` are for the database that the page has made.
fn script_of(page: &str) -> String {
    let mut script = String::new();
    for block in page.split("\n```").skip(1).step_by(2) {
        if let Some(commands) = block.strip_prefix("sh\n") {
            script += &format!("{commands}\n");
        }
        if let Some(query) = block.strip_prefix("sql\n") {
            script += &format!("sqlite3 -bail out/rocpd.db <<'END'\n{query}\nEND\n");
        }
        let Some(session) = block.strip_prefix("console") else { continue };
        assert!(session.starts_with("\n$ "), "a command without its prompt: {session}");
        for exchange in session.split("\n$ ").skip(1) {
            let (command, output) = exchange.split_once('\n').unwrap_or((exchange, ""));
            if let Some(file) = command.strip_prefix("cat ") {
                script += &format!("cat > {file} <<'END'\n{output}\nEND\n");
            } else if !NOT_RUN.iter().any(|start| command.starts_with(start)) {
                // `set -e` lets a list pass that fails before its last command.
                script += &format!("{{ {command}\n}} || exit\n");
            }
        }
    }
    match script.contains(SHOWN_PID) {
        true => format!("sleep 100 &\ntrap \"kill $!\" EXIT\n{}", script.replace(SHOWN_PID, "$!")),
        false => script,
    }
}

fn readers_directory(scratch: &Scratch) -> Option<Cmd> {
    let heat = Build::c("examples/heat.c").roctx().flags(["-lm"]).compile()?;
    for (name, file) in [
        ("app", heat.clone()),
        ("memcopy", heat.clone()),
        ("idle-gpu", Build::hip("examples/idle-gpu.hip").roctx().compile()?),
        ("train.py", repo_path("tests/manual/reader/train.py")),
        ("serve.py", repo_path("tests/manual/reader/serve.py")),
        ("loop.py", repo_path("tests/manual/reader/loop.py")),
        ("examples", repo_path("examples")),
        ("tests", repo_path("tests")),
        ("validation-rules", repo_path("validation-rules")),
    ] {
        symlink(file, scratch.path(name)).unwrap();
    }
    // A copy, since one page builds it again.
    fs::copy(heat, scratch.path("heat")).unwrap();
    let programs = [binary("rocsys-run"), python()?].map(|it| it.parent().unwrap().to_owned());
    let stand_ins = ["tests/manual/reader", "tests/profile"].map(repo_path);
    let system = env::var_os("PATH")?;
    let path = programs.into_iter().chain(stand_ins).chain(env::split_paths(&system));
    let shell = scratch.command("bash").on(&KfdDouble::new(scratch)?).with_mpi_on_this_host();
    let shell = shell.env("PATH", env::join_paths(path).ok()?);
    Some(shell.envs([("HOME", scratch.dir()), ("SCRATCH", scratch.dir())]))
}

/// Adds what the reader has from ROCm and from earlier runs on an AMD GPU.
fn with_amds_data(shell: Cmd, scratch: &Scratch) -> Option<Cmd> {
    let workload = data("compute/workloads/vcopy_MI300X/input")?;
    fs::create_dir_all(scratch.path("workloads/solver")).unwrap();
    for (name, file) in [
        ("buffer.bin", data("pc-sampling/buffer.bin")?),
        ("objects.csv", data("pc-sampling/code_objects.csv")?),
        ("workloads/solver/MI200", data("compute/workloads/vcopy_MI200/input")?),
        ("before", workload.clone()),
        ("after", data("compute/workloads/vcopy_MI300X_rocpd/input")?),
    ] {
        symlink(file, scratch.path(name)).unwrap();
    }
    let shell = shell.env("ROCPROFILER_METRICS_PATH", data("compute")?);
    let shell = shell.env("KFD_DOUBLE_ROOT", KfdDouble::two_kinds_of_gpu(scratch)?);
    Some(shell.env("REPLAY_WORKLOAD", workload).env("REPLAY_REPEATS", "1002"))
}

fn attaches(script: &str) -> bool {
    script.lines().any(|line| line.contains("rocsys-instrument") && line.contains(" -p "))
}

fn follow(script: &str) -> Option<()> {
    let scratch = Scratch::new();
    let mut shell = readers_directory(&scratch)?;
    if script.contains("rocsys-compute") || script.contains("--hw-counters") {
        shell = with_amds_data(shell, &scratch)?;
    }
    if let Some(obstacle) = rocsys_attach_engine::yama::obstacle().filter(|_| attaches(script)) {
        skip(&obstacle);
        return None;
    }
    for (name, file) in
        [("trace.json.gz", "h100-bert.json.gz"), ("traces-of-all-ranks", "two-ranks")]
    {
        if script.contains(name) {
            symlink(data(format!("traces/{file}"))?, scratch.path(name)).unwrap();
        }
    }
    shell.args(["-euxc", script]).succeeds();
    Some(())
}

#[test]
fn the_commands_shown_succeed() {
    let scripts = pages().into_iter().map(|(_, text)| script_of(&text));
    let scripts: Vec<_> = scripts.filter(|script| !script.is_empty()).collect();
    assert!(scripts.len() >= 20, "only {} pages show commands", scripts.len());
    // Some pages spend most of their time waiting.
    thread::scope(|scope| {
        for share in scripts.chunks(scripts.len().div_ceil(3)) {
            // A skip is counted under the name of its thread.
            let named = thread::Builder::new().name("the_commands_shown_succeed".into());
            let run = move || share.iter().for_each(|script| _ = follow(script));
            named.spawn_scoped(scope, run).unwrap();
        }
    });
}
