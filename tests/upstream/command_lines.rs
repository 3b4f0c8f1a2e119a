//! Each flag and value in the `--help` of upstream's commands works, or says that it has no effect.

use rocsys_test_support::{Build, Cmd, Outcome, Scratch, binary, need};
use serde_json::Value;

/// The flags of `-run` and `-sample`, each with the settings that it must give.
const LAUNCHER: &[(&str, &str)] = &[
    ("--monochrome --debug --log-level warn", "DEBUG=true LOG_LEVEL=warn MONOCHROME=true"),
    ("-v 2 -o dir pre", "OUTPUT_PATH=dir OUTPUT_PREFIX=pre VERBOSE=2"),
    ("-T false -P true", "PROFILE=true TRACE=false"),
    ("--flat-profile --profile-format console", "FLAT_PROFILE=true COUT_OUTPUT=true"),
    ("--output-format rocpd,txt", "TRACE=false USE_ROCPD=true TEXT_OUTPUT=true"),
    ("-S cputime realtime -f 9", "SAMPLING_CPUTIME=true SAMPLING_REALTIME=true SAMPLING_FREQ=9"),
    ("-H -D --cpus 0 2-3 --gpus 1", "CPU_FREQ_ENABLED=true SAMPLING_CPUS=0,2-3 SAMPLING_GPUS=1"),
    ("-w 1 -d 2", "TRACE_DELAY=1 SAMPLING_DELAY=1 TRACE_DURATION=2 SAMPLING_DURATION=2"),
    ("--trace-wait 1 --trace-duration 2", "TRACE_DELAY=1 TRACE_DURATION=2"),
    ("--sampling-wait 1 --sampling-duration 2 -t 0 3", "SAMPLING_DELAY=1 SAMPLING_TIDS=0,3"),
    ("--cputime 5 1 0 --realtime 7", "SAMPLING_CPUTIME_TIDS=0 SAMPLING_REALTIME_FREQ=7"),
    ("--process-freq 5 --process-wait 1 --process-duration 2", "PROCESS_SAMPLING_DURATION=2"),
    ("--trace-file t.proto -i false", "PERFETTO_FILE=t.proto SAMPLING_INCLUDE_INLINES=false"),
    ("-I all mutex-locks rw-locks spin-locks", "USE_OMPT=true TRACE_THREAD_SPIN_LOCKS=true"),
    ("-E kokkosp mpip ompt rcclp amd-smi rocm", "USE_KOKKOSP=false USE_ROCM=false"),
    ("-I roctracer", "USE_ROCM=true"),
    ("-E roctracer rocm-smi", "USE_ROCM=false USE_AMD_SMI=false"),
    ("-C PAPI_TOT_CYC perf::CS", "PAPI_EVENTS=PAPI_TOT_CYC,perf::CS"),
    ("--gpu=temp --cpu=50 --parallel=mpi", "AMD_SMI_METRICS=temp SAMPLING_FREQ=50 USE_OMPT=false"),
    ("--rocm=hip,marker", "ROCM_DOMAINS=hip_runtime_api,marker_api"),
    ("--gpu usage,memory --cpu 50", "AMD_SMI_METRICS=busy,mem_usage SAMPLING_FREQ=50"),
    ("--rocm kernels,mem", "ROCM_DOMAINS=kernel_dispatch,memory_copy"),
    ("--parallel omp,mpip", "USE_OMPT=true USE_MPIP=true USE_KOKKOSP=false"),
    ("--disable-categories rccl", "DISABLE_CATEGORIES=rccl"),
    ("--rank-filter-id MY_RANK --rank-filter-output 1", "RANK_FILTER_ID=MY_RANK"),
    ("--use-perfetto off --use-rocm-smi off", "TRACE=false USE_AMD_SMI=false"),
    ("--preset=balanced", "SAMPLING_FREQ=50"),
    ("-f 7 --balanced", "SAMPLING_FREQ=7 PROFILE=true"),
    ("--detailed", "SAMPLING_CPUS=all"),
    ("--profile-only", "TRACE=false FLAT_PROFILE=true"),
    ("--profile-mpi", "USE_AMD_SMI=false"),
    ("--workload-trace", "USE_ROCPD=true"),
    ("--sys-trace --runtime-trace --trace-gpu --trace-hpc --trace-openmp", "USE_OMPT=true"),
];

