//! Holds the fast paths equal to a decoder that takes one field at a time and shares no table
//! with them.

use std::collections::HashMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rocsys_compute::pc_sampling::Architecture::{self, Gfx9, Gfx11, Gfx12, Gfx950};
use rocsys_compute::pc_sampling::{
    CodeObject, HostTrapRecord, Method, Parser, Record, StochasticRecord,
};

use crate::buffer::{Buffer, Random, Recorder, trap_id};

const OBJECTS: [CodeObject; 4] = [
    CodeObject { id: 1, base: 0x1000, size: 0x100 },
    CodeObject { id: 2, base: 0x1100, size: 0x40 },
    CodeObject { id: 3, base: 0x2000, size: 0x100 },
    CodeObject { id: 4, base: u64::MAX - 0xff, size: 0x100 },
];

fn bits(value: u64, high: u32, low: u32) -> u64 {
    (value >> low) % (1 << (high - low + 1))
}

/// A record's fields in a row, or `None` for an invalid one.
type Fields = Option<Vec<u64>>;

fn fields<R: Record>(record: &R) -> Fields {
    let sample = record.sample()?;
    let (at, ids) = (sample.location, sample.dispatch);
    let mut all = vec![at.code_object, at.offset, ids.internal, ids.external, ids.id];
    all.extend([sample.exec_mask, sample.timestamp, sample.wave_in_group.into(), sample.hw_id]);
    all.extend(sample.workgroup.map(u64::from));
    if let Some(state) = record.wave_state() {
        all.extend([state.issued.into(), state.instruction_type as u64, state.stall_reason as u64]);
        all.extend([state.wave_count, state.snapshot].map(u64::from));
        all.extend(state.memory_counters.map(u64::from));
    }
    Some(all)
}

fn plain_hw_id(architecture: Architecture, raw: u64, chiplet: u64) -> u64 {
    let at = |high, low| bits(raw, high, low);
    #[rustfmt::skip]
    let parts = match architecture {
        Gfx9 | Gfx950 => [chiplet, at(3, 0), at(5, 4), at(7, 6), at(11, 8), at(12, 12), at(15, 13),
            at(19, 16), at(23, 20), at(26, 24), at(31, 30)],
        Gfx12 => [0, at(4, 0), at(15, 14), at(21, 20), at(13, 10), at(16, 16), at(19, 18),
            at(27, 23), at(31, 28), at(8, 5), at(17, 17)],
        _ => [0; 11],
    };
    parts.iter().zip([0, 6, 13, 15, 19, 23, 24, 29, 36, 42, 46]).map(|(part, to)| part << to).sum()
}

fn plain_state(architecture: Architecture, [data0, data1, data2]: [u64; 3]) -> Fields {
    // For each pipe in the order of the output, its bit in the raw byte. 8 is always clear.
    let pipes = |byte: u64, places: [u32; 10]| -> u64 {
        places.iter().zip(0..).map(|(&place, pipe)| bits(byte, place, place) << pipe).sum()
    };
    let (issued, waves) = (bits(data0, 1, 1), bits(data1, 5, 0));
    match architecture {
        Gfx9 | Gfx950 if bits(data0, 0, 0) == 1 && bits(data0, 26, 26) == 0 => {
            let types = [1, 2, 3, 4, 5, 7, 8, 9, 10, 11, 12, 13, 14, 15, 0, 0];
            let (kind, reason) = (types[bits(data0, 6, 3) as usize], bits(data0, 9, 7) + 1);
            let places = [7, 6, 3, 8, 5, 4, 2, 1, 0, 8];
            let snapshot = reason
                + (pipes(bits(data0, 17, 10), places) << 5)
                + (pipes(bits(data0, 25, 18), places) << 16)
                + (bits(data0, 2, 2) << 27);
            Some(vec![issued, kind, reason, waves, snapshot])
        }
        Gfx12 if bits(data0, 0, 0) == 1 => {
            let types = [1, 3, 4, 5, 6, 8, 9, 10, 11, 12, 13, 14, 15, 16, 7, 2];
            let kind = types[bits(data0, 5, 2) as usize];
            let reason = [1, 2, 3, 6, 9, 5, 8, 4][bits(data0, 8, 6) as usize];
            let places = [6, 8, 3, 2, 5, 4, 8, 1, 8, 0];
            let snapshot = reason
                + (pipes(bits(data1, 13, 6), places) << 5)
                + (pipes(bits(data1, 21, 14), places) << 16);
            Some(vec![issued, kind, reason, waves, snapshot, data2])
        }
        Gfx11 => Some(vec![0; 5]),
        _ => None,
    }
}

fn plain(architecture: Architecture, method: Method, raw: [u64; 8], number: Option<u64>) -> Fields {
    let half = |offset: usize| bits(raw[offset / 8] >> (offset % 8 * 8), 31, 0);
    let (mut pc, mut state) = (raw[0], Vec::new());
    if method == Method::Stochastic {
        state = plain_state(architecture, [half(36), half(40), half(44)])?;
        if architecture == Gfx950 && bits(half(40), 31, 31) == 1 {
            pc = pc.wrapping_sub(8);
        }
    }
    let object = OBJECTS.iter().find(|object| pc >= object.base && pc - object.base < object.size);
    let mut all = object.map_or(vec![0, pc], |object| vec![object.id, pc - object.base]);
    all.extend(number.map_or([0; 3], |number| [number, number + 1000, number + 2000]));
    all.extend([raw[1], raw[6], bits(half(28), 5, 0)]);
    all.push(plain_hw_id(architecture, half(32), bits(half(28), 13, 8)));
    all.extend([half(16), half(20), half(24)]);
    all.extend(state);
    Some(all)
}

