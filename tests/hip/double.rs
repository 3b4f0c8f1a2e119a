//! The double itself, untraced: its log is what the other tests trust.

use rocsys_test_support::{Build, KfdDouble, Scratch, WorkKind, also_on_hip_7, need};

#[test]
fn logs_the_kernels_of_the_example_with_the_chosen_duration() {
    let program = need!(Build::hip("examples/roctx.hip").roctx().compile());
    let scratch = Scratch::new();
    let gpu = need!(KfdDouble::new(&scratch)).kernel_ns("other", 1).kernel_ns("Launch", 123_456);
    let outcome = scratch.command(program).on(&gpu).succeeds();
    assert!(!outcome.stderr.contains("kfd-double"), "{outcome}");
    let kernels = gpu.kernels();
    let logged: Vec<_> = kernels.iter().map(|k| (&*k.name, k.gpu, k.end_ns - k.begin_ns)).collect();
    assert_eq!(logged, [("_Z15hipKernelLaunchPi", 0, 123_456); 2]);
}
also_on_hip_7!(logs_the_kernels_of_the_example_with_the_chosen_duration);

#[test]
fn moves_data_through_pooled_memory_and_logs_sizes_and_directions() {
    let program = need!(Build::hip("tests/hip/programs/driver.hip").compile());
    let scratch = Scratch::new();
    let gpu = need!(KfdDouble::new(&scratch));
    let outcome = scratch.command(program).on(&gpu).succeeds();
    assert!(!outcome.stderr.contains("kfd-double"), "{outcome}");
    let [kernel] = &gpu.kernels()[..] else { panic!("{:?}", gpu.kernels()) };
    assert_eq!(
        (kernel.grid, kernel.block, kernel.shared_bytes, kernel.end_ns - kernel.begin_ns),
        ([64, 24, 2], [16, 8, 1], 512, 7000)
    );
    let log = gpu.log();
    let uploads = log.iter().filter(|it| it.kind == WorkKind::Copy && it.name == "HOST_TO_DEVICE");
    let uploads: Vec<_> = uploads.map(|it| (it.bytes, it.end_ns - it.begin_ns)).collect();
    assert_eq!(uploads, [(300_000, 1000 + 300_000 / 16); 2]);
}
also_on_hip_7!(moves_data_through_pooled_memory_and_logs_sizes_and_directions);
