//! Call stacks as `perf_sample`s, from which the UI draws a flame graph.

use super::proto::{
    Callstack, Frame, InternedData, InternedString, Mapping, PerfSample, TracePacket,
};
use crate::Sample;
use foldhash::{HashMap, HashSet};

/// Past this many, stacks and frames are forgotten and get interned again when they recur.
const MAX_REMEMBERED: usize = 1 << 17;

#[derive(Default)]
pub struct Stacks {
    frames: HashSet<u64>,
    stacks: HashMap<Vec<u64>, u64>,
    modules: HashMap<String, u64>,
    last_id: u64,
}

impl Stacks {
    pub fn packet(
        &mut self,
        sample: &Sample<'_>,
        sequence: u32,
        pid: u32,
        tid: u32,
    ) -> TracePacket {
        if self.stacks.len().max(self.frames.len()) >= MAX_REMEMBERED {
            self.stacks.clear();
            self.frames.clear();
        }
        let frame_ids: Vec<u64> = sample.frames.iter().map(|frame| frame.0).collect();
        let mut interned_data = None;
        let callstack_iid = self.stacks.get(&frame_ids).copied().unwrap_or_else(|| {
            let data = interned_data.insert(InternedData::default());
            for (iid, frame) in sample.frames {
                self.intern_frame(*iid, frame, data);
            }
            let iid = self.next_id();
            self.stacks.insert(frame_ids.clone(), iid);
            data.callstacks.push(Callstack { iid, frame_ids });
            iid
        });
        TracePacket {
            timestamp: Some(sample.time),
            trusted_packet_sequence_id: sequence,
            interned_data,
            perf_sample: Some(PerfSample { pid, tid, callstack_iid }),
            ..TracePacket::default()
        }
    }

    fn intern_frame(&mut self, iid: u64, frame: &crate::Frame, data: &mut InternedData) {
        if !self.frames.insert(iid) {
            return;
        }
        let mapping_id = self.modules.get(&frame.module).copied().unwrap_or_else(|| {
            let iid = self.next_id();
            // Perfetto puts a slash before each part of a path.
            let text = frame.module.trim_start_matches('/').to_owned();
            data.mapping_paths.push(InternedString { iid, text });
            data.mappings.push(Mapping { iid, path_string_ids: vec![iid] });
            self.modules.insert(frame.module.clone(), iid);
            iid
        });
        data.function_names.push(InternedString { iid, text: frame.function.clone() });
        data.frames.push(Frame { iid, function_name_id: iid, mapping_id, rel_pc: frame.address });
    }

    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}
