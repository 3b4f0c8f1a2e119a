//! The part of Perfetto's schema that decides which slices a trace has.

use prost::Message;

pub(super) const STATE_CLEARED: u32 = 1;
pub(super) const SLICE_BEGIN: i32 = 1;
pub(super) const SLICE_END: i32 = 2;
pub(super) const INSTANT: i32 = 3;
pub(super) const BOOTTIME: u32 = 6;

/// Declares messages, each field with its arguments for prost in brackets.
macro_rules! messages {
    ($($name:ident { $($field:ident: $type:ty = [$($encoding:tt)*],)* })*) => {$(
        #[derive(Clone, PartialEq, Message)]
        pub(super) struct $name { $(#[prost($($encoding)*)] pub $field: $type,)* }
    )*};
}

messages! {
    TracePacket {
        clock_snapshot: Option<ClockSnapshot> = [message, optional, tag = "6"],
        timestamp: Option<u64> = [uint64, optional, tag = "8"],
        trusted_packet_sequence_id: u32 = [uint32, tag = "10"],
        track_event: Option<TrackEvent> = [message, optional, tag = "11"],
        interned_data: Option<InternedData> = [message, optional, tag = "12"],
        sequence_flags: u32 = [uint32, tag = "13"],
        incremental_state_cleared: bool = [bool, tag = "41"],
        compressed_packets: Option<Vec<u8>> = [bytes = "vec", optional, tag = "50"],
        timestamp_clock_id: Option<u32> = [uint32, optional, tag = "58"],
        trace_packet_defaults: Option<PacketDefaults> = [message, optional, tag = "59"],
        track_descriptor: Option<TrackDescriptor> = [message, optional, tag = "60"],
        zstd_compressed_packets: Option<Vec<u8>> = [bytes = "vec", optional, tag = "133"],
    }
    ClockSnapshot {
        clocks: Vec<Clock> = [message, repeated, tag = "1"],
    }
    Clock {
        clock_id: u32 = [uint32, tag = "1"],
        timestamp: u64 = [uint64, tag = "2"],
        is_incremental: bool = [bool, tag = "3"],
        unit_multiplier_ns: Option<u64> = [uint64, optional, tag = "4"],
    }
    TrackEvent {
        category_iids: Vec<u64> = [uint64, repeated, packed = "false", tag = "3"],
        kind: i32 = [int32, tag = "9"],
        name_iid: Option<u64> = [uint64, optional, tag = "10"],
        track_uuid: Option<u64> = [uint64, optional, tag = "11"],
        categories: Vec<Vec<u8>> = [bytes = "vec", repeated, tag = "22"],
        name: Option<Vec<u8>> = [bytes = "vec", optional, tag = "23"],
    }
    InternedData {
        event_categories: Vec<InternedText> = [message, repeated, tag = "1"],
        event_names: Vec<InternedText> = [message, repeated, tag = "2"],
    }
    InternedText {
        iid: u64 = [uint64, tag = "1"],
        name: Vec<u8> = [bytes = "vec", tag = "2"],
    }
    PacketDefaults {
        track_event_defaults: Option<EventDefaults> = [message, optional, tag = "11"],
        timestamp_clock_id: Option<u32> = [uint32, optional, tag = "58"],
    }
    EventDefaults {
        track_uuid: Option<u64> = [uint64, optional, tag = "11"],
    }
    TrackDescriptor {
        uuid: u64 = [uint64, tag = "1"],
    }
}