const LAUNCHER_WITHOUT_EFFECT: &[&str] = &[
    "-L",
    "-l app",
    "--fork",
    "--ci",
    "--mode trace",
    "--periods 1:2 3:4",
    "--trace-periods 1:2:3:cputime",
    "--trace-clock-id 2",
    "--trace-buffer-size 1024",
    "--trace-fill-policy ring_buffer",
    "--profile-diff dir pre",
    "--sample-overflow PERF_COUNT_HW_INSTRUCTIONS 1000",
    "--hsa-interrupt 0",
    "-G SQ_WAVES",
    "--ai-nics all",
    "-I roctx",
    "-E rocprofiler",
    "--rocm=hsa",
    "--gpu=xgmi",
    "--parallel=ucx",
    "--use-roctx off",
    "--use-causal",
    "--trace-unified-memory",
    "--use-unified-memory-profiling",
    "--rocm-domains hip_api kfd_page_fault rocshmem_api",
    "--disable-categories device_jpeg_activity ucx",
    "--kill-delay 1",
    "--perfetto-backend system",
    "--papi-multiplexing",
    "--timemory-components wall_clock peak_rss",
];

/// Each with a part of what it must print.
const AVAIL: &[(&str, &str)] = &[
    ("--categories rocprofsys --brief --description", "ROCSYS_SAMPLING_FREQ"),
    ("-c settings::backend", "ROCSYS_USE_MPIP"),
    ("--print-settings --advanced --monochrome -A --alphabetical", "ROCSYS_TRACE"),
    ("--csv true --brief=true -d false -r ^TRACE$", "Setting,Value\nROCSYS_TRACE,true\n"),
    ("--csv -b ^TRACE$", "Setting,Value\nROCSYS_TRACE,true\n"),
    ("--csv --csv-separator ; -bi -R SAMPLING", "ROCSYS_USE_SAMPLING;false"),
    ("--print-components -M", "| `wall_clock` |"),
    ("--components --description --brief", "The share of a thread's samples"),
    ("--print-hw-counters", "PAPI_TOT_CYC"),
    ("-H -c hw_counters::CPU -d", "Instructions completed"),
    ("-a", "PAPI_TOT_INS"),
    ("--list-categories", "sampling"),
    ("--list-keys --expand-keys -t mine", "mine"),
    ("--list-domains", "kernel_dispatch"),
    ("--list-operations marker_api", "roctxMarkA"),
    ("-G -O mine.json --force true", "wrote mine.json"),
];

const AVAIL_WITHOUT_EFFECT: &[&str] = &[
    "-w 0",
    "-W 80",
    "-v",
    "-s",
    "-f",
    "--hl",
    "--list-operations hsa_api",
    "--debug",
    "--verbose 2",
    "-c settings::causal",
    "-c component::timing",
    "-G all -F txt json xml",
];

const INSTRUMENT: &[&str] = &[
    "-v 1 -e true --log-file log --print-dir lists --print-format txt json xml",
    "--print-available pair+ --print-instrumented functions+ --print-excluded modules",
    "--print-overlapping pair -M trace -m main --coverage none --env A=b",
    "-I a -E b -R outer --caller-include c -MI d -ME e -MR levels --instruction-exclude ud2",
    "--linkage global local unique weak unknown --label args file line return",
    "--visibility default hidden internal protected unknown --dynamic-callsites",
    "-l -i 1 -r 1 --min-instructions-loop 1 --min-address-range-loop 1",
    "--exe-only --max-library-functions 9 --dump-info",
];

