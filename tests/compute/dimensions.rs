//! Instance ids and block dimensions: the checks of rocprofiler-sdk's `dimension.cpp`.

use rocsys_compute::counters::{
    CounterError, CounterId, CounterSet, Definitions, Device, Dimension, InstanceId, Record, Source,
};
use rocsys_test_support::{Scratch, data, need};

fn set(id: &mut InstanceId, dimension: Dimension, position: u64) {
    *id = id.with_position(dimension, position).unwrap();
    check(*id, dimension, position);
}

fn check(id: InstanceId, dimension: Dimension, position: u64) {
    assert_eq!(id.position(dimension), position);
    assert_eq!(Record { id, value: 0.0 }.position(dimension), position);
}

#[test]
fn the_counter_is_in_the_top_sixteen_bits() {
    let id = InstanceId(0).with_counter(CounterId(123));
    assert_eq!(id, InstanceId(0x007B_0000_0000_0000));
    let id = id.with_counter(CounterId(321));
    assert_eq!(id, InstanceId(0x0141_0000_0000_0000));
    assert_eq!(
        (id.counter(), Record { id, value: 0.0 }.counter()),
        (CounterId(321), CounterId(321))
    );
}

#[test]
fn setting_a_dimension_leaves_the_others_alone() {
    let mut id = InstanceId(0).with_counter(CounterId(321));
    for factor in 1..=6 {
        for (number, &dimension) in (1..).zip(Dimension::ALL) {
            assert_eq!(dimension as u64, number);
            assert!(dimension.name().starts_with("DIMENSION_"));
            set(&mut id, dimension, number);
            set(&mut id, dimension, number * factor);
            let both_ways = Dimension::ALL.iter().chain(Dimension::ALL.iter().rev()).copied();
            for other in both_ways.filter(|&other| other != dimension) {
                set(&mut id, other, 63);
                check(id, dimension, number * factor);
            }
        }
    }
    assert_eq!(id.counter(), CounterId(321));
}

#[test]
fn setting_a_dimension_clears_its_old_bits() {
    let mut id = InstanceId(0);
    for &dimension in Dimension::ALL.iter().rev() {
        set(&mut id, dimension, 5 * dimension as u64);
        set(&mut id, dimension, 3 * dimension as u64);
        for position in 1..=63 {
            let mut fresh = InstanceId(0);
            set(&mut fresh, dimension, position);
            assert_eq!(fresh.0, position << (6 * (dimension as u64 - 1)));
        }
    }
}

#[test]
fn dimension_zero_is_all_48_bits_and_too_large_values_are_errors() {
    let mut id = InstanceId(0).with_counter(CounterId(123));
    set(&mut id, Dimension::None, 0xFAFB_FCFD_FEFF);
    assert_eq!(id.counter(), CounterId(123));
    assert!(id.with_position(Dimension::None, 1 << 48).is_err());
    assert!(id.with_position(Dimension::Instance, 64).is_err());
    assert!(CounterId::try_from(65_536).is_err());
    assert_eq!(CounterId::try_from(65_535), Ok(CounterId(65_535)));
}

