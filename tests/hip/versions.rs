//! The layout of any HIP is measured. Versions that do not exist are played by `fake_hip.c`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use rocsys_test_support::{Build, Cmd, Scratch, also_on_hip_7, need, query, rocm_path};

use crate::rig::{Rig, TIMES, WORK, assert_nothing_amiss, scenarios};

const CALLS: &str = "select count(*) from slice where category = 'rocm_hip_api'";
const KERNELS: &str = "
    select name, call, extract_arg(args, 'debug.grid_size'),
           extract_arg(args, 'debug.group_segment_size'), extract_arg(args, 'debug.stream_id')
    from work";
const WHOLE_KERNEL: &str = "promised()|hipLaunchKernel|(10,18,28)|48|1";

/// A scratch directory with a make-believe HIP, and a cache of layouts of its own.
struct Fake {
    scratch: Scratch,
    client: PathBuf,
    rocr: PathBuf,
}

impl Fake {
    fn new(variant: &str) -> Option<Self> {
        let fake = Self {
            scratch: Scratch::new(),
            client: Build::c("tests/hip/programs/fake_client.c").compile()?,
            rocr: Build::c("tests/hip/programs/fake_rocr.c").shared("libfake-rocr.so").compile()?,
        };
        fake.install(variant, "-Wl,--build-id")?;
        Some(fake)
    }

    fn install(&self, variant: &str, link_flag: &str) -> Option<()> {
        let build = Build::c("tests/hip/programs/fake_hip.c").shared("libamdhip64.so.9");
        let library = build.flags([&format!("-D{variant}"), link_flag]).compile()?;
        self.scratch.write("my hip/libamdhip64.so.9", fs::read(library).unwrap());
        Some(())
    }

    fn run(&self, steps: &[&str]) -> Cmd {
        let command = self.scratch.traced(&self.client).arg("./my hip/libamdhip64.so.9");
        command.args(steps).env("FAKE_ROCR", &self.rocr).env("ROCSYS_TMPDIR", self.scratch.dir())
    }

    fn measurements(&self) -> usize {
        self.scratch.read("my hip/libamdhip64.so.9.measured").lines().count()
    }

    fn cache_file(&self) -> PathBuf {
        let entries = |folder| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        let named =
            |path: &PathBuf, start| path.file_name().unwrap().to_str().unwrap().starts_with(start);
        let folder = entries(self.scratch.dir().to_owned()).find(|it| named(it, ".rocsys-"));
        entries(folder.unwrap()).find(|it| named(it, "hip-layout-")).unwrap()
    }
}

#[test]
fn a_hip_with_its_hooks_and_arguments_elsewhere_is_traced_in_full() {
    let fake = need!(Fake::new("SHIFTED"));
    let outcome = fake.run(&["10", "20"]).succeeds();
    assert_nothing_amiss(&outcome);
    let [_, times, kernels] = need!(query(fake.scratch.trace(), [WORK, TIMES, KERNELS]));
    assert_eq!(times.lines(), outcome.stdout.lines().collect::<Vec<_>>());
    assert_eq!(kernels.lines(), [WHOLE_KERNEL; 2]);
}

#[test]
fn arguments_that_were_not_all_found_are_not_shown() {
    let fake = need!(Fake::new("OPAQUE"));
    let run = fake.run(&["10"]).env("ROCSYS_STRICT", "ON").run();
    run.exited_with(3).stderr_has("their streams and sizes are missing");
    let [_, kernels] = need!(query(fake.scratch.trace(), [WORK, KERNELS]));
    assert_eq!(kernels.lines(), ["promised()|hipLaunchKernel|||0"]);
}

/// The library aborts if the tracer writes anywhere in the call's block.
#[test]
fn a_layout_that_is_not_found_is_left_alone_and_device_records_are_kept() {
    for (variant, cause) in [("SILENT", "does not report calls"), ("STUCK", "took more than 8 s")] {
        let fake = need!(Fake::new(variant));
        let outcome = fake.run(&["10", "20"]).env("ROCSYS_STRICT", "ON").run().exited_with(3);
        let [_, times, calls] = need!(query(fake.scratch.trace(), [WORK, TIMES, CALLS]));
        assert_eq!(times.lines(), outcome.stdout.lines().collect::<Vec<_>>());
        assert_eq!((times.lines().len(), calls.int()), (2, 0));
        outcome.stderr_has("libamdhip64.so.9 is not known").stderr_has(cause);
    }
}

#[test]
fn sixty_four_ranks_that_start_at_once_share_one_measurement() {
    let fake = need!(Fake::new("SHIFTED"));
    let start = |rank| {
        let command = fake.run(&["10"]).env("ROCSYS_OUTPUT_PREFIX", format!("{rank}/"));
        command.env("ROCSYS_STRICT", "ON").env("ROCSYS_USE_PROCESS_SAMPLING", "OFF").spawn()
    };
    for rank in (0..64).map(start).collect::<Vec<_>>() {
        rank.wait().exited_with(0).stderr_has("1 kernel");
    }
    assert_eq!(fake.measurements(), 1);
}

#[test]
fn another_build_under_the_same_name_is_measured_anew() {
    let fake = need!(Fake::new("PLAIN"));
    let mut expected = 0;
    for link_flag in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        for variant in ["PLAIN", "SHIFTED"] {
            need!(fake.install(variant, link_flag));
            (0..2).for_each(|_| assert_nothing_amiss(&fake.run(&["10"]).succeeds()));
            expected += 1;
            assert_eq!(fake.measurements(), expected, "{variant} {link_flag}");
        }
    }
}