const INSTRUMENT_WITHOUT_EFFECT: &[&str] = &[
    "--debug",
    "--monochrome",
    "--log -1",
    "--print-coverage pair",
    "--print-instructions",
    "-f",
    "--prefer static",
    "-L a b",
    "--load a",
    "--load-instr a.json",
    "--init-functions a",
    "--fini-functions a",
    "--all-functions",
    "--internal-function-include a",
    "--internal-module-include a",
    "--internal-library-deps",
    "--internal-library-append a",
    "--internal-library-remove a",
    "-d wall_clock peak_rss",
    "--mpi",
    "--traps false",
    "--loop-traps",
    "--allow-overlapping",
    "--parse-all-modules",
    "-b 10",
    "--dyninst-rt a",
    "--env OMNITRACE_PROFILE=ON",
    "--dyninst-options TypeChecking",
];

#[track_caller]
fn run(command: Cmd, remarks: usize) -> Outcome {
    let outcome = command.succeeds();
    assert_eq!(outcome.stderr.matches("has no effect").count(), remarks, "{outcome}");
    outcome
}

fn export(scratch: &Scratch, flags: &str) -> Cmd {
    let command = scratch.rocsys("rocsys-run").env("HOME", scratch.dir()).arg("--export-config");
    command.args(flags.split(' ')).args(["--", "touch", "ran"])
}

#[test]
fn the_flags_of_run_and_sample() {
    let scratch = Scratch::new();
    for (flags, expected) in LAUNCHER {
        let json: Value = serde_json::from_str(&run(export(&scratch, flags), 0).stdout).unwrap();
        for (name, value) in expected.split(' ').map(|it| it.split_once('=').unwrap()) {
            let found = &json["rocprof-sys"]["settings"][format!("ROCSYS_{name}")]["value"];
            assert_eq!(found.to_string().trim_matches('"'), value, "{name} after {flags}");
        }
    }
    for flags in LAUNCHER_WITHOUT_EFFECT {
        run(export(&scratch, flags), 1);
    }
    assert!(!scratch.path("ran").exists());
}

#[test]
fn the_flags_of_avail() {
    let scratch = Scratch::new();
    let avail = |flags: &str| scratch.rocsys("rocsys-avail").args(flags.split(' '));
    for (flags, expected) in AVAIL {
        let outcome = run(avail(flags), 0);
        assert!(
            outcome.stdout.contains(expected) || outcome.stderr.contains(expected),
            "{outcome}"
        );
    }
    for flags in AVAIL_WITHOUT_EFFECT {
        run(avail(flags), 1);
    }
    assert!(scratch.path("all.cfg").exists() && scratch.path("all.json").exists());
}

#[test]
fn the_flags_of_instrument() {
    let (program, scratch) =
        (need!(Build::c("tests/upstream/programs/levels.c").compile()), Scratch::new());
    let instrument = || scratch.rocsys("rocsys-instrument").args(["--simulate", "-o", "copy"]);
    for (table, remarks) in [(INSTRUMENT, 0), (INSTRUMENT_WITHOUT_EFFECT, 1)] {
        for flags in table {
            run(instrument().args(flags.split(' ')).arg("--").arg(&program), remarks);
        }
    }
    let listing = instrument().args(["--print-instrumented", "functions", "-c"]).arg(&program);
    run(listing, 0).stdout_has("[main]");

    let target = scratch.command(&program).stdin(std::process::Stdio::piped()).spawn();
    let attach = scratch.rocsys("rocsys-instrument").args(["--simulate", "-p"]);
    let attach = attach.arg(target.pid().to_string()).args(["--print-instrumented", "functions"]);
    run(attach.args(["--", "./levels"]), 1).stdout_has("[main]");
}

#[test]
fn every_command_has_upstreams_ways_to_ask_for_help() {
    let scratch = Scratch::new();
    for name in ["rocsys-run", "rocsys-sample", "rocsys-avail", "rocsys-instrument"] {
        for (flag, remarks) in [("-?", 0), ("--help=all", 0), ("--help=sampling", 1)] {
            run(scratch.rocsys(name).arg(flag), remarks).stdout_has("Usage:");
        }
    }
}

