//! What stays out of the files and messages of a run. Every secret here is made up.

use super::*;
use rocsys_trace_schema::{EventTypeId, Recording};
use std::{fs, path::Path};

const SCRIPT: &str = "/bin/true --password hunter01; /bin/true -u me:hunter02 -phunter03 -n 42; \
                      /bin/true -H 'X-Api-Key: hunter04' input.dat";
const VARIABLES: [(&str, &str); 5] = [
    ("CONFIG", r#"{"password":"hunter05"}"#),
    ("SLURM_JWT", "hunter06"),
    ("OMPI_ARGV", "--login hunter07"),
    ("ROCSYS_FRIDA_PYTHON", "https://me:hunter08@example.invalid/python"),
    ("OMP_PROC_BIND", "spread"),
];

/// The names and contents of all files below `directory`.
fn everything_in(directory: &Path) -> String {
    let describe = |entry: std::io::Result<fs::DirEntry>| {
        let path = entry.unwrap().path();
        let contents = match path.is_dir() {
            true => everything_in(&path),
            false => String::from_utf8_lossy(&fs::read(&path).unwrap()).into(),
        };
        format!("{}\n{contents}", path.file_name().unwrap().display())
    };
    fs::read_dir(directory).unwrap().map(describe).collect()
}

fn run_with_secrets(scratch: &Scratch, flags: &[&str]) -> String {
    scratch.write("input.dat", "");
    let run = scratch.launcher("rocsys-run").envs(VARIABLES).env("ROCSYS_VERBOSE", "1");
    let run = run.args(["--output-format", "proto", "rocpd", "chrome", "text"]).args(flags);
    let said = run.args(["--", "sh", "-c", SCRIPT, "hunter09"]).succeeds().stderr;
    said + &everything_in(&scratch.path("out"))
}

#[test]
fn no_file_name_file_or_message_has_a_secret() {
    let scratch = Scratch::new();
    let all = run_with_secrets(&scratch, &["--output-prefix", "%arg3%-"]);
    assert!(!all.contains("hunter"), "{:?}", all.lines().find(|line| line.contains("hunter")));
    for kept in [r#""OMP_PROC_BIND":"spread""#, "-p(left out) -n 42", "-H (left out) input.dat"] {
        assert!(all.contains(kept), "{kept}");
    }
}

#[test]
fn one_setting_records_everything_and_exports_keep_it() {
    let scratch = Scratch::new();
    let all = run_with_secrets(&scratch, &["--record-secrets"]);
    assert!((1..=9).all(|number| all.contains(&format!("hunter0{number}"))));
    assert_eq!(summary_json(&scratch, "out")["command"][3], "hunter09");
}

#[test]
fn what_an_older_release_recorded_stays_out_of_exports_unless_asked_for() {
    let scratch = Scratch::new();
    let command = vec!["app".to_owned(), "-phunter01".to_owned()];
    let environment = [("DB".to_owned(), "hunter02".to_owned())].into();
    let origin = Origin { command: command.clone(), environment, ..Origin::default() };
    let mut recorder =
        Recorder::new(File::create(scratch.path("old.rocsys")).unwrap(), origin).unwrap();
    let process = recorder.add_process(&Process { pid: 7, command, ..Process::default() });
    let thread = recorder.add_thread(&Thread { process, tid: 7, ..Thread::default() });
    recorder.instant(thread, 1, EventTypeId::MARK, "mark");
    recorder.finish(None).unwrap();
    assert_eq!(Recording::origin(scratch.path("old.rocsys")).unwrap().environment.len(), 1);

    for (setting, expected) in [("off", [false; 3]), ("on", [true; 3])] {
        let run =
            |line| trace_command(&scratch, line).env("ROCSYS_RECORD_SECRETS", setting).succeeds();
        run("export old.rocsys -o new/all.db");
        let (files, summary) =
            (everything_in(&scratch.path("new")), run("summary old.rocsys").stdout);
        let found =
            [files.contains("hunter01"), files.contains("hunter02"), summary.contains("hunter")];
        assert_eq!(found, expected);
    }
}
