//! The same counters, stored as each release of AMD's tool stores them, give the same tables.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use rocsys_test_support::{Scratch, need};

use crate::made_up::*;
use crate::workload::*;

const FLAGS: &str = "-b 2 4 --decimal 6";
const DISPATCHES: &str = "0.2_Dispatch_List.csv";

fn merged_tables(scratch: &Scratch) -> BTreeMap<String, Rows> {
    write_merged(&scratch.path("merged"), "");
    let ours = tables(analyze(scratch, &scratch.path("merged"), FLAGS));
    assert_eq!(cell(&ours[SPEED_OF_LIGHT], "L2 Cache Hit Rate", "Avg"), "75.000000");
    assert_eq!(cell(&ours[SPEED_OF_LIGHT], "Wavefront Occupancy", "Avg"), "1000.000000");
    ours
}

fn workload(scratch: &Scratch, name: &str, files: &[(&str, Rows)]) -> PathBuf {
    let directory = scratch.path(name);
    write(&directory.join("sysinfo.csv"), &system(""));
    files.iter().for_each(|(file, rows)| write(&directory.join(file), rows));
    directory
}

fn renamed(mut rows: Rows, titles: &[(&str, &str)]) -> Rows {
    for (old, new) in titles {
        let column = position(&rows, old);
        rows[0][column] = (*new).into();
    }
    rows
}

#[test]
fn a_file_for_each_pass_gives_the_tables_of_a_merged_one() {
    let scratch = Scratch::new();
    let expected = merged_tables(&scratch);
    let [first, second] = PASSES.map(wide);
    let level = renamed(first.clone(), &[("SQ_LEVEL_WAVES_ACCUM", "SQ_ACCUM_PREV_HIRES")]);
    let untimed = |rows: &Rows| rows.iter().map(|row| [&row[..4], &row[6..]].concat()).collect();
    let mut reversed = second.clone();
    reversed[1..].reverse();
    // This pass happened to launch the two kernels in the other order.
    let mut swapped = second.clone();
    (swapped[1][0], swapped[2][0]) = ("1".into(), "0".into());
    let layouts: [&[(&str, Rows)]; 8] = [
        &[
            ("pmc_perf_0.csv", untimed(&first)),
            ("pmc_perf_1.csv", untimed(&second)),
            ("timestamps.csv", wide(&[])),
        ],
        &[("pmc_perf.csv.gz", long(&wide(&all_counters())))],
        &[("results_pmc_perf_0.csv", long(&first)), ("results_pmc_perf_1.csv", long(&swapped))],
        &[
            ("results_pmc_perf_0.csv.gz", long(&second)),
            ("results_pmc_perf_SQ_LEVEL_WAVES_ACCUM.csv.gz", long(&first)),
        ],
        &[("results_SQ_LEVEL_WAVES.csv", long(&level)), ("results_pmc_perf_0.csv", long(&second))],
        &[("pmc_perf_0.csv", first.clone()), ("pmc_perf_1.csv.gz", reversed)],
        &[("pmc_perf_0.csv", second.clone()), ("SQ_LEVEL_WAVES.csv", level.clone())],
        &[("pmc_perf.csv", second.clone()), ("pmc_perf_SQ_LEVEL_WAVES.csv", level)],
    ];
    for (number, files) in layouts.iter().enumerate() {
        let input = workload(&scratch, &format!("w{number}"), files);
        assert_eq!(tables(analyze(&scratch, &input, FLAGS)), expected, "{}", files[0].0);
    }
}

#[test]
fn a_recorded_workload_split_into_its_passes_gives_the_same_tables() {
    let (original, scratch) = (need!(recorded("vcopy_MI300X_rocpd")), Scratch::new());
    let input = copy(&original, &scratch, "split");
    let rows = read_rows(&input.join("pmc_perf.csv"));
    fs::remove_file(input.join("pmc_perf.csv")).unwrap();
    // The merged file has the passes one after the other, each beginning with the first dispatch.
    let id = position(&rows, "Dispatch_ID");
    let passes: Vec<_> = rows[1..].chunk_by(|a, b| a[id] <= b[id]).collect();
    assert!(passes.len() > 10);
    for (number, pass) in passes.iter().enumerate() {
        write(&input.join(format!("results_pmc_perf_{number}.csv")), &[&rows[..1], pass].concat());
    }
    let [ours, expected] = [&input, &original].map(|path| tables(analyze(&scratch, path, FLAGS)));
    assert_eq!(ours, expected);
}

