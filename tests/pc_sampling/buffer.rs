//! Builds raw buffers.

use rocsys_compute::pc_sampling::{Record, Sink};

/// `data0` with its valid bit set, as the fifth word of a sample.
const VALID: u64 = 1 << 32;

#[derive(Default)]
pub(crate) struct Buffer(pub Vec<u8>);

pub(crate) fn trap_id(doorbell: u64, write_index: u64, queue_size: u64) -> u64 {
    (write_index % queue_size % (1 << 25)) + ((doorbell / 8 % 1024) << 32)
}

impl Buffer {
    pub(crate) fn slot(&mut self, words: [u64; 8]) -> &mut Self {
        self.0.extend_from_slice(words.map(u64::to_le_bytes).as_flattened());
        self
    }

    /// The internal id is `number`; the external id and dispatch id are 1,000 and 2,000 more.
    pub(crate) fn dispatch(&mut self, device: u64, queue: [u64; 3], number: u64) -> &mut Self {
        let [doorbell, index, size] = queue;
        self.slot([
            6 | device << 32,
            doorbell,
            size,
            index,
            0,
            number,
            number + 1000,
            number + 2000,
        ])
    }

    pub(crate) fn batch(&mut self, device: u64, samples: u64) -> &mut Self {
        self.slot([5 | device << 32, 2, samples, 0, 0, 0, 0, 0])
    }

    pub(crate) fn sample(&mut self, pc: u64, trap_id: u64) -> &mut Self {
        self.slot([pc, 0, 0, 0, VALID, 0, 0, trap_id])
    }
}

/// Notes each request, and answers it through `grant`.
pub(crate) struct Recorder<R, F> {
    pub records: Vec<R>,
    pub requests: Vec<usize>,
    grant: F,
}

impl<R, F: FnMut(usize) -> usize> Recorder<R, F> {
    pub(crate) fn granting(grant: F) -> Self {
        Self { records: Vec::new(), requests: Vec::new(), grant }
    }
}

impl<R: Record, F: FnMut(usize) -> usize> Sink<R> for Recorder<R, F> {
    fn room(&mut self, wanted: usize) -> &mut [R] {
        self.requests.push(wanted);
        self.records.room((self.grant)(wanted))
    }
}

/// SplitMix64.
pub(crate) struct Random(pub u64);

impl Random {
    pub(crate) fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    pub(crate) fn below(&mut self, limit: u64) -> u64 {
        self.word() % limit
    }
}
