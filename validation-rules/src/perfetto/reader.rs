//! Collects the begins and ends of a trace's slices by track.

use super::proto::{self, Clock, TracePacket, TrackEvent};
use flate2::bufread::ZlibDecoder;
use foldhash::{HashMap, HashSet};
use prost::Message;
use std::{
    io::{self, BufRead, BufReader, ErrorKind, Read},
    ops::RangeInclusive,
    rc::Rc,
};

const PACKET_TAG: u8 = 0x0a;
/// Perfetto's own limit.
const MAX_PACKET_BYTES: u64 = 256 << 20;
/// Clocks with these ids belong to one sequence.
const PRIVATE_CLOCKS: RangeInclusive<u32> = 64..=127;

/// A begin or an end. Sorting these puts them in the order in which Perfetto takes them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Edge {
    pub time: i64,
    pub position: u32,
    /// The place of a begin's name in [`Reader::labels`], or one of the two values below.
    pub label: u32,
}

pub(super) const END: u32 = u32::MAX;
pub(super) const OTHER_CATEGORY: u32 = u32::MAX - 1;

/// How to turn a clock's readings into boot time.
#[derive(Clone, Copy)]
struct Timebase {
    offset: i64,
    unit: u64,
    /// The latest reading, for a clock whose readings are differences.
    latest: Option<u64>,
}

#[derive(Default)]
struct Sequence {
    names: HashMap<u64, Vec<u8>>,
    categories: HashMap<u64, Vec<u8>>,
    track: Option<u64>,
    clock: Option<u32>,
}

#[derive(Default)]
pub(super) struct Reader<'a> {
    /// Empty for all.
    wanted: &'a [String],
    sequences: HashMap<u32, Sequence>,
    clocks: HashMap<(Option<u32>, u32), Timebase>,
    label_ids: HashMap<Rc<[u8]>, u32>,
    edge_count: u32,
    pub labels: Vec<Rc<[u8]>>,
    pub categories: HashSet<Vec<u8>>,
    pub tracks: HashMap<u64, Vec<Edge>>,
    pub declared_tracks: HashSet<u64>,
    /// Events that use a name, category or clock that the trace has not defined.
    pub unresolved: u64,
    pub packet_count: u64,
}

fn invalid(cause: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause.to_string())
}

/// Reads the next packet into `packet`, or says that the file has ended.
fn read_packet(input: &mut dyn BufRead, packet: &mut Vec<u8>) -> io::Result<bool> {
    let mut bytes = Read::bytes(&mut *input);
    match bytes.next().transpose()? {
        None => return Ok(false),
        Some(PACKET_TAG) => {}
        Some(_) => return Err(invalid("bytes that are no packet")),
    }
    let cut_off = || invalid("a packet that is cut off");
    let mut len = 0;
    for shift in (0..64).step_by(7) {
        let byte = bytes.next().ok_or_else(cut_off)??;
        len |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            break;
        }
    }
    if len > MAX_PACKET_BYTES {
        return Err(invalid("a packet of over 256 MiB"));
    }
    packet.clear();
    if input.take(len).read_to_end(packet)? as u64 == len { Ok(true) } else { Err(cut_off()) }
}

fn clock_key(sequence: u32, clock: u32) -> (Option<u32>, u32) {
    (PRIVATE_CLOCKS.contains(&clock).then_some(sequence), clock)
}

impl<'a> Reader<'a> {
    pub(super) fn new(wanted: &'a [String]) -> Self {
        Self { wanted, declared_tracks: HashSet::from_iter([0]), ..Self::default() }
    }

    pub(super) fn read(&mut self, input: &mut dyn BufRead, is_compressed: bool) -> io::Result<()> {
        let mut bytes = Vec::new();
        while read_packet(input, &mut bytes)? {
            let packet = TracePacket::decode(&bytes[..]).map_err(invalid)?;
            if packet.zstd_compressed_packets.is_some() {
                return Err(invalid("packets compressed with zstd, which rocsys cannot read"));
            }
            match &packet.compressed_packets {
                Some(_) if is_compressed => return Err(invalid("packets compressed twice")),
                Some(inner) => {
                    self.read(&mut BufReader::new(ZlibDecoder::new(&inner[..])), true)?
                }
                None => self.packet(packet)?,
            }
            self.packet_count += 1;
        }
        Ok(())
    }

