//! Plans for AMD's own panels, checked against the hardware's slots.

use std::collections::{BTreeMap, BTreeSet};

use rocsys_compute::counters::{CounterSet, Definitions, Device, Needs, plan_passes};
use rocsys_compute::metrics::Panels;
use rocsys_test_support::{Scratch, data, need};

fn slots_of(block: &str) -> usize {
    match block {
        "SQ" => 8,
        "SPI" => 6,
        "TCP" | "TCC" => 4,
        _ => 2,
    }
}

/// An accumulator takes two.
fn slots_taken(names: &BTreeSet<&str>) -> usize {
    names.len() + names.iter().filter(|name| name.ends_with("_ACCUM")).count()
}

/// The distinct counters of each block; the channels of a counter are one.
fn by_block<'a>(names: impl Iterator<Item = &'a String>) -> BTreeMap<String, BTreeSet<&'a str>> {
    let mut blocks: BTreeMap<String, BTreeSet<&str>> = BTreeMap::new();
    for name in names {
        let block = name.split('_').next().unwrap().replace("SQC", "SQ");
        blocks.entry(block).or_default().insert(name.split('[').next().unwrap());
    }
    blocks
}

#[test]
fn plans_place_every_counter_within_the_slots() {
    let (panels, file) =
        (need!(data("compute/panels")), need!(data("compute/counter_defs_compute.yaml")));
    let (definitions, scratch) = (Definitions::load(&file).unwrap(), Scratch::new());
    for model in ["MI100", "MI210", "MI300X", "MI350X"] {
        let device = Device::model(model).unwrap();
        let channels = (device.dies() * device.channels_per_die()) as u32;
        let panels = Panels::load(device.architecture(), Some(&panels)).unwrap();
        let mut needs = panels.needs(&[], channels).unwrap();
        needs.remove_unavailable(&CounterSet::new(&definitions, &device).unwrap());
        assert!(needs.counters.contains(&format!("TCC_HIT[{}]", channels - 1)));
        let passes = plan_passes(&needs, None).unwrap();

        let placed: BTreeSet<&String> = passes.iter().flat_map(|pass| &pass.counters).collect();
        assert!(needs.counters.iter().all(|name| placed.contains(name)));
        let blocks = by_block(placed.into_iter());
        let least =
            blocks.iter().map(|(block, names)| slots_taken(names).div_ceil(slots_of(block))).max();
        assert!((0..=1).contains(&(passes.len() as i64 - least.unwrap() as i64)), "{model}");
        for channel_counter in &blocks["TCC"] {
            let has_it = |names: &[String]| {
                names.iter().any(|n| n.split('[').next() == Some(channel_counter))
            };
            assert_eq!(passes.iter().filter(|pass| has_it(&pass.counters)).count(), 1);
        }
        let mut extended = definitions.clone();
        for pass in &passes {
            let blocks = by_block(pass.counters.iter());
            assert!(blocks.iter().all(|(block, names)| slots_taken(names) <= slots_of(block)));
            if let Some(text) = pass.extra_definitions(&device) {
                extended = extended.append(&scratch.write("extra.yaml", text)).unwrap();
            }
        }
        let counters = CounterSet::new(&extended, &device).unwrap();
        passes
            .iter()
            .for_each(|p| counters.check_one_pass(p.counters.iter().map(|n| &**n)).unwrap());
        let readings = Vec::from_iter((0..channels).map(f64::from));
        let readings = counters.by_name("TCC_HIT").unwrap().records(&readings).unwrap();
        assert_eq!(counters.evaluate("TCC_HIT[21]", &readings).unwrap()[0].value, 21.0);
    }
}

#[test]
fn a_level_counter_shares_its_pass_with_what_it_is_divided_by() {
    let needs =
        Panels::built_in("gfx90a").unwrap().needs(&["2.1.30".parse().unwrap()], 32).unwrap();
    let passes = plan_passes(&needs, None).unwrap();
    assert_eq!((passes.len(), passes[0].name.as_str()), (1, "SQ_IFETCH_LEVEL"));
    let text = "pmc: SQ_IFETCH_LEVEL SQ_IFETCH_LEVEL_ACCUM SQ_IFETCH\n\ngpu:\nrange:\nkernel:\n";
    assert_eq!(passes[0].input_file(), text);
}

#[test]
fn derived_counters_are_expanded_before_slots_are_counted() {
    let definitions = Definitions::load(&need!(data("compute/counter_defs.yaml"))).unwrap();
    let counters = CounterSet::new(&definitions, &Device::model("MI300X").unwrap()).unwrap();
    counters.check_one_pass(["FETCH_SIZE", "TCC_BUBBLE_sum", "TCC_HIT", "CU_NUM"]).unwrap();
    let both = ["FETCH_SIZE", "WRITE_SIZE"];
    let error = counters.check_one_pass(both).unwrap_err().to_string();
    assert!(error.starts_with("exceeds hardware limit: 5 counters of block TCC"), "{error}");
    assert_eq!(plan_passes(&Needs::new(both), Some(&counters)).unwrap().len(), 2);
}
