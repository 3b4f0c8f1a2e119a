//! The values of the built-in panels, and a `sysinfo.csv` that contradicts its architecture.

use rocsys_test_support::Scratch;

use crate::made_up::*;
use crate::workload::*;

#[test]
fn rates_are_total_work_over_total_time_in_whole_cache_lines() {
    let scratch = Scratch::new();
    // The launches have 26,624 work-items and take 21,000 ns.
    for (architecture, l1, l2) in [
        ("gfx90a num_xcd:1", "811.40", "405.70"),
        ("gfx942", "1622.80", "811.40"),
        ("gfx950 cu_per_gpu:256", "1622.80", "811.40"),
    ] {
        write_merged(scratch.dir(), &format!("gpu_arch:{architecture}"));
        let ours = tables(analyze(&scratch, scratch.dir(), "-b 2 4"));
        assert_eq!(cell(&ours[RATES], "L1 Cache Bandwidth", "Value"), l1);
        assert_eq!(cell(&ours[RATES], "L2 Cache Bandwidth", "Value"), l2);
        assert_eq!(cell(&ours[SPEED_OF_LIGHT], "vL1D Cache BW", "Avg"), l1);
    }
}

#[test]
fn a_long_dispatch_weighs_more_in_a_ratio_than_a_short_one() {
    let scratch = Scratch::new();
    write_merged(scratch.dir(), "");
    edit_column(&scratch.path("pmc_perf.csv"), "TCC_MISS_sum", |row, count| {
        if row == 1 { count.into() } else { "0".into() }
    });
    // 79,872 hits and 1,024 misses. The mean of the six rates would be 95.83.
    let ours = tables(analyze(&scratch, scratch.dir(), "-b 2"));
    assert_eq!(cell(&ours[SPEED_OF_LIGHT], "L2 Cache Hit Rate", "Avg"), "98.73");
}

#[test]
fn both_tables_count_the_same_reads_from_memory() {
    let scratch = Scratch::new();
    let read_bandwidth = |device: &str, prefix: &str, counts: &[(&str, u64)]| {
        let writes = [("WRREQ", 0), ("WRREQ_64B", 0), ("RDREQ_32B", 0)];
        let names =
            counts.iter().chain(&writes).map(|(name, n)| (format!("{prefix}_{name}_sum"), *n));
        let names: Vec<_> = names.collect();
        write(&scratch.path("sysinfo.csv"), &system(device));
        write(
            &scratch.path("pmc_perf.csv"),
            &wide(&Vec::from_iter(names.iter().map(|(s, n)| (&**s, *n)))),
        );
        let ours = tables(analyze(&scratch, scratch.dir(), "-b 2 4 -d 1"));
        let read = cell(&ours[SPEED_OF_LIGHT], "L2-Fabric Read BW", "Avg").to_owned();
        assert_eq!(cell(&ours[RATES], "HBM Bandwidth", "Value"), read);
        (read, ours)
    };
    for prefix in ["TCC_EA", "TCC_EA0"] {
        assert_eq!(
            read_bandwidth("gpu_arch:gfx908 num_xcd:1", prefix, &[("RDREQ", 1)]).0,
            "131.07"
        );
    }
    let sizes = [("RDREQ", 1), ("RDREQ_128B", 1), ("RDREQ_64B", 0)];
    let (read, ours) = read_bandwidth("gpu_arch:gfx950 cu_per_gpu:256", "TCC_EA0", &sizes);
    assert_eq!(read, "262.14");
    assert_eq!(cell(&ours[SPEED_OF_LIGHT], "MFMA FLOPs (F6F4)", "Peak"), "8388608.00");
}

#[test]
fn a_wrong_count_of_dies_is_corrected_where_the_right_one_is_certain() {
    let scratch = Scratch::new();
    let one_die = "num_xcd:1 total_l2_chan:16";
    let partition = "cu_per_gpu:38 se_per_gpu:4";
    let (small, mi350) = ("cu_per_gpu:80 se_per_gpu:16", "gpu_arch:gfx950 cu_per_gpu:256");
    let mi200 = "gpu_arch:gfx90a num_xcd:1 total_l2_chan:32 num_hbm_channels:32";
    for (device, right, wrong, line) in [
        ("", "", one_die, "num_xcd from 1 to 8, total_l2_chan from 16 to 128, to fit"),
        ("", "", &format!("{one_die} num_hbm_channels:16"), "num_hbm_channels from 16 to 128"),
        (
            "",
            "",
            &format!("{one_die} num_hbm_channels:- hbm_bw:665.6"),
            "hbm_bw from 665.6 to 5324.8",
        ),
        ("", "", "total_l2_chan:16", "corrected total_l2_chan from 16 to 128"),
        ("cu_per_gpu:228 se_per_gpu:24", "num_xcd:6 total_l2_chan:96", "", "num_xcd from 8 to 6"),
        (
            "cu_per_gpu:152 se_per_gpu:16",
            "num_xcd:4 total_l2_chan:64",
            "total_l2_chan:64",
            "from 8 to 4",
        ),
        (partition, one_die, "total_l2_chan:16", "num_xcd from 8 to 1"),
        (small, "num_xcd:4 total_l2_chan:64", one_die, "num_xcd from 1 to 4"),
        (mi350, "", one_die, "num_xcd from 1 to 8"),
        ("", "", "num_xcd:0", "num_xcd from 0 to 8"),
        ("", "", "num_hbm_channels:16", "corrected num_hbm_channels from 16 to 128"),
        (mi200, "", "num_xcd:2", "num_xcd from 2 to 1"),
        (mi200, "", "total_l2_chan:16", "total_l2_chan from 16 to 32"),
    ] {
        write_merged(&scratch.path("right"), &format!("{device} {right}"));
        write_merged(&scratch.path("wrong"), &format!("{device} {wrong}"));
        let [right, wrong] = ["right", "wrong"].map(|name| scratch.path(name));
        let both = [&right, &wrong].map(|path| tables(analyze(&scratch, path, "-b 2 4")));
        assert_eq!(both[0], both[1], "{line}");
        analyze(&scratch, &wrong, "-b 2").succeeds().stderr_has(line);
        assert!(!analyze(&scratch, &right, "-b 2").succeeds().stderr.contains("sysinfo.csv"));
    }
}

#[test]
fn an_uncertain_count_of_dies_empties_what_depends_on_it_until_the_user_gives_it() {
    let scratch = Scratch::new();
    write_merged(scratch.dir(), "cu_per_gpu:120 se_per_gpu:- num_xcd:1 total_l2_chan:16");
    analyze(&scratch, scratch.dir(), "-b 2")
        .succeeds()
        .stderr_has("num_xcd 1 and total_l2_chan 16 cannot be right");
    let figures = |flags: &str| {
        let ours = &tables(analyze(&scratch, scratch.dir(), flags))[SPEED_OF_LIGHT];
        let cells =
            [("Wavefront Occupancy", "Avg"), ("L2 Cache BW", "Peak"), ("L2 Cache Hit Rate", "Avg")];
        cells.map(|(name, title)| cell(ours, name, title).to_owned())
    };
    assert_eq!(figures("-b 2"), ["", "", "75.00"]);
    assert_eq!(figures("-b 2 --specs-correction num_xcd:4"), ["500.00", "16384.00", "75.00"]);
}
