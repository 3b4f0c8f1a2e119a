//! Definition files and the expressions of derived counters.

use std::fs;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rocsys_compute::counters::{
    CounterError, CounterSet, Definitions, Device, Dimension, Expression, Record, Source,
};
use rocsys_test_support::{Scratch, data, need};

fn device(architecture: &str, dies: u64, engines: u64) -> Device {
    let properties = [
        ("simd_count", 64),
        ("simd_per_cu", 4),
        ("array_count", dies * engines),
        ("simd_arrays_per_engine", 1),
        ("num_xcc", dies),
        ("wave_front_size", 64),
    ];
    Device::new("described", architecture, properties).unwrap()
}

/// X counts in block SQ, typed in lower case, and C in TCC; `derived` starts on line 5 of the file.
fn counters_with(device: &Device, derived: &[(&str, &str)]) -> rocsys_compute::Result<CounterSet> {
    let line = |name: &str, source: &str| {
        format!("  - {{name: {name}, definitions: [{{architectures: [gfx942], {source}}}]}}\n")
    };
    let mut text = "rocprofiler-sdk:\n  counters:\n".to_owned();
    text += &(line("X", "block: sq, event: 1") + &line("C", "block: TCC, event: 2"));
    text.extend(derived.iter().map(|(name, value)| line(name, &format!("expression: '{value}'"))));
    let scratch = Scratch::new();
    CounterSet::new(&Definitions::load(&scratch.write("own.yaml", text))?, device)
}

fn values(records: Vec<Record>) -> Vec<f64> {
    records.iter().map(|record| record.value).collect()
}

#[test]
fn a_model_has_the_property_from_which_rocm_6_counts_compute_units() {
    let model = Device::model("MI300X").unwrap();
    let counters = counters_with(&model, &[("CU_NUM", "cu_per_simd_array*array_count")]).unwrap();
    assert_eq!(values(counters.evaluate("CU_NUM", &[]).unwrap()), [320.0]);
}

#[test]
fn every_shipped_expression_parses_and_evaluates() {
    for file in ["counter_defs.yaml", "counter_defs_compute.yaml"] {
        let definitions = Definitions::load(&need!(data(format!("compute/{file}")))).unwrap();
        assert_eq!(definitions.architectures().count(), 21);
        for architecture in definitions.architectures() {
            let counters = CounterSet::new(&definitions, &device(architecture, 1, 2)).unwrap();
            let hardware = counters
                .iter()
                .filter(|c| matches!(c.definition().source, Source::Hardware { .. }));
            let readings: Vec<Record> = hardware
                .flat_map(|c| c.records(&vec![1.0; c.instance_count() as usize]).unwrap())
                .collect();
            for counter in counters.iter() {
                let records = counters.evaluate(&counter.definition().name, &readings).unwrap();
                assert_eq!(records.len() as u64, counter.instance_count());
                assert!(records.iter().all(|r| r.counter() == counter.definition().id));
            }
            assert_eq!(values(counters.evaluate("CU_NUM", &[]).unwrap()), [16.0]);
        }
    }
}

