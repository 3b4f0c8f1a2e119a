//! `rocsys-compute pc-samples`.

use std::fs::{self, File};
use std::io::Write;

use rocsys_test_support::{Cmd, Scratch, binary, data, need};

use crate::buffer::Buffer;

const RAW: [&str; 4] = ["--arch", "gfx942", "--method", "host_trap"];
const HEADER: &str = "Sample_Timestamp,Exec_Mask,Dispatch_Id,Instruction,Instruction_Comment,\
    Correlation_Id,Wave_Issued_Instruction,Instruction_Type,Stall_Reason,Wave_Count\n";

fn pc_samples(scratch: &Scratch) -> Cmd {
    scratch.rocsys("rocsys-compute").arg("pc-samples")
}

fn squeezed(text: &str) -> String {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}

#[test]
fn records_match_those_of_amds_parser() {
    let (folder, scratch) = (need!(data("pc-sampling")), Scratch::new());
    for (arch, method, expected, counts) in [
        ("gfx90a", "host_trap", "gfx9_host_trap.csv", "0 invalid, 17 with no dispatch"),
        ("gfx942", "stochastic", "gfx9_stochastic.csv", "47 invalid"),
        ("gfx950", "stochastic", "gfx950_stochastic.csv", "47 invalid"),
        ("gfx1100", "host_trap", "gfx11_host_trap.csv", "0 invalid, 17 with no dispatch"),
    ] {
        pc_samples(&scratch)
            .arg(folder.join("buffer.bin"))
            .args(["--arch", arch, "--method", method, "--records", "out.csv", "--code-objects"])
            .arg(folder.join("code_objects.csv"))
            .succeeds()
            .stdout_has(&format!("512 samples: {counts}"));
        assert!(
            scratch.read("out.csv") == fs::read_to_string(folder.join(expected)).unwrap(),
            "{expected}"
        );
    }
}

#[test]
fn a_damaged_buffer_gives_the_offset_and_the_records_before_it() {
    type Damage = fn(&mut Buffer);
    let cases: [(Damage, &str); 5] = [
        (|buffer| _ = buffer.slot([3; 8]), "bad tag 3"),
        (|buffer| _ = buffer.dispatch(0, [0, 0, 0], 2), "queue size of 0"),
        (|buffer| _ = buffer.batch(0, 2).sample(0, 0), "announces 2 samples, but only 1"),
        (|buffer| _ = buffer.batch(0, u64::MAX), "announces 18446744073709551615"),
        (|buffer| buffer.0.extend([5; 10]), "partial: 10 of"),
    ];
    for (damage, message) in cases {
        let (mut buffer, scratch) = (Buffer::default(), Scratch::new());
        buffer.dispatch(0, [0, 0, 4], 1).batch(0, 2).sample(16, 0).sample(16, 0);
        damage(&mut buffer);
        pc_samples(&scratch)
            .arg(scratch.write("raw", &buffer.0))
            .args(RAW)
            .args(["--records", "out.csv"])
            .fails()
            .stderr_has("byte offset 256")
            .stderr_has(message)
            .stdout_has("2 samples: 0 invalid");
        assert_eq!(scratch.read("out.csv").lines().count(), 3);
    }
}

#[test]
fn a_batch_larger_than_memory_streams() {
    const SAMPLES: u64 = 4 << 20;
    let (scratch, mut buffer) = (Scratch::new(), Buffer::default());
    let mut file = File::create(scratch.path("raw")).unwrap();
    file.write_all(&buffer.dispatch(0, [0, 0, 4], 1).batch(0, SAMPLES).0).unwrap();
    file.set_len((SAMPLES + 2) * 64).unwrap();
    scratch
        .command("sh")
        .args(["-c", "ulimit -v 100000 && exec \"$0\" pc-samples raw \"$@\""])
        .arg(binary("rocsys-compute"))
        .args(RAW)
        .succeeds()
        .stdout_has("4194304 samples: 0 invalid, 0 with no dispatch");
}

#[test]
fn records_do_not_overwrite_the_input() {
    let scratch = Scratch::new();
    scratch.write("raw", "precious");
    pc_samples(&scratch)
        .args(["raw", "--records", "./raw"])
        .args(RAW)
        .fails()
        .stderr_has("overwrite");
    assert_eq!(scratch.read("raw"), "precious");
}

