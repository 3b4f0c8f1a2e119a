//! Workloads saved again by a spreadsheet, damaged files and mistaken flags.

use std::fs;

use csv::{Terminator, WriterBuilder};
use rocsys_test_support::{Scratch, need};

use crate::workload::*;

type Resave = fn(Rows) -> Vec<u8>;

fn plain(rows: &Rows) -> String {
    to_csv(rows, &WriterBuilder::new())
}

fn each_number(mut rows: Rows, change: impl Fn(&str, f64) -> String) -> Rows {
    for cell in rows.iter_mut().flatten() {
        if let Ok(number) = cell.parse() {
            *cell = change(cell, number);
        }
    }
    rows
}

const RESAVES: [(&str, Resave); 11] = [
    ("non-breaking spaces in and around cells", |mut rows| {
        let spaced = |cell: &str| format!("\u{a0}{}\u{202f}", cell.replace(' ', "\u{a0}"));
        rows.iter_mut().flatten().for_each(|cell| *cell = spaced(cell));
        plain(&rows).into()
    }),
    ("full-width letters and digits", |rows| {
        let widen = |c: char| {
            char::from_u32(c as u32 + 0xfee0).filter(|_| c.is_alphanumeric()).unwrap_or(c)
        };
        plain(&rows).chars().map(widen).collect::<String>().into()
    }),
    ("a title that has the words of the header", |rows| {
        format!("Kernel_Name and gpu_arch for each device\n{}", plain(&rows)).into()
    }),
    ("a column of remarks", |mut rows| {
        rows.iter_mut().for_each(|row| row.push("remark".into()));
        plain(&rows).into()
    }),
    ("byte-order mark and CRLF", |rows| {
        format!("\u{feff}{}", to_csv(&rows, WriterBuilder::new().terminator(Terminator::CRLF)))
            .into()
    }),
    ("semicolons and decimal commas", |rows| {
        let rows = each_number(rows, |text, _| text.replace('.', ","));
        format!("sep=;\n{}", to_csv(&rows, WriterBuilder::new().delimiter(b';'))).into()
    }),
    ("tabs in UTF-16", |rows| {
        let text = format!("\u{feff}{}", to_csv(&rows, WriterBuilder::new().delimiter(b'\t')));
        text.encode_utf16().flat_map(u16::to_le_bytes).collect()
    }),
    ("exponents", |rows| {
        let is_counter = |number| (1e3..1e11).contains(&number);
        plain(&each_number(rows, |text, n| {
            if is_counter(n) { format!("{n:E}").replace('E', "E+") } else { text.into() }
        }))
        .into()
    }),
    ("reordered columns", |mut rows| {
        rows.iter_mut().for_each(|row| row.reverse());
        plain(&rows).into()
    }),
    ("empty rows", |mut rows| {
        let empty = vec![String::new(); rows[0].len()];
        rows.insert(1, empty.clone());
        rows.push(empty);
        format!("\n{}\n\n", plain(&rows)).into()
    }),
    ("an empty column", |mut rows| {
        rows.iter_mut().for_each(|row| row.push(String::new()));
        plain(&rows).into()
    }),
];

#[test]
fn a_resaved_workload_gives_the_same_tables() {
    let scratch = Scratch::new();
    for name in ["vcopy_MI200", "vcopy_MI300X_rocpd"] {
        let original = need!(recorded(name));
        let flags = "-b 2 4 --decimal 9";
        let expected = tables(analyze(&scratch, &original, flags));
        for (how, resave) in RESAVES {
            let input = copy(&original, &scratch, name);
            for file in files_in(&input).iter().filter(|file| file.extension().unwrap() == "csv") {
                fs::write(file, resave(read_rows(file))).unwrap();
            }
            assert_eq!(tables(analyze(&scratch, &input, flags)), expected, "{name}: {how}");
        }
    }
}

#[test]
fn sorted_rows_stay_with_their_level_counters() {
    let (original, scratch) = (need!(recorded("vcopy_MI200")), Scratch::new());
    let input = copy(&original, &scratch, "sorted");
    edit(&input.join("pmc_perf.csv"), |rows| rows[1..].reverse());
    let [ours, expected] =
        [&input, &original].map(|path| tables(analyze(&scratch, path, "-b 2 -d 0")));
    assert_eq!(ours, expected);
}

#[test]
fn timestamps_that_lost_digits_are_reported() {
    let (original, scratch) = (need!(recorded("vcopy_MI300X_rocpd")), Scratch::new());
    let losses: [fn(u64) -> String; 4] = [
        |ns| format!("{:.5E}", ns as f64).replace('E', "E+"),
        |ns| format!("{:.14E}", ns as f64),
        |ns| (ns / 100 * 100).to_string(),
        |ns| format!("{}.0", ns / 1_000_000_000_000 * 1_000_000_000_000),
    ];
    for lose in losses {
        let input = copy(&original, &scratch, "rounded");
        for title in ["Start_Timestamp", "End_Timestamp"] {
            edit_column(&input.join("pmc_perf.csv"), title, |_, text| lose(text.parse().unwrap()));
        }
        let outcome = analyze(&scratch, &input, "").fails();
        assert_eq!(outcome.stderr_has("pmc_perf.csv, line 2").stderr_has(" digits").stdout, "");
    }
}