#[test]
fn expressions_have_the_documented_values() {
    let counters = counters_with(&device("gfx942", 2, 2), &[]).unwrap();
    let readings = counters.by_name("X").unwrap().records(&[1.0, 2.0, 3.0, 4.0]).unwrap();
    // Records come sorted by id, in which the engine outweighs the die.
    let cases: [(&str, &[f64]); 13] = [
        ("reduce(X,sum)", &[10.0]),
        ("reduce(X,avr)", &[2.5]),
        ("reduce(X,min) + 10 * reduce(X,max)", &[41.0]),
        ("reduce(X,sum,[DIMENSION_XCC])", &[4.0, 6.0]),
        ("select(X,[DIMENSION_XCC=[1]])", &[3.0, 4.0]),
        ("X*100/reduce(X,sum)", &[10.0, 30.0, 20.0, 40.0]),
        ("X/0", &[0.0; 4]),
        ("12/X", &[12.0, 4.0, 6.0, 3.0]),
        ("10-X", &[9.0, 7.0, 8.0, 6.0]),
        ("0.5*1e3 // a comment", &[500.0]),
        ("8-2-1+simd_per_cu", &[9.0]),
        ("reduce(X,sum,[DIMENSION_XCC]) - select(X,[DIMENSION_XCC=[0]])", &[3.0, 4.0]),
        ("reduce(accumulate(X, HIGH_RES),sum,[DIMENSION_XCC,DIMENSION_SHADER_ENGINE])", &[10.0]),
    ];
    for (text, expected) in cases {
        let expression = text.parse().unwrap();
        assert_eq!(
            values(counters.evaluate_expression(&expression, &readings).unwrap()),
            expected,
            "{text}"
        );
        let sizes = counters.dimensions_of(&expression).unwrap().into_iter().map(|e| e.size);
        assert_eq!(sizes.product::<u64>(), expected.len() as u64, "{text}");
    }
}

#[test]
fn readings_that_are_short_or_absent_have_errors_of_their_own() {
    let counters = counters_with(&device("gfx942", 2, 2), &[("SUM", "reduce(X,sum)")]).unwrap();
    let short = counters.by_name("X").unwrap().records(&[1.0]).unwrap_err();
    assert!(matches!(short, CounterError::WrongValueCount { instances: 4, values: 1, .. }));
    assert_eq!(counters.evaluate("SUM", &[]), Err(CounterError::NotRead("X".into())));
}

#[test]
fn select_reaches_the_highest_positions() {
    let derived = [("LAST", "select(X,[DIMENSION_SHADER_ENGINE=[63]])")];
    let counters = counters_with(&device("gfx942", 1, 64), &derived).unwrap();
    let readings =
        counters.by_name("X").unwrap().records(&Vec::from_iter((0..64).map(f64::from))).unwrap();
    let records = counters.evaluate("LAST", &readings).unwrap();
    assert_eq!(records[0].position(Dimension::None), 0);
    assert_eq!(values(records), [63.0]);
}

#[test]
fn a_bad_definition_is_reported_with_its_file_and_line() {
    for (expression, message) in [
        ("B+1", "a cycle: A -> B -> A"),
        ("MISSING", "counter not found: MISSING"),
        ("reduce(X,mean)", "expected one of sum, avr, min, max at character 10"),
        ("reduce(X,sum,[DIMENSION_CU])", "expected one of DIMENSION_XCC"),
        ("select(X,[DIMENSION_XCC=[64]])", "above 63"),
        ("select(X,[DIMENSION_XCC=[0:1]])", "range"),
        ("accumulate(C,LOW_RES)", "only counters of block SQ"),
        ("X+C", "different dimensions"),
        ("-X", "expected a number"),
        (&"(".repeat(200), "expected a number"),
        (&"X+".repeat(450), "more than 400"),
    ] {
        let error = counters_with(&device("gfx942", 2, 2), &[("A", expression), ("B", "A")]);
        let error = error.unwrap_err().to_string();
        assert!(error.contains("own.yaml, line 5: A: ") && error.contains(message), "{error}");
    }
}

#[test]
fn a_cut_off_definitions_file_is_refused() {
    let (text, scratch) =
        (fs::read(need!(data("compute/counter_defs.yaml"))).unwrap(), Scratch::new());
    let error = Definitions::load(&scratch.write("cut.yaml", &text[..600])).unwrap_err();
    assert!(error.to_string().contains("cut.yaml, line 10: ALUStalledByLDS needs"), "{error}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_text_parses_or_gives_a_place(
        text in r"(reduce\(|select\(|,sum|DIMENSION_XCC|//|[-+*/(),=:Xé0-9.e\[\] ]){0,12}"
    ) {
        if let Err(CounterError::Expression(message)) = text.parse::<Expression>() {
            prop_assert!(message.contains("at character") || message.contains("at the end"));
        }
    }
}