fn stochastic_run(scratch: &Scratch) {
    let row = |dispatch: u32, instruction: &str, line: u32, issued: u32, reason: &str| {
        format!(
            "150,1,{dispatch},\"{instruction}\",/src/a.hip:{line},1,{issued},\
             ROCPROFILER_PC_SAMPLING_INSTRUCTION_TYPE_VALU,\
             ROCPROFILER_PC_SAMPLING_INSTRUCTION_NOT_ISSUED_REASON_{reason},4\n"
        )
    };
    let rows = [
        row(1, "s_waitcnt vmcnt(0)", 7, 0, "WAITCNT").repeat(2),
        row(2, "s_waitcnt vmcnt(0)", 7, 0, "WAITCNT"),
        row(2, "v_add v0, v1", 7, 1, "OTHER_WAIT"),
        row(2, "v_add v0, v1", 7, 0, "ALU_DEPENDENCY"),
        row(3, "s_endpgm", 9, 1, "OTHER_WAIT").repeat(2),
        row(0, "", 9, 0, "WAITCNT"),
    ];
    scratch.write("7_pc_sampling_stochastic.csv", HEADER.to_owned() + &rows.concat());
    scratch.write(
        "7_kernel_trace.csv",
        "Dispatch_Id,Kernel_Name,Start_Timestamp,End_Timestamp\n\
         1,\"add(int, int)\",100,140\n2,\"add(int, int)\",140,160\n3,end,160,200\n",
    );
}

#[test]
fn kernels_are_named_by_the_trace_beside_the_samples() {
    let scratch = Scratch::new();
    stochastic_run(&scratch);
    let run = pc_samples(&scratch).arg("7_pc_sampling_stochastic.csv").succeeds();
    let expected = "== add(int, int)\n5 samples, 62.5% of the valid ones\n\
        Issued: 1 (20.0%): VALU 20.0%\nStalled: 4 (80.0%): WAITCNT 60.0%, ALU_DEPENDENCY 20.0%\n";
    let report = squeezed(&run.stdout);
    for part in [
        "8 samples: 0 invalid, 1 with no dispatch\n",
        expected,
        "3 60.0% 0.0% s_waitcnt vmcnt(0) a.hip:7 WAITCNT 100.0%\n\
         2 40.0% 50.0% v_add v0, v1 a.hip:7 ALU_DEPENDENCY 50.0%\n",
        "5 100.0% 20.0% /src/a.hip:7 WAITCNT 60.0%, ALU_DEPENDENCY 20.0%\n",
    ] {
        assert!(report.contains(part), "no {part} in {report}");
    }
    assert_eq!(run.stderr, "");
    pc_samples(&scratch)
        .args(["7_pc_sampling_stochastic.csv", "--by", "dispatch", "--top", "1"])
        .succeeds()
        .stdout_has("== Dispatch 2: add(int, int)\n3 samples")
        .stdout_has("3 more kernels or dispatches");
}

#[test]
fn a_kernel_without_a_name_is_shown_by_its_dispatch() {
    let scratch = Scratch::new();
    stochastic_run(&scratch);
    scratch.write("7_kernel_trace.csv", "Dispatch_Id,Kernel_Name\n2,\n");
    let run = pc_samples(&scratch).arg("7_pc_sampling_stochastic.csv").succeeds();
    run.stdout_has("== Dispatch 2\n3 samples");
}

#[test]
fn code_objects_read_the_same_from_a_spreadsheet() {
    let (mut buffer, scratch) = (Buffer::default(), Scratch::new());
    buffer.dispatch(0, [0, 0, 4], 1).batch(0, 1).sample(0x7f00_0000_1010, 0);
    scratch.write("objects.csv", "Base addresses\nID;Base;Size\n7,00;1,39637976731648E+14;0x400\n");
    pc_samples(&scratch)
        .arg(scratch.write("raw", &buffer.0))
        .args(RAW)
        .args(["--code-objects", "objects.csv"])
        .succeeds()
        .stdout_has("code object 7 + 0x10");
}

#[test]
fn a_cut_off_csv_file_is_reported_up_to_the_cut() {
    let scratch = Scratch::new();
    stochastic_run(&scratch);
    let whole = scratch.read("7_pc_sampling_stochastic.csv");
    scratch.write("cut.csv", &whole[..whole.len() - 20]);
    pc_samples(&scratch).arg("cut.csv").fails().stderr_has("line 9").stdout_has("7 samples: ");
}

#[test]
fn real_rocprofv3_files_are_read() {
    let (folder, scratch) = (need!(data("rocprofv3")), Scratch::new());
    for (file, first_line) in [
        ("pc_sampling_host_trap.csv", "79 samples"),
        ("pc_sampling_host_trap_debug.csv", "21 samples"),
        ("pc_sampling_stochastic_debug.csv", "97 samples"),
    ] {
        // The kernel trace in that folder is of another run.
        let run = pc_samples(&scratch).arg(folder.join(file)).succeeds().stderr_has("another run");
        assert!(run.stdout.starts_with(first_line), "{run}");
    }
}