#[test]
fn a_cache_file_that_cannot_be_trusted_or_written_only_costs_a_measurement() {
    let fake = need!(Fake::new("SHIFTED"));
    fake.run(&["10"]).succeeds();
    let (file, victim) = (fake.cache_file(), fake.scratch.write("victim", "precious"));
    let mut wrong = fs::read(&file).unwrap();
    wrong[0] ^= 1;
    let spoilers: [&dyn Fn(); 5] = [
        &|| fs::write(&file, &wrong).unwrap(),
        &|| {
            fs::write(&file, "short").unwrap();
            fs::set_permissions(&file, fs::Permissions::from_mode(0o400)).unwrap();
        },
        &|| symlink(&victim, &file).unwrap(),
        &|| _ = Cmd::new("mkfifo").arg(&file).succeeds(),
        &|| fs::create_dir(&file).unwrap(),
    ];
    for (spoil, measurements) in spoilers.into_iter().zip(2..) {
        fs::remove_file(&file).unwrap();
        spoil();
        assert_nothing_amiss(&fake.run(&["10"]).succeeds().stderr_has("1 kernel"));
        assert_eq!(fake.measurements(), measurements);
    }
    assert_eq!(fake.scratch.read("victim"), "precious");
}

#[test]
fn records_that_are_promised_and_never_given_are_counted() {
    let fake = need!(Fake::new("PLAIN"));
    fake.run(&["10", "0", "0"]).succeeds().stderr_has("2 GPU records still missing");
    let [_, kernels] = need!(query(fake.scratch.trace(), [WORK, KERNELS]));
    assert_eq!(kernels.lines(), [WHOLE_KERNEL]);
}

#[test]
fn a_record_that_ends_before_it_begins_is_left_out_as_a_loss() {
    let fake = need!(Fake::new("PLAIN"));
    let run = fake.run(&["10", "-50"]).env("ROCSYS_STRICT", "ON").run();
    run.exited_with(3).stderr_has("1 of the kernels and copies of fake_client are left out");
    let [_, durations] = need!(query(fake.scratch.trace(), [WORK, "select dur from work"]));
    assert_eq!(durations.lines(), ["10"]);
}

#[test]
fn waits_for_values_are_no_kernels_and_unknown_kinds_of_work_are_a_loss() {
    let fake = need!(Fake::new("PLAIN"));
    let waits = fake.run(&["10", "0x4501", "0x4502", "0x4503"]).succeeds();
    assert_nothing_amiss(&waits.stderr_has("1 kernel"));
    let run = fake.run(&["10", "0x4599"]).env("ROCSYS_STRICT", "ON").run();
    run.exited_with(3).stderr_has("1 kernel").stderr_has("a kind of GPU work");
}

#[test]
fn a_config_file_that_trusts_the_layout_still_opens() {
    let fake = need!(Fake::new("PLAIN"));
    let file = fake.scratch.write("old.cfg", "ROCSYS_TRUST_HIP_LAYOUT = true\n");
    let run = fake.run(&["10"]).env("ROCSYS_CONFIG_FILE", file).succeeds();
    run.stderr_has("1 kernel").stderr_has("the layout of any HIP is measured");
}

/// A scenario on a copy of the real HIP, under the name of one to come.
fn on_renamed_hip(rig: &Rig, names: &[&str]) -> Option<Cmd> {
    let renamed = rig.scratch.path("libamdhip64.so.9.0.1");
    let libraries = rocm_path()?.join("lib");
    fs::copy(libraries.join("libamdhip64.so"), &renamed).unwrap();
    let command = rig.preloading(&renamed, &scenarios()?).args(names).env("HIP_FILE", renamed);
    // The copy looks for its libraries beside itself, and then where the program says.
    let needed = ["libamd_comgr.so.2", "libhsa-runtime64.so.1", "libnuma.so.1", "libstdc++.so.6"];
    for name in needed {
        symlink(libraries.join(name), rig.scratch.path(name)).unwrap();
    }
    Some(command)
}

#[test]
fn a_selected_region_keeps_its_calls_and_kernels_whatever_hip_is_called() {
    let rig = need!(Rig::new());
    let command = need!(on_renamed_hip(&rig, &["steps"])).env("ROCSYS_SELECTED_REGIONS", "step");
    assert_nothing_amiss(&command.succeeds());
    let [_, kernels] = need!(query(rig.scratch.trace(), [WORK, "select dur, call from work"]));
    assert_eq!(kernels.lines(), ["1002|hipLaunchKernel"; 5]);
}
also_on_hip_7!(a_selected_region_keeps_its_calls_and_kernels_whatever_hip_is_called);

#[test]
fn without_a_layout_regions_and_pauses_still_keep_the_right_kernels() {
    let selected = ["1002"; 5];
    for (scenario, region, expected) in
        [("steps", "step", &selected[..]), ("pauses", "", &["1003", "1006", "20000000"])]
    {
        let rig = need!(Rig::new());
        let command = need!(on_renamed_hip(&rig, &["delete-hip", scenario]));
        let run = command.env("ROCSYS_SELECTED_REGIONS", region).succeeds();
        run.stderr_has("was replaced after it was loaded");
        let durations = "select dur from work order by dur";
        let [_, kernels, calls] = need!(query(rig.scratch.trace(), [WORK, durations, CALLS]));
        assert_eq!(kernels.lines(), expected);
        assert_eq!(calls.int(), 0);
    }
}
also_on_hip_7!(without_a_layout_regions_and_pauses_still_keep_the_right_kernels);
