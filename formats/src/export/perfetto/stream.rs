//! Compresses packets on other threads, and writes them in order.

use super::proto::TracePacket;
use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use flate2::{Compression, write::ZlibEncoder};
use prost::Message;
use rocsys_trace_schema::varint;
use std::{
    collections::VecDeque,
    io::{self, Write},
    mem, thread,
};

/// Readers want compressed packets to stay under 512 kB.
const BLOCK_LEN: usize = 256 << 10;
const MAX_WORKERS: usize = 8;
/// The start of every packet in a trace.
pub(super) const PACKET_TAG: u8 = 0x0a;
const COMPRESSED_PACKETS_TAG: [u8; 2] = [0x92, 0x03];

type Packed = io::Result<Vec<u8>>;
type Job = (Vec<u8>, Sender<Packed>);

pub(super) struct PacketStream<W> {
    out: W,
    /// Whole packets, each with its tag and length.
    pub block: Vec<u8>,
    queue: (Sender<Job>, Receiver<Job>),
    workers: usize,
    pending: VecDeque<Receiver<Packed>>,
}

impl<W: Write> PacketStream<W> {
    pub(super) fn new(out: W) -> Self {
        Self { out, block: Vec::new(), queue: unbounded(), workers: 0, pending: VecDeque::new() }
    }

    pub(super) fn put(&mut self, packet: &TracePacket) {
        self.block.push(PACKET_TAG);
        packet.encode_length_delimited(&mut self.block).expect("a vector grows");
    }

    #[inline]
    pub(super) fn send_if_full(&mut self) -> io::Result<()> {
        if self.block.len() < BLOCK_LEN { Ok(()) } else { self.send() }
    }

    fn send(&mut self) -> io::Result<()> {
        if self.workers == 0 {
            let wanted = thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
            for _ in 0..wanted {
                let jobs = self.queue.1.clone();
                let work =
                    move || jobs.iter().for_each(|(block, done)| _ = done.send(pack(&block)));
                thread::Builder::new().spawn(work)?;
                self.workers += 1;
            }
        }
        let (done, packed) = bounded(1);
        let block = mem::replace(&mut self.block, Vec::with_capacity(BLOCK_LEN + 1024));
        self.queue.0.send((block, done)).map_err(io::Error::other)?;
        self.pending.push_back(packed);
        self.write_until(2 * self.workers)
    }

    fn write_until(&mut self, still_pending: usize) -> io::Result<()> {
        for packed in self.pending.drain(..self.pending.len().saturating_sub(still_pending)) {
            self.out.write_all(&packed.recv().map_err(io::Error::other)??)?;
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> io::Result<W> {
        let last = if self.block.is_empty() { Vec::new() } else { pack(&self.block)? };
        self.write_until(0)?;
        self.out.write_all(&last)?;
        self.out.flush()?;
        Ok(self.out)
    }
}

fn pack(block: &[u8]) -> Packed {
    // Level 1 misses the size that we aim for, and level 6 takes three times as long.
    let mut encoder = ZlibEncoder::new(Vec::with_capacity(block.len() / 2), Compression::new(2));
    encoder.write_all(block)?;
    let compressed = encoder.finish()?;
    let mut field = COMPRESSED_PACKETS_TAG.to_vec();
    varint::put(&mut field, compressed.len() as u64);
    let mut packet = vec![PACKET_TAG];
    varint::put(&mut packet, (field.len() + compressed.len()) as u64);
    Ok([packet, field, compressed].concat())
}