/// One sample in `calm` has a stray address, and as many an unknown dispatch: the vector loop
/// runs only where they have not.
fn compare<R: Record>(
    architecture: Architecture,
    seed: u64,
    batches: &[u64],
    calm: u64,
    most: usize,
) {
    let (mut random, mut buffer) = (Random(seed), Buffer::default());
    let (mut known, mut expected, mut unmatched) = (HashMap::new(), Vec::new(), 0);
    for &samples in batches {
        // Devices 0 and 16 share a shard of the map.
        let device = [0, 1, 16][random.below(3) as usize];
        let mut keys = Vec::new();
        for _ in 0..=random.below(5) {
            let queue = [random.below(4) * 2056, random.word(), 1 + random.below(6)];
            let (key, number) = (trap_id(queue[0], queue[1], queue[2]), random.below(1 << 60));
            buffer.dispatch(device, queue, number);
            known.insert((device, key), number);
            keys.push(key);
        }
        buffer.batch(device, samples);
        for _ in 0..samples {
            let mut raw = [(); 8].map(|()| random.word());
            raw[7] = keys[random.below(keys.len() as u64) as usize];
            let home = [0x1008, 0x1108, 0x1800, u64::MAX - 0x7f][(raw[7] % 4) as usize];
            raw[0] = home + random.below(0x30);
            match random.below(calm) {
                0 => raw[7] ^= 1 << random.below(64),
                1 => {
                    let object = OBJECTS[random.below(4) as usize];
                    let edge = object.base.wrapping_add(object.size * random.below(2));
                    raw[0] = edge.wrapping_add(random.below(20)).wrapping_sub(10);
                }
                _ => {}
            }
            if random.below(8) != 0 {
                raw[4] = (raw[4] | 1 << 32) & !(1 << 58);
            }
            buffer.slot(raw);
            let number = known.get(&(device, raw[7])).copied();
            let record = plain(architecture, R::METHOD, raw, number);
            unmatched += u64::from(record.is_some() && number.is_none());
            expected.push(record);
        }
    }
    let invalid = expected.iter().filter(|record| record.is_none()).count() as u64;
    let mut first: Option<Vec<R>> = None;
    for (most, streamed) in [(most, false), (most, true), (7, false)] {
        let parser = Parser::new();
        OBJECTS.iter().for_each(|&object| assert!(parser.code_objects().insert(object)));
        let mut sink = Recorder::<R, _>::granting(|wanted| wanted.min(most));
        let summary = match streamed {
            true => {
                parser.parse_stream(architecture, &buffer.0[..], buffer.0.len() as u64, &mut sink)
            }
            false => parser.parse(architecture, &buffer.0, &mut sink),
        };
        let summary = summary.unwrap();
        let counts = (summary.samples, summary.invalid, summary.unmatched);
        assert_eq!(counts, (expected.len() as u64, invalid, unmatched));
        for (index, (record, expected)) in sink.records.iter().zip(&expected).enumerate() {
            assert_eq!(&fields(record), expected, "record {index}");
        }
        assert!(
            *first.get_or_insert_with(|| sink.records.clone()) == sink.records,
            "padding differs"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96,
        rng_seed: RngSeed::Fixed(9),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn random_buffers_decode_as_the_plain_decoder_says(
        architecture in prop::sample::select(vec![Gfx9, Gfx950, Gfx11, Gfx12]),
        seed: u64,
        batches in prop::collection::vec(0..500_u64, 1..5),
        calm in prop::sample::select(vec![3_u64, 60, 2000]),
        most in prop_oneof![30..128_usize, 128..600_usize],
    ) {
        compare::<HostTrapRecord>(architecture, seed, &batches, calm, most);
        compare::<StochasticRecord>(architecture, seed, &batches, calm, most);
    }

    #[test]
    fn arbitrary_packets_never_panic(
        slots in prop::collection::vec((4..8_u64, 0..4_u64, any::<[u64; 8]>()), 0..12),
        cut in 0..64_usize,
    ) {
        let mut buffer = Buffer::default();
        for (tag, size, mut words) in slots {
            (words[0], words[2]) = (tag, if size == 3 { words[2] } else { size });
            buffer.slot(words);
        }
        buffer.0.truncate(buffer.0.len().saturating_sub(cut));
        let mut records = Vec::<StochasticRecord>::new();
        let parsed = Parser::new().parse(Gfx950, &buffer.0, &mut records);
        prop_assert_eq!(parsed.unwrap_or_else(|error| error.summary).samples, records.len() as u64);
    }
}

/// The last 101 samples are a run of their own, which takes the narrower vector loop.
#[test]
fn a_batch_large_enough_to_bypass_the_caches_decodes_alike() {
    compare::<HostTrapRecord>(Gfx12, 1, &[3, 3 * 16_384 + 101], 500, usize::MAX);
    compare::<StochasticRecord>(Gfx950, 2, &[3, 3 * 16_384 + 101], 500, usize::MAX);
}