#[test]
fn a_pass_that_lacks_a_launch_leaves_it_out_of_its_own_metrics_only() {
    let scratch = Scratch::new();
    let [first, mut second] = PASSES.map(wide);
    second.remove(2);
    let files =
        [("results_pmc_perf_0.csv", long(&first)), ("results_pmc_perf_1.csv", long(&second))];
    let input = workload(&scratch, "w", &files);
    analyze(&scratch, &input, FLAGS)
        .succeeds()
        .stderr_has("1 of 6 dispatches lack some counters")
        .stderr_has("launches of copy lack");
    let ours = tables(analyze(&scratch, &input, "-b 2 4"));
    assert_eq!(cell(&ours[SPEED_OF_LIGHT], "L2 Cache Hit Rate", "Avg"), "75.00");
    assert_eq!(cell(&ours[RATES], "L1 Cache Bandwidth", "Value"), "1622.80");
    // 25,600 work-items in 20,500 ns.
    assert_eq!(cell(&ours[RATES], "L2 Cache Bandwidth", "Value"), "799.22");
}

#[test]
fn a_cut_off_gzip_file_is_named() {
    let scratch = Scratch::new();
    let input = workload(&scratch, "w", &[("results_pmc_perf_0.csv.gz", long(&wide(PASSES[0])))]);
    let path = input.join("results_pmc_perf_0.csv.gz");
    let bytes = fs::read(&path).unwrap();
    fs::write(&path, &bytes[..bytes.len() - 12]).unwrap();
    analyze(&scratch, &input, "").fails().stderr_has("_0.csv.gz: ").stderr_has("cut off");
}

#[test]
fn the_column_titles_of_omniperf_and_of_rocm_10_are_known() {
    let scratch = Scratch::new();
    write_merged(
        &scratch.path("new"),
        "gpu_arch:gfx90a num_xcd:1 total_l2_chan:32 num_hbm_channels:32",
    );
    let expected = tables(analyze(&scratch, &scratch.path("new"), FLAGS));
    let titles = [
        ("Dispatch_ID", "Index"),
        ("Kernel_Name", "KernelName"),
        ("GPU_ID", "gpu-id"),
        ("Grid_Size", "grd"),
        ("Start_Timestamp", "BeginNs"),
        ("End_Timestamp", "EndNs"),
    ];
    let old =
        workload(&scratch, "old", &[("pmc_perf.csv", renamed(wide(&all_counters()), &titles))]);
    scratch.write(
        "old/sysinfo.csv",
        "gpu_soc,numSE,numCU,waveSize,maxWavesPerCU,sclk,mclk,L2Banks,name,numSQC\n\
         gfx90a,32,304,64,32,2000,1300,32,mi200,160\n",
    );
    assert_eq!(tables(analyze(&scratch, &old, FLAGS)), expected);

    let expected = merged_tables(&scratch);
    write_merged(&scratch.path("ten"), "num_hbm_channels:- num_memory_channels:128");
    assert_eq!(tables(analyze(&scratch, &scratch.path("ten"), FLAGS)), expected);
    // Its metrics have other numbers, so the whole table is shown.
    scratch.write("ten/profiling_config.yaml", "filter_blocks: ['2.1.20', roof]\n");
    assert_eq!(tables(analyze(&scratch, &scratch.path("ten"), "--decimal 6")), expected);
}

/// The launches of each of two processes, which count their dispatches from 1.
fn processes(counters: &[(&str, u64)]) -> [(u32, Rows); 2] {
    let all = wide(counters);
    [(999, &all[1..4]), (1000, &all[4..])].map(|(pid, launches)| {
        let mut own = [&all[..1], launches].concat();
        (1..own.len()).for_each(|id| own[id][0] = id.to_string());
        (pid, long(&own).split_off(1))
    })
}

