//! Every table that AMD's `rocprof-compute` gave for the recorded workloads.

use rocsys_test_support::{Scratch, data, need};

use crate::workload::{
    RATES, Rows, TOP_KERNELS, analyze, files_in, position, read_rows, recorded, tables,
};

const WORKLOADS: [&str; 7] = [
    "mixbench_MI200",
    "vcopy_MI100",
    "vcopy_MI200",
    "vcopy_MI300A",
    "vcopy_MI300X",
    "vcopy_MI300X_rocpd",
    "vcopy_MI350",
];

fn flags_of(case: &str) -> String {
    let flags = match case {
        "default" => "",
        "per_wave" | "per_cycle" | "per_second" => &format!("-n {case} -b 7 10 16"),
        "kernel_1" => "-k 1 -b 2 7",
        "dispatch_5_40_166" => "-d 5 40 166 -b 2 7",
        "specs_correction" => {
            "-b 2 --specs-correction max_sclk:2400,cur_sclk:2400,max_mclk:2000,cur_mclk:2000"
        }
        "roofline" => "-b 4",
        "roofline_kernel_1" => "-b 4 -k 1",
        "roofline_dispatch_2" => "-b 4 -d 2",
        _ => panic!("unknown case {case}"),
    };
    format!("--decimal 12 {flags}")
}

fn agree(title: &str, ours: &str, theirs: &str) -> bool {
    match (ours.parse::<f64>(), theirs.parse::<f64>()) {
        _ if title.starts_with("Unit") => true,
        // AMD's tool breaks long names into lines and cuts them.
        _ if title == "Kernel_Name" => {
            ours.starts_with(theirs.replace('\n', "").trim_end_matches("..."))
        }
        (Ok(a), Ok(b)) => a == b || (b.is_finite() && (a - b).abs() <= 1e-9 + 1e-9 * b.abs()),
        _ => ours == theirs,
    }
}

fn differences(file: &str, ours: &Rows, theirs: &Rows) -> Vec<String> {
    if ours.len() != theirs.len() || (file != "1.1.csv" && ours[0] != theirs[0]) {
        return vec![format!("{file}: {} rows under {:?}", ours.len(), ours[0])];
    }
    let columns: Vec<usize> = theirs[0].iter().map(|title| position(ours, title)).collect();
    let matches = |our_row: &Vec<String>, their_row: &[String]| {
        let mut cells = columns.iter().zip(their_row);
        cells.all(|(&column, theirs)| agree(&ours[0][column], &our_row[column], theirs))
    };
    let wrong = ours.iter().zip(theirs).skip(1).filter(|(our_row, their_row)| {
        // Kernels with the same total time may come in any order.
        let mut tied = ours.iter().filter(|other| file == TOP_KERNELS && other[2] == our_row[2]);
        !matches(our_row, their_row) && !tied.any(|other| matches(other, their_row))
    });
    wrong.map(|(ours, theirs)| format!("{file}: {ours:?}, expected {theirs:?}")).collect()
}

#[test]
fn every_expected_table_comes_out_with_amds_panels() {
    let panels = need!(data("compute/panels"));
    let scratch = Scratch::new();
    let (mut wrong, mut compared) = (Vec::new(), 0);
    for name in WORKLOADS {
        let input = need!(recorded(name));
        for case in files_in(&input.with_file_name("expected")) {
            let flags = flags_of(case.file_name().unwrap().to_str().unwrap());
            let ours = tables(analyze(&scratch, &input, &flags).arg("--config-dir").arg(&panels));
            let mut found = Vec::new();
            for file in files_in(&case) {
                let file_name = file.file_name().unwrap().to_str().unwrap();
                match ours.get(file_name) {
                    Some(rows) => found.extend(differences(file_name, rows, &read_rows(&file))),
                    None => found.push(format!("{file_name} is missing")),
                }
                compared += 1;
            }
            wrong.extend(found.iter().map(|what| format!("{name} {flags}: {what}")));
        }
    }
    assert!(wrong.is_empty(), "{} differences:\n{}", wrong.len(), wrong.join("\n"));
    assert!(compared > 450, "only {compared} tables");
}

/// The rows in which release 3.3 is wrong. `figures.rs` has their right values.
fn is_wrong_in_amds_panels(workload: &str, metric: &str) -> bool {
    let has_half_lines =
        ["L1 Cache Bandwidth", "L2 Cache Bandwidth", "AI L1", "AI L2"].contains(&metric);
    match workload {
        "vcopy_MI100" => metric.starts_with("L2-Fabric"),
        "vcopy_MI350" => {
            has_half_lines || ["L2-Fabric Read BW", "MFMA FLOPs (F6F4)"].contains(&metric)
        }
        _ => has_half_lines && workload.contains("MI300"),
    }
}

#[test]
fn for_one_dispatch_the_built_in_panels_equal_amds_where_those_are_right() {
    let (panels, scratch) = (need!(data("compute/panels")), Scratch::new());
    let flags = "-b 2 4 -d 2 --decimal 12 --specs-correction max_sclk:2400,max_mclk:2000";
    for name in WORKLOADS {
        let input = need!(recorded(name));
        let own = tables(analyze(&scratch, &input, flags));
        let amds = tables(analyze(&scratch, &input, flags).arg("--config-dir").arg(&panels));
        assert!(own.keys().eq(amds.keys()));
        for ((file, mut own), mut amds) in own.into_iter().zip(amds.into_values()) {
            for rows in [&mut own, &mut amds] {
                rows.retain(|row| !is_wrong_in_amds_panels(name, &row[0]));
            }
            assert_eq!(differences(&file, &own, &amds), [""; 0], "{name}");
        }
    }
}

#[test]
fn one_metric_leaves_one_row_and_hbm_bandwidth_has_its_id_on_each_architecture() {
    let scratch = Scratch::new();
    for (name, id) in [
        ("vcopy_MI100", "4.1.8"),
        ("vcopy_MI200", "4.1.8"),
        ("vcopy_MI300X", "4.1.9"),
        ("vcopy_MI350", "4.1.10"),
    ] {
        let input = need!(recorded(name));
        let ours = tables(analyze(&scratch, &input, &format!("--decimal 12 -b {id}")));
        assert!(ours.keys().eq([TOP_KERNELS, "0.2_Dispatch_List.csv", RATES]));
        let mut theirs = read_rows(&input.with_file_name("expected/roofline").join(RATES));
        theirs.retain(|row| row[0] == "Metric" || row[0] == "HBM Bandwidth");
        assert_eq!(differences(RATES, &ours[RATES], &theirs), [""; 0]);
    }
}
