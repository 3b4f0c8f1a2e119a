//! A trace written packet by packet, whole and damaged.

use super::{proto::*, *};
use flate2::{Compression, write::ZlibEncoder};
use proptest::prelude::*;
use prost::Message;
use rocsys_test_support::{need, query};
use std::{fs, io::Write};
use tempfile::NamedTempFile;

const MONOTONIC: u32 = 3;

fn frame(packets: &[TracePacket]) -> Vec<u8> {
    let framed =
        |packet: &TracePacket| [vec![0x0a], packet.encode_length_delimited_to_vec()].concat();
    packets.iter().flat_map(framed).collect()
}

/// Starts a sequence as Perfetto's SDK does, with a clock that counts differences in tens of ns.
fn start(sequence: u32, now: u64, names: &[&str]) -> [TracePacket; 3] {
    let packet = TracePacket { trusted_packet_sequence_id: sequence, ..TracePacket::default() };
    let clock = |clock_id, timestamp| Clock { clock_id, timestamp, ..Clock::default() };
    let private = Clock { is_incremental: true, unit_multiplier_ns: Some(10), ..clock(64, 7) };
    let intern = |names: &[&str]| {
        names.iter().zip(1..).map(|(&name, iid)| InternedText { iid, name: name.into() }).collect()
    };
    let track_uuid = Some(sequence.into());
    [
        TracePacket {
            sequence_flags: STATE_CLEARED,
            trace_packet_defaults: Some(PacketDefaults {
                track_event_defaults: Some(EventDefaults { track_uuid }),
                timestamp_clock_id: Some(64),
            }),
            clock_snapshot: Some(ClockSnapshot {
                clocks: vec![clock(BOOTTIME, now), clock(MONOTONIC, now - 900), private],
            }),
            ..packet.clone()
        },
        TracePacket {
            track_descriptor: Some(TrackDescriptor { uuid: sequence.into() }),
            ..packet.clone()
        },
        TracePacket {
            interned_data: Some(InternedData {
                event_categories: intern(&["host", "marker"]),
                event_names: intern(names),
            }),
            ..packet
        },
    ]
}

fn event(sequence: u32, time: u64, kind: i32, category: u64, name: u64) -> TracePacket {
    let (category_iids, name_iid) = match kind {
        SLICE_END => (vec![], None),
        _ => (vec![category], Some(name)),
    };
    TracePacket {
        trusted_packet_sequence_id: sequence,
        timestamp: Some(time),
        track_event: Some(TrackEvent { kind, category_iids, name_iid, ..TrackEvent::default() }),
        ..TracePacket::default()
    }
}

/// Has what the live mode of rocprof-sys writes: calls reported late, from another thread's
/// sequence, with explicit times and tracks.
fn trace() -> Vec<u8> {
    let late = |clock, time, kind| {
        let mut packet =
            TracePacket { timestamp_clock_id: Some(clock), ..event(2, time, kind, 0, 0) };
        let mut event = TrackEvent { kind, track_uuid: Some(1), ..TrackEvent::default() };
        if kind == SLICE_BEGIN {
            (event.name, event.categories) = (Some("late, \"x\"".into()), vec!["marker".into()]);
        }
        packet.track_event = Some(event);
        packet
    };
    let mut main = start(1, 1000, &["root", "step", "mark"]).to_vec();
    main.extend([
        event(1, 0, SLICE_BEGIN, 1, 1),
        event(1, 10, SLICE_BEGIN, 2, 2),
        event(1, 10, INSTANT, 2, 3),
        event(1, 10, SLICE_END, 0, 0),
        event(1, 0, SLICE_BEGIN, 2, 2),
        event(1, 10, SLICE_END, 0, 0),
        event(1, 10, SLICE_END, 0, 0),
    ]);
    let mut worker = start(2, 1350, &["step"]).to_vec();
    worker.extend([event(2, 0, SLICE_BEGIN, 2, 1), event(2, 1, SLICE_END, 0, 0)]);
    worker.extend([late(BOOTTIME, 1250, SLICE_END), late(MONOTONIC, 250, SLICE_BEGIN)]);
    let mut compressor = ZlibEncoder::new(Vec::new(), Compression::fast());
    compressor.write_all(&frame(&worker)).unwrap();
    main.push(TracePacket {
        compressed_packets: compressor.finish().ok(),
        ..TracePacket::default()
    });
    frame(&main)
}

fn read(bytes: &[u8]) -> (NamedTempFile, Result<Trace, Error>) {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    let trace = Trace::read(file.path(), &["marker".into()]);
    (file, trace)
}

fn failures(bytes: &[u8], expected: ExpectedSlices<'_>) -> Vec<String> {
    let findings = read(bytes).1.unwrap().check(expected).into_iter();
    let failure = |finding: Finding| match finding.verdict {
        Verdict::Failed { expected, actual } => {
            Some(format!("{}: {expected} / {actual}", finding.message))
        }
        _ => None,
    };
    findings.filter_map(failure).collect()
}

#[test]
fn the_table_is_that_of_perfettos_trace_processor() {
    let (file, trace) = read(&trace());
    let rows = trace.unwrap().rows.into_iter();
    let rows: Vec<_> = rows.map(|it| format!("{}|{}|{}", it.label, it.count, it.depth)).collect();
    assert_eq!(rows, ["step|2|1", "step|1|0", "late, \"x\"|1|2", "mark|1|3"]);
    let [table] = need!(query(
        &file,
        [
            "select name, count(*), depth from slice s where category = 'marker' group by name, depth \
          order by (select min(ts) from slice where name = s.name), min(ts)"
        ],
    ));
    assert_eq!(table.lines(), rows);
}

#[test]
fn a_part_of_a_label_or_of_the_table_is_not_enough() {
    let labels = ["step", "step", "late", "mark"].map(String::from);
    assert_eq!(
        failures(&trace(), ExpectedSlices { labels: &labels, ..ExpectedSlices::default() }),
        [r#"The slices differ: "late" / "late, \"x\"" count 1 depth 2"#]
    );
    let with_counts = |counts| failures(&trace(), ExpectedSlices { counts, ..Default::default() });
    assert_eq!(with_counts(&[2, 1, 1, 1]), [""; 0]);
    assert_eq!(with_counts(&[2, 1, 1]), [r#"The slices differ: no row / "mark" count 1 depth 3"#]);
    assert_eq!(with_counts(&[2, 1, 1, 1, 1]), ["The slices differ: count 1 / no row"]);
}

#[test]
fn faults_that_perfetto_passes_over_are_found() {
    for (extra, message) in [
        (frame(&[event(1, 1, SLICE_END, 0, 0)]), "Every end has a begin"),
        (frame(&[event(1, 1, SLICE_BEGIN, 1, 1)]), "Every slice ends"),
        (frame(&[event(1, 1, INSTANT, 1, 99)]), "Every name, category and clock is defined"),
        (vec![0x0a, 9, 0], "The file is whole"),
        (vec![0; 8], "The file is whole"),
    ] {
        let found = failures(&[trace(), extra].concat(), ExpectedSlices::default());
        assert!(found.len() == 1 && found[0].starts_with(message), "{found:?}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_damaged_trace_gives_a_table_or_an_error(at: prop::sample::Index, byte: u8) {
        let mut bytes = trace();
        *at.get_mut(&mut bytes) = byte;
        if let Ok(trace) = read(&bytes).1 {
            prop_assert!(trace.rows.iter().map(|row| row.count).sum::<u64>() <= 8);
        }
    }
}