#[test]
fn a_cut_off_file_is_named() {
    let (original, scratch) = (need!(recorded("vcopy_MI200")), Scratch::new());
    for (file, lost_bytes, message) in [
        ("pmc_perf.csv", 500, "pmc_perf.csv, line 4: the row has"),
        ("pmc_perf.csv", 5, "pmc_perf.csv, line 4: End_Timestamp"),
        ("SQ_LEVEL_WAVES.csv", 100, "SQ_LEVEL_WAVES.csv, line 4"),
        ("sysinfo.csv", 20, "sysinfo.csv, line 2"),
        ("roofline.csv", 100, "roofline.csv, line 5"),
    ] {
        let path = copy(&original, &scratch, "cut").join(file);
        let bytes = fs::read(&path).unwrap();
        fs::write(&path, &bytes[..bytes.len() - lost_bytes]).unwrap();
        analyze(&scratch, &scratch.path("cut"), "")
            .fails()
            .stderr_has(message)
            .stderr_has("cut off");
    }
    let input = copy(&original, &scratch, "cut");
    scratch.write("cut/sysinfo.csv", scratch.read("cut/sysinfo.csv").replace(",32\n", ",3"));
    analyze(&scratch, &input, "").succeeds().stderr_has("sysinfo.csv: the last line has no end");
    edit(&input.join("SQ_LEVEL_WAVES.csv"), |rows| rows.truncate(3));
    analyze(&scratch, &input, "").fails().stderr_has("has 2 dispatches, but pmc_perf.csv has 3");
}

#[test]
fn unusable_counters_are_refused_with_their_place() {
    let (original, scratch) = (need!(recorded("vcopy_MI200")), Scratch::new());
    for (title, text, message) in [
        ("GRBM_GUI_ACTIVE", "0", "GRBM_GUI_ACTIVE is 0 for dispatch 0"),
        ("SQ_INSTS", "inf", "line 2: SQ_INSTS is \"inf\", which no counter can reach"),
        ("SQ_INSTS", "1,234", "line 2: SQ_INSTS is \"1,234\""),
    ] {
        let input = copy(&original, &scratch, "bad");
        edit_column(&input.join("pmc_perf.csv"), title, |_, _| text.into());
        analyze(&scratch, &input, "").fails().stderr_has(message);
    }
    let counters = scratch.path("bad/pmc_perf.csv");
    fs::write(&counters, to_csv(&read_rows(&counters), WriterBuilder::new().delimiter(b';')))
        .unwrap();
    analyze(&scratch, &scratch.path("bad"), "").fails().stderr_has("ambiguous");
    analyze(&scratch, scratch.dir(), "").fails().stderr_has("no files of passes; did you mean");
}

#[test]
fn a_ceiling_that_is_ambiguous_or_endless_is_not_used() {
    let scratch = Scratch::new();
    let input = copy(&need!(recorded("vcopy_MI200")), &scratch, "w");
    scratch.write("w/roofline.csv", "device;HBMBw\n0;1.389\n");
    analyze(&scratch, &input, "-b 4").fails().stderr_has("HBMBw is \"1.389\", which is ambiguous");
    for (ceiling, peak) in [("1388,93", "1388.93"), ("inf", "")] {
        scratch.write("w/roofline.csv", format!("device;HBMBw\n0;{ceiling}\n"));
        assert_eq!(tables(analyze(&scratch, &input, "-b 4.1.8"))[RATES][1][3], peak);
    }
}

#[test]
fn unknown_ids_are_refused() {
    let (input, scratch) = (need!(recorded("vcopy_MI200")), Scratch::new());
    for (flags, message) in [
        ("-b 4.1.12", "unknown id 4.1.12: table 4.1 has 12 metrics"),
        ("-b 4.1.12 4", "unknown id 4.1.12"),
        ("-b 4.3", "unknown id 4.3 for gfx90a"),
        ("-b 17", "--config-dir"),
        ("-b SQ", "not an id"),
        ("-d 3", "no dispatch 3; choose from 0, 1, 2"),
        ("-k 1", "no kernel 1"),
        ("--specs-correction sclk:1", "no column sclk"),
        ("--specs-correction max_sclk:fast", "needs a number"),
    ] {
        analyze(&scratch, &input, flags).fails().stderr_has(message);
    }
}

#[test]
fn a_bad_formula_is_reported_with_its_file_and_line() {
    let (input, scratch) = (need!(recorded("vcopy_MI200")), Scratch::new());
    let run = |formula: &str| {
        let panel = format!(
            "Panel Config:\n  id: 9000\n  data source:\n  - metric_table:\n      id: 9001\n      \
             title: My/Own\n      header: {{metric: Metric, value: Value}}\n      metric:\n        \
             Waves:\n          value: {formula}\n"
        );
        scratch.write("panels/gfx90a/own.yaml", panel);
        analyze(&scratch, &input, "--config-dir panels -b 90")
    };
    assert_eq!(
        tables(run("SUM(SQ_WAVES) / $wave_size"))["90.1_My_Own.csv"][1],
        ["Waves", "768.00"]
    );
    assert_eq!(tables(run("SUM(NOT_COUNTED)"))["90.1_My_Own.csv"][1], ["Waves", ""]);
    for (formula, message) in [
        ("AVG(SQ_WAVES +)", "at character 15"),
        ("AVG(SQ_WAVES", "expected `)`"),
        ("MEAN(SQ_WAVES)", "MEAN is not a function"),
        ("$wave_sise", "unknown variable $wave_sise"),
        ("SQ_WAVES", "a value for each dispatch"),
    ] {
        run(formula).succeeds().stderr_has("own.yaml, line 10: ").stderr_has(message);
    }
    run("a: b").fails().stderr_has("own.yaml, line 10: not valid YAML");
}