    fn packet(&mut self, packet: TracePacket) -> io::Result<()> {
        let id = packet.trusted_packet_sequence_id;
        let sequence = self.sequences.entry(id).or_default();
        if packet.incremental_state_cleared || packet.sequence_flags & proto::STATE_CLEARED != 0 {
            *sequence = Sequence::default();
        }
        if let Some(defaults) = packet.trace_packet_defaults {
            sequence.clock = defaults.timestamp_clock_id;
            sequence.track = defaults.track_event_defaults.and_then(|it| it.track_uuid);
        }
        if let Some(interned) = packet.interned_data {
            let entry = |text: proto::InternedText| (text.iid, text.name);
            sequence.names.extend(interned.event_names.into_iter().map(entry));
            sequence.categories.extend(interned.event_categories.into_iter().map(entry));
        }
        let clock = packet.timestamp_clock_id.or(sequence.clock).filter(|&clock| clock != 0);
        self.declared_tracks.extend(packet.track_descriptor.map(|track| track.uuid));
        if let Some(snapshot) = packet.clock_snapshot {
            self.snapshot(id, &snapshot.clocks);
            return Ok(());
        }
        let time = self.time(id, clock.unwrap_or(proto::BOOTTIME), packet.timestamp.unwrap_or(0));
        match (packet.track_event, time) {
            (Some(event), Some(time)) => return self.event(id, time, &event),
            (Some(_), None) => self.unresolved += 1,
            (None, _) => {}
        }
        Ok(())
    }

    fn snapshot(&mut self, sequence: u32, clocks: &[Clock]) {
        let unit = |clock: &Clock| clock.unit_multiplier_ns.unwrap_or(1);
        let nanoseconds = |clock: &Clock| clock.timestamp.wrapping_mul(unit(clock)) as i64;
        let shared = || clocks.iter().filter(|clock| !PRIVATE_CLOCKS.contains(&clock.clock_id));
        let Some(anchor) = shared().min_by_key(|it| it.clock_id != proto::BOOTTIME) else { return };
        let known = self.clocks.get(&(None, anchor.clock_id));
        let now = nanoseconds(anchor).wrapping_add(known.map_or(0, |base| base.offset));
        for clock in clocks {
            let offset = now.wrapping_sub(nanoseconds(clock));
            let latest = clock.is_incremental.then_some(clock.timestamp);
            let base = Timebase { offset, unit: unit(clock), latest };
            self.clocks.insert(clock_key(sequence, clock.clock_id), base);
        }
    }

    fn time(&mut self, sequence: u32, clock: u32, mut reading: u64) -> Option<i64> {
        if clock == proto::BOOTTIME {
            return Some(reading as i64);
        }
        let base = self.clocks.get_mut(&clock_key(sequence, clock))?;
        if let Some(latest) = &mut base.latest {
            *latest = latest.wrapping_add(reading);
            reading = *latest;
        }
        Some((reading.wrapping_mul(base.unit) as i64).wrapping_add(base.offset))
    }

    fn event(&mut self, sequence: u32, time: i64, event: &TrackEvent) -> io::Result<()> {
        let labels = match event.kind {
            proto::SLICE_BEGIN => [Some(self.label(sequence, event)), None],
            proto::SLICE_END => [None, Some(END)],
            proto::INSTANT => [Some(self.label(sequence, event)), Some(END)],
            _ => return Ok(()),
        };
        let track = event.track_uuid.or(self.sequences[&sequence].track).unwrap_or(0);
        let edges = self.tracks.entry(track).or_default();
        for label in labels.into_iter().flatten() {
            edges.push(Edge { time, position: self.edge_count, label });
            self.edge_count += 1;
            if self.edge_count == OTHER_CATEGORY {
                return Err(invalid("more events than the limit of 4 billion"));
            }
        }
        Ok(())
    }

    fn label(&mut self, sequence: u32, event: &TrackEvent) -> u32 {
        let sequence = &self.sequences[&sequence];
        let interned = event.category_iids.iter().map(|iid| sequence.categories.get(iid));
        let parts: Option<Vec<_>> = interned
            .chain(event.categories.iter().map(Some))
            .map(|it| it.map(Vec::as_slice))
            .collect();
        let name = match event.name_iid {
            Some(iid) => sequence.names.get(&iid).map(Vec::as_slice),
            None => Some(event.name.as_deref().unwrap_or_default()),
        };
        let (Some(parts), Some(name)) = (parts, name) else {
            self.unresolved += 1;
            return OTHER_CATEGORY;
        };
        let category = parts.join(&b',');
        let is_wanted =
            self.wanted.is_empty() || self.wanted.iter().any(|it| it.as_bytes() == category);
        self.categories.insert(category);
        if !is_wanted {
            return OTHER_CATEGORY;
        }
        if let Some(&label) = self.label_ids.get(name) {
            return label;
        }
        let (label, name) = (self.labels.len() as u32, Rc::<[u8]>::from(name));
        self.labels.push(Rc::clone(&name));
        self.label_ids.insert(name, label);
        label
    }
}
