//! PC samples in the JSON files that newer releases write in place of CSV files.

use rocsys_test_support::Scratch;
use serde_json::{Value, json};

fn sample(dispatch: u64, instruction: i64, stall_reason: Option<&str>) -> Value {
    let reason = stall_reason.unwrap_or("NONE");
    json!({"inst_index": instruction, "record": {
        "pc": {"code_object_id": 2, "code_object_offset": 64 + 4 * instruction},
        "dispatch_id": dispatch, "exec_mask": u64::MAX, "wave_issued": u8::from(stall_reason.is_none()),
        "inst_type": "ROCPROFILER_PC_SAMPLING_INSTRUCTION_TYPE_VALU",
        "snapshot": {"stall_reason": format!("ROCPROFILER_PC_SAMPLING_INSTRUCTION_NOT_ISSUED_REASON_{reason}")},
    }})
}

/// A process that ran `kernel` for 500 ns as its dispatch 1.
fn results(kernel: &str, samples: &[Value]) -> String {
    let info = json!({"dispatch_id": 1, "kernel_id": 7, "agent_id": {"handle": 40001}});
    let process = json!({
        "metadata": {"pid": 1},
        "buffer_records": {
            "kernel_dispatch": [{"start_timestamp": 1000, "end_timestamp": 1500, "dispatch_info": info}],
            "pc_sample_host_trap": [],
            "pc_sample_stochastic": samples,
        },
        "kernel_symbols": [{"kernel_id": 7, "formatted_kernel_name": kernel}],
        "strings": {
            "pc_sample_instructions": ["s_waitcnt vmcnt(0)", "v_add_f32 v0, v1, v2"],
            "pc_sample_comments": ["/src/a.hip:12", "/src/a.hip:13"],
        },
    });
    json!({"rocprofiler-sdk-tool": [process]}).to_string()
}

#[test]
fn a_workload_of_only_json_samples_has_kernels_and_hotspots_of_every_process() {
    let scratch = Scratch::new();
    let waiting = sample(1, 0, Some("WAITCNT"));
    let samples = [waiting.clone(), sample(1, 1, None), waiting.clone(), waiting];
    scratch.write("w/sysinfo.csv", "gpu_arch\ngfx942\n");
    scratch.write("w/100_ps_file_results.json", results("copy(float*)", &samples));
    scratch.write("w/101_ps_file_results.json", results("fill", &[sample(1, -1, None)]));
    let analyze =
        || scratch.rocsys("rocsys-compute").args(["analyze", "-p", "w", "--save-dfs", "t"]);
    assert_eq!(analyze().succeeds().stderr, "");
    assert!(scratch.read("t/0.1_Top_Kernels.csv").contains("\nfill,1,500.00,"));
    let hotspots = scratch.read("t/21.1_PC_Sampling.csv");
    let rows: Vec<&str> = hotspots.lines().skip(1).collect();
    assert_eq!(
        rows[0],
        "s_waitcnt vmcnt(0),/src/a.hip:12,3,60.00,0.00,WAITCNT 100.0%,copy(float*)"
    );
    assert!(rows.contains(&"code object 2 + 0x3c,,1,20.00,100.00,,fill"), "{hotspots}");
    assert_eq!(rows.len(), 3);

    let ranked =
        scratch.rocsys("rocsys-compute").args(["pc-samples", "w/100_ps_file_results.json"]);
    ranked.succeeds().stdout_has("copy(float*)").stdout_has("/src/a.hip:13");
    scratch.write("w/101_ps_file_results.json", &results("fill", &[])[..90]);
    analyze().fails().stderr_has("101_ps_file_results.json: ").stderr_has("cut off");
}
