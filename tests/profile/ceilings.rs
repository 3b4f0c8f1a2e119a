//! The ceilings' kernels, compiled by the real hiprtc and launched by the real HIP runtime. The
//! stand-in driver runs no code, so this checks everything but what the kernels achieve.

use rocsys_test_support::{KfdDouble, Scratch, need};

use crate::{RATES, analyze, column, profile, rows};

#[test]
fn a_ceiling_is_the_work_of_the_fastest_kernel_over_its_time() {
    let scratch = Scratch::new();
    let gpu = need!(KfdDouble::new(&scratch)).gpus(2);
    let gpu = gpu.kernel_ns("copy_2", 3_000_000).kernel_ns("copy_", 30_000_000);
    let run = need!(profile(&scratch, "vcopy_MI200"))
        .args(["-b", "4.1.8", "-p", "w", "--device", "1", "--", "true"])
        .on(&gpu)
        .succeeds();
    assert!(!run.stderr.contains("warning"), "{run}");
    let ceilings = rows(scratch.path("w/roofline.csv"));
    assert_eq!(column(&ceilings, "device"), ["1"]);
    let launches = gpu.kernels();
    assert!(launches.iter().all(|launch| launch.gpu == 1));
    assert_eq!(launches.iter().filter(|launch| launch.name.contains("MFMAF64")).count(), 101);

    let ceiling = |name: &str| ceilings[0][name].parse::<f64>().unwrap();
    // The events around a kernel may add to its time, but not as much as the slower kernels take.
    let [slower, fastest] = [30e6, 2.999e6].map(|ns| (4_u64 << 30) as f64 / ns);
    assert!((slower..fastest).contains(&ceiling("HBMBw")), "{ceilings:?}");
    assert!(ceiling("MFMAF64Flops") > 0.0 && ceiling("MFMAF8Flops") == 0.0);
    analyze(&scratch, "w", "out").succeeds();
    let peak = &rows(scratch.path("out").join(RATES))[0]["Peak (Empirical)"];
    assert_eq!(*peak, format!("{:.2}", ceiling("HBMBw")));
}

#[test]
fn the_kernels_compile_for_other_architectures() {
    for recording in ["vcopy_MI100", "vcopy_MI300X"] {
        let scratch = Scratch::new();
        let run = need!(profile(&scratch, recording))
            .args(["-b", "0", "-p", "w", "--", "true"])
            .on(&need!(KfdDouble::new(&scratch)))
            .env("KFD_DOUBLE_ROOT", need!(KfdDouble::two_kinds_of_gpu(&scratch)))
            .succeeds();
        // The double is a gfx90a, so the code gets as far as being refused by it.
        assert!(!run.stderr.contains("hiprtc"), "{run}");
        run.stderr_has("hipModuleLoadData failed");
    }
}