fn write_database(path: &Path, pid: u32, rows: &Rows) {
    let database = rusqlite::Connection::open(path).unwrap();
    let schema = r#"PRAGMA synchronous = OFF;
        CREATE TABLE readings (dispatch_id INT, kernel_name TEXT, agent_id INT, grid_size INT,
            start INT, "end" INT, counter_name TEXT, value REAL, guid TEXT);
        CREATE VIEW counters_collection AS SELECT * FROM readings"#;
    database.execute_batch(schema).unwrap();
    for row in rows {
        let insert = format!("INSERT INTO readings VALUES (?, ?, ?, ?, ?, ?, ?, ?, 'p{pid}')");
        database.execute(&insert, rusqlite::params_from_iter(row)).unwrap();
    }
}

#[test]
fn databases_of_each_pass_and_process_give_the_same_tables() {
    let scratch = Scratch::new();
    let input = workload(&scratch, "w", &[]);
    for (number, counters) in PASSES.iter().enumerate() {
        for (pid, rows) in processes(counters) {
            write_database(&input.join(format!("pmc_perf_{number}_{pid}.db")), pid, &rows);
        }
    }
    write_database(&input.join("pmc_perf_0_998.db"), 998, &Vec::new());
    assert_eq!(tables(analyze(&scratch, &input, FLAGS)), merged_tables(&scratch));
    assert_eq!(files_in(&input).len(), 6);
    scratch.write("w/pmc_perf_0_998.db", "not a database, but long enough to have a header");
    analyze(&scratch, &input, "").fails().stderr_has("pmc_perf_0_998.db: ");
}

#[test]
fn the_files_of_each_process_give_the_same_tables() {
    let scratch = Scratch::new();
    let input = workload(&scratch, "w", &[]);
    let table = |titles: &str| vec![titles.split(',').map(String::from).collect::<Vec<_>>()];
    for (number, pass) in PASSES.iter().enumerate() {
        for (pid, rows) in processes(pass) {
            let mut symbols = table("kernel_id,kernel_name");
            let mut dispatches =
                table("dispatch_id,kernel_id,gpu_id,grid_size,start_timestamp,end_timestamp");
            let mut counters = table("dispatch_id,counter_name,counter_value");
            for row in rows {
                symbols.push(row[..2].to_vec());
                dispatches.push([&row[..1], &row[..1], &row[2..6]].concat());
                // Two instances of the block, each with half of the count.
                let half = (row[7].parse::<u64>().unwrap() / 2).to_string();
                counters.extend(vec![vec![row[0].clone(), row[6].clone(), half]; 2]);
            }
            let files =
                [("kernel_symbols", symbols), ("dispatch", dispatches), ("counters", counters)];
            for (kind, mut rows) in files {
                if kind != "counters" {
                    rows.dedup();
                }
                write(&input.join(format!("{kind}_pmc_perf_{number}_{pid}.csv.gz")), &rows);
            }
        }
    }
    assert_eq!(tables(analyze(&scratch, &input, FLAGS)), merged_tables(&scratch));
}

/// The workload in which launch `n` read only the counters of pass `turns[n]`.
fn multiplexed(turns: [usize; 6]) -> Rows {
    let mut rows = wide(&all_counters());
    for (row, turn) in (1..).zip(turns) {
        for (name, _) in PASSES[1 - turn] {
            let column = position(&rows, name);
            rows[row][column].clear();
        }
    }
    rows
}