#[test]
fn every_counter_of_every_device_has_its_blocks_dimensions() {
    let definitions = Definitions::load(&need!(data("compute/counter_defs.yaml"))).unwrap();
    // Dies, engines per die, hardware counters, then the instances of GRBM, SQ, TA, TCC and TCA.
    for (model, dies, engines, hardware, counts) in [
        ("MI100", 1, 8, 243, [1, 8, 128, 32, 32]),
        ("MI210", 1, 8, 261, [1, 8, 112, 32, 32]),
        ("MI300A", 6, 4, 265, [6, 24, 264, 96, 192]),
        ("MI300X", 8, 4, 265, [8, 32, 352, 128, 256]),
        ("MI350X", 8, 4, 428, [8, 32, 288, 128, 256]),
    ] {
        let device = Device::model(model).unwrap();
        let counters = CounterSet::new(&definitions, &device).unwrap();
        let (mut hardware_seen, mut constants_seen) = (0, 0);
        for counter in counters.iter() {
            let mut expected = Vec::new();
            let count = match &counter.definition().source {
                Source::Constant => {
                    constants_seen += 1;
                    expected.push((7, "DIMENSION_INSTANCE", 1));
                    1
                }
                Source::Hardware { block, .. } => {
                    hardware_seen += 1;
                    assert_eq!(device.block_dimensions(block).unwrap(), counter.dimensions());
                    let (count, engines) = match block.as_str() {
                        "GRBM" | "CPC" | "CPF" => (counts[0], 1),
                        "SQ" | "SPI" => (counts[1], engines),
                        "TA" | "TD" | "TCP" => (counts[2], engines),
                        "TCC" => (counts[3], 1),
                        _ => (counts[4], 1),
                    };
                    expected.extend((dies > 1).then_some((1, "DIMENSION_XCC", dies)));
                    expected.push((7, "DIMENSION_INSTANCE", count / dies / engines));
                    expected.extend((engines > 1).then_some((
                        3,
                        "DIMENSION_SHADER_ENGINE",
                        engines,
                    )));
                    count
                }
                _ => continue,
            };
            let by_id = counters.by_id(counter.definition().id).unwrap();
            let listed =
                by_id.dimensions().iter().map(|e| (e.dimension as u8, e.dimension.name(), e.size));
            assert_eq!(
                listed.collect::<Vec<_>>(),
                expected,
                "{model} {}",
                counter.definition().name
            );
            assert_eq!(counter.instance_count(), count);
        }
        assert_eq!(hardware_seen, hardware);
        assert!(constants_seen >= 5);
        assert!(matches!(counters.by_id(CounterId(0)), Err(CounterError::NotFound(_))));
    }
}

#[test]
fn avail_lists_the_counters_of_a_model_or_of_each_gpu_of_the_machine() {
    let (definitions, scratch) = (need!(data("compute/counter_defs.yaml")), Scratch::new());
    let avail = |flags: &str| {
        let command = scratch.rocsys("rocsys-avail").arg("--hw-counters").args(flags.split(' '));
        command.env("ROCPROFILER_METRICS_PATH", definitions.parent().unwrap())
    };
    let words = |text: String| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let listed = words(avail("--model mi300x").succeeds().stdout);
    assert!(listed.contains("TCC_HIT TCC 128 DIMENSION_XCC[8] DIMENSION_INSTANCE[16] "));
    assert!(listed.contains("TCC_HIT_sum derived 1 DIMENSION_INSTANCE[1] "));
    avail("--model MI999").fails().stderr_has("choose from");
    avail("--topology nodes").fails().stderr_has("no AMD GPU");

    scratch.write("nodes/0/properties", "cpu_cores_count 64\nsimd_count 0\n");
    for (node, version, simds, per_unit, arrays, per_engine) in
        [(1, 90010, 416, 4, 8, 1), (2, 90010, 440, 4, 8, 1), (3, 110000, 192, 2, 12, 2)]
    {
        let properties = format!(
            "simd_count {simds}\nsimd_per_cu {per_unit}\narray_count {arrays}\nwave_front_size 64\n\
             simd_arrays_per_engine {per_engine}\ngfx_target_version {version}\n"
        );
        scratch.write(format!("nodes/{node}/properties"), properties);
    }
    let listed =
        words(avail("--topology nodes --counter ^(ta_ta_busy|sq_waves)$").succeeds().stdout);
    for part in [
        "node 1: gfx90a, 104 compute units",
        "TA_TA_BUSY TA 112 ",
        "TA_TA_BUSY TA 120 ",
        "SQ_WAVES SQ 48 DIMENSION_WGP[4] DIMENSION_SHADER_ENGINE[6] DIMENSION_SHADER_ARRAY[2]",
    ] {
        assert!(listed.contains(part), "{part} is not in {listed}");
    }
}
