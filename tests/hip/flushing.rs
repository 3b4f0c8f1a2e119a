//! Finished work is reported while the program runs, and the program is none the worse for it.

use rocsys_test_support::{also_on_hip_7, need, query, wait_until};

use crate::rig::{Rig, TIMES, WORK, assert_nothing_amiss};

const SIGKILL: i32 = 9;

#[test]
fn kernels_that_were_never_synchronised_survive_a_kill() {
    let rig = need!(Rig::new());
    let mut run =
        need!(rig.scenario(&["unsynchronised", "on-a-stream", "many-streams", "hang"])).spawn();
    run.wait_for_output("hanging");
    wait_until("all kernels are in the recording", || {
        let summary =
            rig.scratch.rocsys("rocsys-trace").arg("summary").arg(rig.scratch.recording());
        let text = summary.run().stdout;
        text.lines().any(|line| line.starts_with("work(") && line.contains(" 750 "))
    });
    let pid = rig.gpu.kernels()[0].pid.to_string();
    rig.scratch.command("sh").args(["-c", "kill -KILL $0", &pid]).succeeds();
    run.wait().killed_by(SIGKILL).stderr_has("nothing lost");
    let [_, times] = need!(query(rig.scratch.trace(), [WORK, TIMES]));
    rig.assert_kernels_as_logged(&times, 750);
}
also_on_hip_7!(kernels_that_were_never_synchronised_survive_a_kill);

#[test]
fn flushing_the_default_stream_makes_no_stream_wait_for_another() {
    let rig = need!(Rig::new());
    let run = need!(rig.scenario(&["independent", "_exit"])).succeeds();
    run.stderr_has("2 kernels").stderr_has("1 GPU record still missing");
}
also_on_hip_7!(flushing_the_default_stream_makes_no_stream_wait_for_another);

#[test]
fn flushing_breaks_no_capture_and_touches_no_destroyed_stream() {
    let rig = need!(Rig::new());
    let command = need!(rig.scenario(&["slow-capture", "short-lived-streams"]));
    assert_nothing_amiss(&command.env("MALLOC_PERTURB_", "165").succeeds());
}
also_on_hip_7!(flushing_breaks_no_capture_and_touches_no_destroyed_stream);

#[test]
fn a_tool_that_takes_the_tracer_callback_is_a_loss_however_it_found_it() {
    for (scenario, cause) in
        [("roctracer", "which torch.profiler never does"), ("linked-tool", "another tool")]
    {
        let rig = need!(Rig::new());
        let run = need!(rig.scenario(&[scenario])).env("ROCSYS_STRICT", "ON").run();
        run.exited_with(3).stderr_has("missing from then on").stderr_has(cause);
    }
}
also_on_hip_7!(a_tool_that_takes_the_tracer_callback_is_a_loss_however_it_found_it);
