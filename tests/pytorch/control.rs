//! `rocsys-control` on steps that lie between updates, and so have no beginning of their own.

use crate::{python, summary_of, with_program};
use rocsys_test_support::{Scratch, need};

#[test]
fn a_start_for_five_steps_gives_five_whether_the_run_was_recording_or_not() {
    let scratch = Scratch::new();
    let launcher = scratch.launcher("rocsys-run").args(["--start-paused", "--trace=off", "--"]);
    let mut running = with_program(launcher.arg(need!(python())), "until_quit.py").spawn();
    running.wait_for_output("ready");
    let start = |flags: &[&str]| {
        let command = scratch.rocsys("rocsys-control").arg("start").args(flags);
        command.args(["--timeout", "100s", "out"]).succeeds()
    };
    // The first has never recorded, the second has been stopped, and the last is recording.
    for is_recording in [false, false, true] {
        if is_recording {
            start(&[]);
        }
        let outcome = start(&["--steps", "5", "--wait"]);
        let file =
            outcome.stdout.lines().filter_map(|line| line.strip_prefix("Wrote ")).next_back();
        let steps = &summary_of(scratch.path(file.unwrap()))["steps"];
        assert_eq!(
            (&steps["source"], &steps["count"]),
            (&"optimizer".into(), &5.into()),
            "{steps}"
        );
    }
    scratch.write("quit", "");
    running.wait().exited_with(0);
}
