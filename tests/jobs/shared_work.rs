//! The results that ranks leave, and summaries that the processes of a launcher share.

use crate::{MPICH, Mpi, OPEN_MPI, trace_command};
use rocsys_test_support::{Build, Cmd, KfdDouble, Scratch, binary, need};
use std::{fs, os::unix::fs::PermissionsExt};

const SUMMARY: &str = "summary out --json";
const RESULTS: &str = "out/.results";

/// Records four ranks, with samples, of which rank 2 is late.
fn record_chain(scratch: &Scratch) -> Option<()> {
    let program = OPEN_MPI.build("mpicc", "chain.c").roctx().compile()?;
    let job = OPEN_MPI.traced(scratch, 4)?.env("ROCSYS_TIME_OUTPUT", "OFF");
    job.env("ROCSYS_USE_SAMPLING", "ON").arg(program).succeeds();
    Some(())
}

fn results(scratch: &Scratch) -> Vec<String> {
    let files = fs::read_dir(scratch.path(RESULTS)).into_iter().flatten();
    let mut names = Vec::from_iter(files.map(|it| it.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}

fn remove_results(scratch: &Scratch) {
    fs::remove_dir_all(scratch.path(RESULTS)).unwrap();
}

/// The summary from the recordings alone. The results are put back afterwards.
fn without_results(scratch: &Scratch, line: &str) -> String {
    fs::rename(scratch.path(RESULTS), scratch.path("aside")).unwrap();
    let summary = trace_command(scratch, line).succeeds().stdout;
    fs::rename(scratch.path("aside"), scratch.path(RESULTS)).unwrap();
    summary
}

fn launched(mpi: Mpi, scratch: &Scratch, processes: u32, line: &str) -> Option<Cmd> {
    Some(mpi.run(scratch, processes)?.arg(binary("rocsys-trace")).args(line.split(' ')))
}

/// One task of a step of Slurm's, so that a test chooses which run and in which order.
fn task(scratch: &Scratch, [index, count]: [u32; 2], line: &str) -> Cmd {
    let place = [("SLURM_PROCID", index), ("SLURM_NTASKS", count), ("SLURM_STEP_ID", 0)];
    trace_command(scratch, line).envs(place.map(|(name, number)| (name, number.to_string())))
}

#[test]
fn a_launcher_gives_the_summary_and_the_report_of_one_process() {
    let scratch = Scratch::new();
    need!(record_chain(&scratch));
    assert_eq!(results(&scratch), [0, 1, 2, 3].map(|rank| format!("recording-{rank}.summary")));
    let [json, text] = [SUMMARY, "summary out --all"].map(|it| without_results(&scratch, it));
    assert!(text.contains("Rank 2 is late"), "{text}");
    let shared = need!(launched(OPEN_MPI, &scratch, 2, SUMMARY)).succeeds();
    assert_eq!(shared.stderr_has("stored results of 4 of 4 recordings").stdout, json);

    remove_results(&scratch);
    trace_command(&scratch, "report out -o alone.html").succeeds();
    assert_eq!(results(&scratch), [""; 0]);
    for (mpi, processes) in [(OPEN_MPI, 3), (MPICH, 6)] {
        assert_eq!(
            need!(launched(mpi, &scratch, processes, "summary out --all")).succeeds().stdout,
            text
        );
        need!(launched(mpi, &scratch, processes, "report out -o shared.html")).succeeds();
        assert_eq!(scratch.read("shared.html"), scratch.read("alone.html"));
        let left = results(&scratch);
        assert!(left.contains(&"recording-3.pictures".into()), "{left:?}");
        assert!(left.iter().all(|name| name.starts_with("recording-")), "{left:?}");
        // Now it is certain that all results are there in time.
        need!(launched(mpi, &scratch, processes, "report out -o shared.html")).succeeds();
        assert_eq!(scratch.read("shared.html"), scratch.read("alone.html"));
        remove_results(&scratch);
    }
    let one_rank = "summary out --rank 2";
    let expected = trace_command(&scratch, one_rank).succeeds().stdout;
    assert_eq!(task(&scratch, [1, 2], one_rank).succeeds().stdout, expected);
}

#[test]
fn the_first_process_makes_up_for_the_others_and_they_fail_without_it() {
    let scratch = Scratch::new();
    need!(record_chain(&scratch));
    remove_results(&scratch);
    let expected = trace_command(&scratch, SUMMARY).succeeds().stdout;

    let impatient = format!("{SUMMARY} --launch-timeout 0");
    let lone = task(&scratch, [1, 2], &impatient).run().exited_with(2);
    assert_eq!(lone.stderr_has("process 0, but that has not started on out").stdout, "");
    assert_eq!(results(&scratch), ["recording-2.summary", "recording-3.summary"]);
    // Of these three, the last never starts.
    let first = task(&scratch, [0, 3], &impatient).succeeds();
    assert_eq!(first.stderr_has("stored results of 2 of 4 recordings").stdout, expected);
    assert_eq!(task(&scratch, [1, 3], &impatient).succeeds().stdout, "");
    task(&scratch, [1, 3], &impatient).run().exited_with(2);
    // Process 0 has not answered another question, nor is its answer of long ago of any use.
    task(&scratch, [2, 3], "summary out --all --launch-timeout 0").run().exited_with(2);
    let is_token = |name: &String| name.starts_with("launch-");
    let token = results(&scratch).into_iter().find(is_token).unwrap();
    let file = fs::File::open(scratch.path(RESULTS).join(token)).unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
    task(&scratch, [2, 3], &impatient).run().exited_with(2);
    task(&scratch, [0, 2], SUMMARY).succeeds();
    assert_eq!(results(&scratch).into_iter().filter(is_token).count(), 1);

    // None of these is one of several processes with one question.
    let in_script =
        task(&scratch, [0, 8], SUMMARY).env_remove("SLURM_STEP_ID").env("ENVIRONMENT", "BATCH");
    let in_container = trace_command(&scratch, SUMMARY).envs([("RANK", "3"), ("WORLD_SIZE", "8")]);
    let alone = task(&scratch, [1, 2], SUMMARY).arg("--alone");
    for command in [in_script, in_container, alone, task(&scratch, [0, 1], SUMMARY)] {
        let outcome = command.succeeds();
        assert_eq!((&outcome.stdout, &*outcome.stderr), (&expected, ""));
    }
    task(&scratch, [1, 4], "summary out/recording-1.rocsys").succeeds().stdout_has("MPI_Recv");
}

#[test]
fn a_result_is_used_only_for_the_recording_and_the_options_that_it_was_made_from() {
    let scratch = Scratch::new();
    need!(record_chain(&scratch));
    let check = |line: &str, used: u32| {
        let outcome = task(&scratch, [0, 2], line).succeeds();
        let outcome = outcome.stderr_has(&format!("stored results of {used} of"));
        assert_eq!(outcome.stdout, without_results(&scratch, line));
    };
    check(SUMMARY, 4);
    check("summary out --json --step read", 0);
    let one_thread = "summary out --json --thread 0";
    let with_results = trace_command(&scratch, one_thread).succeeds().stdout;
    assert_eq!(with_results, without_results(&scratch, one_thread));

    // One byte of a recording changes, and neither its length nor its time.
    let path = scratch.path("out/recording-2.rocsys");
    let (mut bytes, time) =
        (fs::read(&path).unwrap(), path.metadata().unwrap().modified().unwrap());
    let name = bytes.windows(4).rposition(|it| it == b"read").unwrap();
    bytes[name] = b'l';
    fs::write(&path, bytes).unwrap();
    fs::File::open(&path).unwrap().set_modified(time).unwrap();
    check(SUMMARY, 3);
    scratch.write("out/.results/recording-0.summary", "");
    check(SUMMARY, 2);

    // A second job replaces the recordings, and leaves the results of the first.
    let program = need!(OPEN_MPI.build("mpicc", "chain.c").roctx().compile());
    let job = need!(OPEN_MPI.traced(&scratch, 4)).env("ROCSYS_TIME_OUTPUT", "OFF");
    job.env("ROCSYS_RANK_RESULTS", "OFF").arg(program).succeeds();
    check(SUMMARY, 0);
}

#[test]
fn where_nothing_can_be_written_the_first_process_does_all_the_work() {
    let scratch = Scratch::new();
    need!(record_chain(&scratch));
    remove_results(&scratch);
    let expected = trace_command(&scratch, SUMMARY).succeeds().stdout;
    let set_mode = |mode| fs::set_permissions(scratch.path("out"), PermissionsExt::from_mode(mode));
    set_mode(0o555).unwrap();
    let [second, first] =
        [1, 0].map(|index| task(&scratch, [index, 2], SUMMARY).unprivileged().succeeds());
    set_mode(0o755).unwrap();
    assert_eq!(second.stderr_has("process 0 does all the work").stdout, "");
    assert_eq!(first.stdout, expected);
}

#[test]
fn ranks_that_share_a_gpu_are_read_together_and_those_with_their_own_are_not() {
    let program = need!(Build::hip("tests/jobs/programs/steps.hip").roctx().compile());
    let scratch = Scratch::new();
    let gpus = need!(KfdDouble::new(&scratch)).gpus(2);
    for (devices, used) in [(["0", "1"], 2), (["0", "0"], 0)] {
        for (rank, device) in ["0", "1"].into_iter().zip(devices) {
            let place = [("PMI_RANK", rank), ("PMI_SIZE", "2"), ("HIP_VISIBLE_DEVICES", device)];
            let run =
                scratch.rocsys("rocsys-run").args(["-o", "out", "--trace=off", "--"]).arg(&program);
            run.env("ROCSYS_TIME_OUTPUT", "OFF").envs(place).on(&gpus).succeeds();
        }
        let outcome = task(&scratch, [0, 2], SUMMARY).succeeds();
        let outcome = outcome.stderr_has(&format!("stored results of {used} of 2"));
        assert_eq!(outcome.stdout, without_results(&scratch, SUMMARY));
    }
}