#[test]
fn multiplexed_launches_take_their_missing_counters_from_their_like() {
    let scratch = Scratch::new();
    let expected = merged_tables(&scratch);
    let rows = multiplexed([0, 0, 1, 1, 0, 1]);
    for (name, file, rows) in
        [("a", "pmc_perf.csv", rows.clone()), ("b", "results_pmc_perf_0.csv", long(&rows))]
    {
        let input = workload(&scratch, name, &[(file, rows)]);
        for policy in ["kernel", "kernel_launch_params"] {
            fs::write(
                input.join("profiling_config.yaml"),
                format!("iteration_multiplexing: {policy}"),
            )
            .unwrap();
            assert_eq!(tables(analyze(&scratch, &input, FLAGS)), expected);
            let outcome =
                analyze(&scratch, &input, FLAGS).succeeds().stderr_has("were multiplexed");
            assert!(
                !outcome.stderr.contains("another size") && !outcome.stderr.contains("cut off")
            );
        }
    }
}

#[test]
fn a_kernel_with_too_few_launches_for_multiplexing_is_named_and_left_out() {
    let scratch = Scratch::new();
    let mut rows = multiplexed([0, 0, 1, 1, 0, 1]);
    rows.remove(4);
    let input = workload(&scratch, "w", &[("results_pmc_perf_0.csv", long(&rows))]);
    scratch.write("w/profiling_config.yaml", "iteration_multiplexing: kernel_launch_params\n");
    analyze(&scratch, &input, "-b 2").succeeds().stderr_has("launches of copy, being too few");
    let rate = |flags| {
        cell(&tables(analyze(&scratch, &input, flags))[SPEED_OF_LIGHT], "L2 Cache Hit Rate", "Avg")
            .to_owned()
    };
    assert_eq!([rate("-b 2"), rate("-b 2 -k 1")], ["75.00", ""]);
}

#[test]
fn the_folders_of_ranks_are_read_together() {
    let scratch = Scratch::new();
    let mut expected = merged_tables(&scratch);
    let all = wide(&all_counters());
    workload(&scratch, "job/2", &[("pmc_perf.csv", all[..4].to_vec())]);
    let rest = long(&[&all[..1], &all[4..]].concat());
    let notes = vec![vec!["run".to_owned(), "seconds".into()]];
    let files = [("results_pmc_perf_0.csv.gz", rest), ("results_summary.csv", notes)];
    workload(&scratch, "job/10/MI300X", &files);
    let job = scratch.path("job");
    let mut ours = tables(analyze(&scratch, &job, FLAGS));
    let dispatches = ours.remove(DISPATCHES).unwrap();
    assert_eq!(["2", "3"].map(|id| cell(&dispatches, id, "Rank")), ["2", "10"]);
    expected.remove(DISPATCHES);
    assert_eq!(ours, expected);
    analyze(&scratch, &job, "").succeeds().stderr_has("the 2 folders of ranks are read as one");
    write(&job.join("10/MI300X/sysinfo.csv"), &system("gpu_arch:gfx90a"));
    analyze(&scratch, &job, "").fails().stderr_has("MI300X: ran on another kind of GPU");
}

#[test]
fn a_column_that_no_metric_reads_never_matters() {
    let scratch = Scratch::new();
    let mut rows = wide(&[all_counters(), vec![("obj", 0), ("SQ_WAVES", 0)]].concat());
    rows[1..]
        .iter_mut()
        .for_each(|row| row.splice(row.len() - 2.., ["".into(), "0x7f".into()]).for_each(drop));
    let input = workload(&scratch, "w", &[("pmc_perf.csv", rows)]);
    write(&input.join("sysinfo.csv"), &system("cur_sclk:800Mhz"));
    scratch.write("w/roofline.csv", "device,MALLBw\n0,failed\n");
    assert_eq!(tables(analyze(&scratch, &input, FLAGS)), merged_tables(&scratch));

    edit_column(&input.join("pmc_perf.csv"), "GRBM_GUI_ACTIVE", |_, _| "0".into());
    write(&input.join("sysinfo.csv"), &system("max_sclk:fast"));
    scratch.write("w/roofline.csv", "");
    assert_eq!(tables(analyze(&scratch, &input, "-b 2.1.21"))[SPEED_OF_LIGHT][1][1], "75.00");
    analyze(&scratch, &input, "-b 2").fails().stderr_has("max_sclk is \"fast\"");
}
