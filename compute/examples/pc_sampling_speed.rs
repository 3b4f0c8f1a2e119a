//! Times the PC sample parser beside `memcpy` of the same input, for `scripts/bench pc_sampling`.
//!
//! Prints one line per case: record kind, order, threads, then millions of samples a second for
//! the parser and for `memcpy`. Output memory is touched beforehand.

use std::hint::black_box;
use std::num::NonZeroU64;
use std::sync::Barrier;
use std::time::Instant;

use rocsys_compute::pc_sampling::{
    Architecture, CodeObject, HostTrapRecord, Parser, Record, Status, StochasticRecord, TrapId,
};

const QUEUES: u64 = 4;
const DISPATCHES: u64 = QUEUES * 8;
const SAMPLES: usize = 262_144;
const ROUNDS: usize = 41;
const CODE_OBJECTS: u64 = 8;
const CODE_BASE: u64 = 0x7f00_0000_0000;
const CODE_SIZE: u64 = 1 << 16;
const QUEUE_SIZE: NonZeroU64 = NonZeroU64::new(16).unwrap();

fn buffer(device: u64, shuffled: bool) -> Vec<u8> {
    let mut state = 0x9e37_79b9_7f4a_7c15_u64;
    let mut random = move || {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        state
    };
    let mut words = Vec::new();
    for n in 0..DISPATCHES {
        words.extend([6 | device << 32, n % QUEUES * 8, QUEUE_SIZE.get(), n / QUEUES, 0, n, n, n]);
    }
    words.extend([5 | device << 32, 2, SAMPLES as u64, 0, 0, 0, 0, 0]);
    for index in 0..SAMPLES as u64 {
        let n = if shuffled { random() % DISPATCHES } else { index * DISPATCHES / SAMPLES as u64 };
        let pc = CODE_BASE + n % CODE_OBJECTS * CODE_SIZE + random() % CODE_SIZE;
        let valid = (random() | 1 << 32) & !(1 << 58);
        let key = TrapId::new((n % QUEUES * 8) as u32, n / QUEUES, QUEUE_SIZE);
        words.extend([pc, random(), random(), random(), valid, random(), index, key.0]);
    }
    words.into_iter().flat_map(u64::to_le_bytes).collect()
}

/// Each round's start and end, for the parser and then for `memcpy`.
fn rounds<R: Record>(parser: &Parser, input: &[u8], together: &Barrier) -> Vec<[[Instant; 2]; 2]> {
    let mut records: Vec<R> = std::iter::repeat_n(R::default(), SAMPLES).collect();
    let mut copy = input.to_vec();
    // The untimed first call leaves the caches as a loop over that work alone would.
    let timed = |work: &mut dyn FnMut()| {
        work();
        together.wait();
        let start = Instant::now();
        work();
        let end = Instant::now();
        together.wait();
        [start, end]
    };
    let mut parse = || {
        let summary = parser.parse(Architecture::Gfx9, input, &mut black_box(&mut records[..]));
        let summary = summary.expect("the buffer is well formed");
        assert_eq!(
            (summary.status(), summary.samples, summary.invalid),
            (Status::Success, SAMPLES as u64, 0)
        );
    };
    let mut memcpy = || black_box(&mut copy[..]).copy_from_slice(black_box(input));
    (0..ROUNDS).map(|_| [timed(&mut parse), timed(&mut memcpy)]).collect()
}

fn measure<R: Record>(shuffled: bool, threads: usize) {
    let parser = Parser::new();
    for n in 0..CODE_OBJECTS {
        let base = CODE_BASE + n * CODE_SIZE;
        parser.code_objects().insert(CodeObject { id: n + 1, base, size: CODE_SIZE });
    }
    let together = Barrier::new(threads);
    let times: Vec<_> = std::thread::scope(|scope| {
        let (parser, together) = (&parser, &together);
        let spawn = |device| {
            scope.spawn(move || rounds::<R>(parser, &buffer(device as u64, shuffled), together))
        };
        let workers: Vec<_> = (0..threads).map(spawn).collect();
        workers.into_iter().map(|worker| worker.join().expect("no thread panics")).collect()
    });
    let [parse, memcpy] = [0, 1].map(|work| {
        let span = |round: usize| {
            let stamps = || times.iter().flat_map(|thread| thread[round][work]);
            stamps().max().zip(stamps().min()).map(|(end, start)| end - start)
        };
        let mut spans: Vec<_> = (0..ROUNDS).filter_map(span).collect();
        spans.sort();
        // Other jobs only ever add time, so a low quantile is steadier than the median.
        (threads * SAMPLES) as f64 / spans[ROUNDS / 8].as_secs_f64() / 1e6
    });
    let order = if shuffled { "shuffled" } else { "ordered" };
    println!("{} {order} {threads} {parse:.1} {memcpy:.1}", R::METHOD.name());
}

fn main() {
    for (shuffled, threads) in [(false, 1), (true, 1), (true, 2)] {
        measure::<HostTrapRecord>(shuffled, threads);
        measure::<StochasticRecord>(shuffled, threads);
    }
}
