//! The double itself, untraced: its log is what the other tests trust.

use rocsys_test_support::{Build, KfdDouble, Scratch, also_on_hip_7, need};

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