#[test]
fn an_exported_config_is_a_preset_and_a_config_file() {
    let scratch = Scratch::new();
    let flags = ["--balanced", "-f", "12.5", "-w", "0.5", "--export-config=mine.json"];
    scratch.rocsys("rocsys-sample").env("HOME", scratch.dir()).args(flags).succeeds();
    for flags in ["--preset=mine.json", "-c mine.json"] {
        assert_eq!(run(export(&scratch, flags), 0).stdout, scratch.read("mine.json"), "{flags}");
    }
}

#[test]
fn an_exported_config_may_have_any_name_and_says_what_it_lacks() {
    let scratch = Scratch::new();
    scratch.write("old.cfg", "$env:OMP_NUM_THREADS = 8");
    let flags = ["-c", "old.cfg", "--export-config", "new.cfg", "-f", "7"];
    let outcome = scratch.rocsys("rocsys-run").args(flags).succeeds();
    outcome.stderr_has("$env:OMP_NUM_THREADS is left out");
    assert!(scratch.read("new.cfg").contains(r#""value": 7"#));
}

/// The link stands for `/dev/stdout`, and the pipe for `/dev/null`.
#[test]
fn no_command_replaces_a_device_with_its_output() {
    let (program, scratch) =
        (need!(Build::c("tests/upstream/programs/levels.c").compile()), Scratch::new());
    scratch.launcher("rocsys-run").arg("true").succeeds();
    let script = r#"mkfifo pipe.json && ln -s /proc/self/fd/1 link.json && PATH=$0:$PATH || exit
        for name in pipe.json link.json; do
            rocsys-run --export-config=$name && exit 1
            rocsys-avail --force -G $name && exit 1
            rocsys-instrument -o $name -- "$1" && exit 1
            rocsys-trace export out -o $name && exit 1
        done > log
        test -p pipe.json && test -L link.json"#;
    let commands = binary("rocsys-run").parent().unwrap().to_owned();
    let outcome = scratch.command("sh").args(["-c", script]).args([commands, program]).succeeds();
    assert_eq!(outcome.stderr.matches("regular file").count(), 8, "{outcome}");
}

#[test]
fn old_names_get_the_name_that_replaced_them() {
    let scratch = Scratch::new();
    for (name, value, expected) in [
        ("ROCPROFSYS_USE_ROCTX", "ON", "marker_api in ROCM_DOMAINS"),
        ("ROCPROFSYS_USE_ROCTRACER", "OFF", "replaced by USE_ROCM"),
        ("ROCPROFSYS_ROCTRACER_HSA_API", "ON", "replaced by ROCM_DOMAINS"),
        ("ROCPROFSYS_USE_MPI", "ON", "replaced by USE_MPIP"),
        ("OMNITRACE_USE_SAMPLING", "ON", "it is now ROCSYS_USE_SAMPLING"),
        ("OMNITRACE_USE_PERFETTO", "OFF", "it is now ROCSYS_TRACE"),
        ("OMNITRACE_USE_ROCTX", "ON", "marker_api in ROCM_DOMAINS"),
    ] {
        run(export(&scratch, "-P").env(name, value), 1).stderr_has(name).stderr_has(expected);
        scratch.write("old.cfg", format!("{name} = {value}"));
        run(export(&scratch, "-c old.cfg"), 1).stderr_has("old.cfg:1").stderr_has(expected);
    }
}

#[test]
fn a_variable_of_the_users_can_hold_the_rank_for_filters() {
    for (rank, is_traced) in [("3", true), ("2", false)] {
        let scratch = Scratch::new();
        let flags = ["--rank-filter-id", "MY_RANK", "--rank-filter-output", "3", "--", "true"];
        run(scratch.launcher("rocsys-run").env("MY_RANK", rank).args(flags), 0);
        assert_eq!(scratch.recording().exists(), is_traced);
    }
    let scratch = Scratch::new();
    run(scratch.launcher("rocsys-run").args(["--rank-filter-id", "MY_RANK", "--", "true"]), 1);
}
