//! The four modes of upstream's `test_roctx.py`, with exact comparisons where it has loose ones.

use crate::harness::{DATABASE, FAILED, apply, as_upstream, database, validate};
use regex::Regex;
use rocsys_test_support::roctx_example::{MARKER_TABLE, MARKERS, legacy_table};
use rocsys_test_support::{Build, Cmd, KfdDouble, Scratch, data, need, query, repo_path};
use std::{fs, path::PathBuf};

const FORBIDDEN: &str = "### ERROR ###|unknown-hash=|address of faulting memory reference\
    |exiting with non-zero exit code|terminate called after throwing an instance\
    |calling abort.. in |Exit code: [1-9]";

struct Test {
    program: PathBuf,
    scratch: Scratch,
    gpu: KfdDouble,
}

impl Test {
    fn new() -> Option<Self> {
        let program = Build::hip("examples/roctx.hip").roctx().compile()?;
        let scratch = Scratch::new();
        let gpu = KfdDouble::new(&scratch)?;
        Some(Self { program, scratch, gpu })
    }

    fn tool(&self, name: &str) -> Cmd {
        self.scratch.rocsys(name)
    }

    /// Upstream's checks of the status and the output. Gives that output.
    fn step(&self, command: Cmd) -> String {
        let outcome = as_upstream(&self.scratch, command).on(&self.gpu).succeeds();
        let output = format!("{}{}", outcome.stdout, outcome.stderr);
        assert!(!Regex::new(FORBIDDEN).unwrap().is_match(&output), "{output}");
        output
    }

    fn check_markers(&self) {
        validate(&self.scratch, self.scratch.trace())
            .args(["--category", "rocm_marker_api", "--labels"])
            .args(MARKERS.map(|(label, _)| label))
            .arg("--counts")
            .args(MARKERS.map(|_| "1"))
            .arg("--depths")
            .args(MARKERS.map(|(_, depth)| depth.to_string()))
            .succeeds();
    }
}

#[test]
fn baseline() {
    let test = need!(Test::new());
    test.step(test.scratch.command(&test.program));
    assert_eq!(test.gpu.kernels().len(), 2);
    assert!(!test.scratch.path("out").exists());
}

#[test]
fn sys_run() {
    let test = need!(Test::new());
    test.step(test.tool("rocsys-run").arg("--").arg(&test.program));
    test.check_markers();
    assert!(test.scratch.read("out/wall_clock.txt").contains("|_hipKernelLaunch(int*)"));
    assert!(!test.scratch.path(DATABASE).exists());
}

#[test]
fn sampling() {
    let (test, folder) = (need!(Test::new()), need!(data("rocpd-rules")));
    let sample = test.tool("rocsys-sample").env("ROCPROFSYS_USE_ROCPD", "ON");
    test.step(sample.arg("--").arg(&test.program));
    let scratch = &test.scratch;

    test.check_markers();
    let [markers] = need!(query(scratch.trace(), [MARKER_TABLE]));
    assert_eq!(markers.lines(), legacy_table());

    let rules = ["validation", "sdk-metrics", "amd-smi"];
    let rules = rules.map(|name| folder.join(format!("roctx/{name}-rules.json")));
    apply(scratch, &rules).exited_with(0).stdout_has("33 passed, 0 failed\n");
    let ours = repo_path("validation-rules/rules/roctx.json");
    apply(scratch, &[folder.join("default-rules.json"), ours]).exited_with(0);
    validate(scratch, DATABASE).succeeds();
    apply(scratch, &[folder.join("roctx/validation-rules.variant.json")]).exited_with(0);

    let whole = fs::read(scratch.path(DATABASE)).unwrap();
    let query = "SELECT value FROM rocpd_metadata WHERE tag = 'uuid'";
    let suffix: String = database(scratch).query_row(query, [], |row| row.get(0)).unwrap();
    let damages = [
        ("DELETE FROM rocpd_kernel_dispatch$ WHERE id = 1", "expected 2, actual 1"),
        ("UPDATE rocpd_region$ SET end = start", "expected 0, actual 11"),
        ("DELETE FROM rocpd_pmc_event$ WHERE value = 55", "expected more than 5, actual 0"),
    ];
    for (rule, (damage, message)) in rules.iter().zip(damages) {
        database(scratch).execute(&damage.replace('$', &suffix), []).unwrap();
        apply(scratch, std::slice::from_ref(rule)).exited_with(FAILED).stdout_has(message);
        scratch.write(DATABASE, &whole);
    }
    scratch.write(DATABASE, &whole[..whole.len() / 2]);
    apply(scratch, &rules).exited_with(1).stderr_has("malformed");
}

#[test]
fn binary_rewrite() {
    let test = need!(Test::new());
    let rewritten = test.scratch.path("out/roctx.inst");
    fs::create_dir(test.scratch.path("out")).unwrap();
    let flags = ["-e", "-v", "2", "--instrument-loops", "--print-instrumented", "functions", "--"];
    let rewrite = test.tool("rocsys-instrument").arg("-o").arg(&rewritten).args(flags);
    let listing = test.step(rewrite.arg(&test.program));
    assert!(listing.contains("[main]["), "{listing}");
    test.step(test.tool("rocsys-run").arg("--").arg(&rewritten));
    assert_eq!(test.gpu.kernels().len(), 2);

    let [markers, main, callers, kernels] = need!(query(
        test.scratch.trace(),
        [
            "select count(*) from slice where category = 'rocm_marker_api'",
            "select name, depth from slice where category = 'host' order by ts, depth limit 2",
            "select distinct p.name from slice s join slice p on p.id = s.parent_id
             where s.name = 'roctxMark_GPU_workload'",
            "select count(*) from slice where name glob 'hipKernelLaunch*' and category != 'host'",
        ],
    ));
    assert_eq!(main.lines(), ["roctx.inst|0", "main|1"]);
    assert_eq!((markers.int(), callers.text(), kernels.int()), (11, "main", 2));
}
