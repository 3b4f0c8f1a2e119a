//! The verdicts and the picture.

use rocsys_test_support::{Scratch, need};

use crate::made_up::{system, wide, write, write_merged};
use crate::workload::*;

const LEFT_OUT: &str = "Left out, for lack of counters or a ceiling: ";

fn tips_of<'a>(svg: &'a str, kernel: &str) -> Vec<&'a str> {
    let tips = svg.split("<title>").filter_map(|part| part.split_once("</title>"));
    tips.filter(|(tip, _)| tip.contains(kernel))
        .map(|(tip, _)| tip.split_once(": ").unwrap().1)
        .collect()
}

fn verdict_of(output: &str) -> String {
    let row = output.split("what bounds each kernel").nth(1).unwrap().lines().nth(3).unwrap();
    row.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn filters_do_not_move_a_kernels_points() {
    let input = need!(recorded("mixbench_MI200"));
    let scratch = Scratch::new();
    let [all, by_kernel, by_dispatch] = ["", "-k 1", "-d 5 162 163 164 165"].map(|filter| {
        analyze(&scratch, &input, &format!("-b 4 --roofline r.svg {filter}")).succeeds();
        scratch.read("r.svg")
    });
    let kernel = "HIP_vector_type&lt;float, 2u&gt;, 256, 8u, 512u&gt;";
    assert_eq!(tips_of(&all, kernel).len(), 3);
    assert_eq!(tips_of(&all, kernel), tips_of(&by_kernel, kernel));
    assert_eq!(tips_of(&all, kernel), tips_of(&by_dispatch, kernel));
    for label in ["HBM 1407 GB/s", "L2 4981 GB/s", "VALU F32 21056 GFLOP/s", "MFMA F64 41376"] {
        assert!(all.contains(label), "{label}");
    }
}

#[test]
fn a_verdict_names_the_nearest_ceiling_but_rests_on_no_value_above_it() {
    let (copying, mixed) = (need!(recorded("vcopy_MI200")), need!(recorded("mixbench_MI200")));
    let scratch = Scratch::new();
    let below = analyze(&scratch, &copying, "-b 4").succeeds();
    assert!(verdict_of(&below.stdout).contains("HBM bandwidth 864 1389 GB/s 62.2% below"));
    assert!(!below.stdout.contains("ABOVE") && below.stderr.is_empty());

    let above = analyze(&scratch, &mixed, "-b 4 -d 2").succeeds().stdout_has("ABOVE PEAK");
    let above = above.stderr_has("4.1.8 HBM Bandwidth is above its ceiling");
    assert!(
        verdict_of(&above.stdout)
            .ends_with("1446 1407 GB/s 102.8% none: slightly faster than the benchmark")
    );
    assert!(above.stdout.contains("doing less of that work") && !above.stdout.contains("wrong"));

    let unmeasured = analyze(&scratch, &need!(recorded("vcopy_MI100")), "-b 4").succeeds();
    assert!(verdict_of(&unmeasured.stdout).contains("1229 GB/s (nominal)"));
}

#[test]
fn a_value_far_above_a_measured_ceiling_or_just_above_a_nominal_one_is_called_suspect() {
    let scratch = Scratch::new();
    let check = |flags: &str, share: &str| {
        let output = analyze(&scratch, scratch.dir(), flags).succeeds();
        let output = output.stdout_has("a wrong ceiling or counter");
        let ending = format!("{share} none: the value is ABOVE THE CEILING");
        assert!(verdict_of(&output.stdout).ends_with(&ending), "{}", output.stdout);
    };
    // This launch asks for 655.36 GB/s of the L2 cache.
    write_merged(scratch.dir(), "");
    check("-b 4 -d 0 --specs-correction total_l2_chan:2.5", "102.4%");
    scratch.write("roofline.csv", "device,L2Bw\n0,600\n");
    check("-b 4 -d 0", "109.2%");
}

#[test]
fn only_the_blackwell_chip_whose_rates_are_published_has_nominal_tensor_ceilings() {
    let scratch = Scratch::new();
    let counters = [("sm__ops_path_tensor_src_bf16_dst_fp32.sum", 1_000_000)];
    write(&scratch.path("pmc_perf.csv"), &wide(&counters));
    let verdict = |architecture: &str| {
        let device = format!("gpu_arch:{architecture} cu_per_gpu:148");
        write(&scratch.path("sysinfo.csv"), &system(&device));
        verdict_of(&analyze(&scratch, scratch.dir(), "-b 4 -d 0").succeeds().stdout)
    };
    assert!(verdict("sm_100").contains("Tensor BF16 compute 1024000 2424832 GFLOP/s (nominal)"));
    assert!(verdict("sm_103").ends_with("unknown"));
}

#[test]
fn an_nvidia_workload_has_a_roofline_and_its_names_stay_text() {
    let scratch = Scratch::new();
    let counter = |name: &str| format!("smsp__sass_thread_inst_executed_op_{name}_pred_on.sum");
    let operations = ["fadd", "fmul", "ffma", "dadd", "dmul", "dfma"].map(counter).join(",");
    scratch.write("w/sysinfo.csv", "gpu_model,gpu_arch\nH100,sm_90\n");
    scratch.write(
        "w/roofline.csv",
        "device,HBMBw,L2Bw,FP32Flops,FP64Flops\n0,3000,6000,50000,25000\n",
    );
    scratch.write(
        "w/pmc_perf.csv",
        format!(
            "Dispatch_ID,Kernel_Name,GPU_ID,Start_Timestamp,End_Timestamp,dram__bytes_read.sum,\
             dram__bytes_write.sum,lts__t_bytes.sum,{operations}\n\
             0,=k<a&b>\x1b[2J,0,1000,2000,500000,500000,2000000,0,0,0,0,0,10000000\n"
        ),
    );
    let input = scratch.path("w");
    let ours = tables(analyze(&scratch, &input, "-b 4.1.9"));
    assert_eq!(ours[RATES][1], ["HBM Bandwidth", "1000.00", "GB/s", "3000.00"]);
    assert!(ours[TOP_KERNELS][1][0].starts_with("'=k<a&b>"));

    let shown = analyze(&scratch, &input, "--roofline r.svg").succeeds().stdout;
    assert!(verdict_of(&shown).ends_with("VALU F64 compute 20000 25000 GFLOP/s 80.0% bound by it"));
    // This workload has no counters of the tensor cores.
    assert!(shown.contains(&format!("{LEFT_OUT}VALU F16, Tensor F64, Tensor TF32")), "{shown}");
    let svg = scratch.read("r.svg");
    assert!(
        svg.contains("=k&lt;a&amp;b&gt;")
            && svg.contains("20.0 FLOPs per byte of HBM, 20000 GFLOP/s")
    );
    assert!(!shown.contains('\x1b') && !svg.contains('\x1b'));
}

#[test]
fn a_verdict_allows_for_work_that_was_not_held_against_a_ceiling() {
    let scratch = Scratch::new();
    for (name, verdict, left_out) in [
        ("vcopy_MI200", "below it, with room", None),
        ("vcopy_MI100", "below it; what is left out may bind", Some("compute.")),
        ("vcopy_MI300X_rocpd", "too little work, or what is left out", Some("HBM.")),
    ] {
        let shown = analyze(&scratch, &need!(recorded(name)), "-b 4").succeeds().stdout;
        assert!(verdict_of(&shown).ends_with(verdict), "{shown}");
        assert_eq!(shown.lines().find_map(|line| line.strip_prefix(LEFT_OUT)), left_out);
    }
}

#[test]
fn the_picture_gets_its_folder_and_never_replaces_another_kind_of_file() {
    let scratch = Scratch::new();
    let input = copy(&need!(recorded("vcopy_MI200")), &scratch, "w");
    analyze(&scratch, &input, "--roofline w/roofline.csv").fails().stderr_has("ends in .svg");
    assert!(scratch.read("w/roofline.csv").starts_with("device"));
    analyze(&scratch, &input, "--roofline a/r.svg --output-format txt --output-name b/t")
        .succeeds();
    assert!(
        scratch.read("a/r.svg").contains("<svg") && scratch.read("b/t.txt").contains("vecCopy")
    );
}

#[test]
fn the_picture_keeps_to_the_chosen_types_and_memory_levels() {
    let (input, scratch) = (need!(recorded("mixbench_MI200")), Scratch::new());
    let labels = [
        "VALU F32 2",
        "MFMA F32 4",
        "VALU F64 2",
        "MFMA BF16 1",
        "MFMA F16 1",
        "HBM 1407",
        "of L2",
    ];
    let drawn = |flags: &str| {
        analyze(&scratch, &input, &format!("-b 0 --roofline r.svg {flags}")).succeeds();
        let svg = scratch.read("r.svg");
        labels.map(|label| u8::from(svg.contains(label)))
    };
    assert_eq!(drawn("--kernel-names"), [1; 7]);
    assert_eq!(drawn("--roofline-data-type FP32"), [1, 1, 0, 0, 0, 1, 1]);
    assert_eq!(drawn("-R FP64 BF16 --mem-level HBM"), [0, 0, 1, 1, 0, 1, 0]);
    analyze(&scratch, &input, "--gui").fails().stderr_has("use --roofline FILE.svg");
}
