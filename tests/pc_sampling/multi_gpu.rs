//! Eight threads, each playing one device, on one parser.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Barrier, Mutex};

use rocsys_compute::pc_sampling::{
    Architecture, CodeObject, HostTrapRecord, Location, Parser, Record, Status, StochasticRecord,
};

use crate::buffer::{Buffer, Random, Recorder, trap_id};

const THREADS: u64 = 8;
const QUEUE_SIZE: u64 = 16;

struct Machine {
    parser: Parser,
    doorbells: Mutex<VecDeque<u64>>,
    dispatches: AtomicU64,
    together: Barrier,
}

fn on_every_device(scenario: impl Fn(&Machine, u64) + Sync) {
    let machine = Machine {
        parser: Parser::new(),
        doorbells: Mutex::new((0..32).map(|n| n * 8).collect()),
        dispatches: AtomicU64::new(1),
        together: Barrier::new(THREADS as usize),
    };
    std::thread::scope(|scope| {
        for device in 0..THREADS {
            let (machine, scenario) = (&machine, &scenario);
            scope.spawn(move || {
                machine.together.wait();
                scenario(machine, device);
            });
        }
    });
}

struct Queue<'a> {
    machine: &'a Machine,
    device: u64,
    doorbell: u64,
    write_index: u64,
    /// The number and trap id of each running dispatch, the oldest first.
    live: VecDeque<(u64, u64)>,
}

impl<'a> Queue<'a> {
    fn new(machine: &'a Machine, device: u64) -> Self {
        let doorbell = machine.doorbells.lock().unwrap().pop_front().unwrap();
        Self { machine, device, doorbell, write_index: 0, live: VecDeque::new() }
    }

    fn replace(&mut self) {
        let mut pool = self.machine.doorbells.lock().unwrap();
        pool.push_back(self.doorbell);
        self.doorbell = pool.pop_front().unwrap();
        self.write_index = 0;
        self.live.clear();
    }

    fn dispatch(&mut self, buffer: &mut Buffer) {
        let number = self.machine.dispatches.fetch_add(1, Ordering::Relaxed);
        buffer.dispatch(self.device, [self.doorbell, self.write_index, QUEUE_SIZE], number);
        self.live.push_back((number, trap_id(self.doorbell, self.write_index, QUEUE_SIZE)));
        self.write_index += 1;
    }
}

impl Drop for Queue<'_> {
    fn drop(&mut self) {
        self.machine.doorbells.lock().unwrap().push_back(self.doorbell);
    }
}

fn hammer<R: Record>(machine: &Machine, device: u64) {
    const STEPS: usize = 25_000;
    let (mut buffer, mut random) = (Buffer::default(), Random(device));
    let mut queues = [(); 4].map(|()| Queue::new(machine, device));
    queues.iter_mut().for_each(|queue| queue.dispatch(&mut buffer));
    for _ in 0..STEPS {
        let queue = &mut queues[random.below(4) as usize];
        match random.below(32) {
            0 => queue.replace(),
            17.. if queue.live.len() > 1 => drop(queue.live.pop_front()),
            _ => {}
        }
        if queue.live.len() < QUEUE_SIZE as usize {
            queue.dispatch(&mut buffer);
        }
        buffer.batch(device, 4);
        for queue in &queues {
            let (number, key) = queue.live[random.below(queue.live.len() as u64) as usize];
            buffer.sample(number, key);
        }
    }
    machine.together.wait();
    let mut sink = Recorder::<R, _>::granting(|wanted| wanted);
    let summary = machine.parser.parse(Architecture::Gfx9, &buffer.0, &mut sink).unwrap();
    assert_eq!(summary.status(), Status::Success);
    assert_eq!(sink.requests, [4; STEPS]);
    assert_eq!(sink.records.len(), 100_000);
    for sample in sink.records.iter().map(|record| record.sample().unwrap()) {
        assert_eq!(sample.dispatch.internal, sample.location.offset);
    }
}

fn code_objects_come_and_go<R: Record>(machine: &Machine, device: u64) {
    let mut queue = Queue::new(machine, device);
    let (table, mut records) = (machine.parser.code_objects(), Vec::<R>::new());
    for _ in 0..20_000 {
        let mut buffer = Buffer::default();
        queue.dispatch(&mut buffer);
        let (number, key) = queue.live.pop_front().unwrap();
        let object = CodeObject { id: number, base: 50 * number, size: 50 };
        assert!(table.insert(object));
        buffer.batch(device, 50);
        for offset in 0..50 {
            buffer.sample(object.base + offset, key);
        }
        records.clear();
        let summary = machine.parser.parse(Architecture::Gfx9, &buffer.0, &mut records).unwrap();
        assert_eq!((summary.status(), records.len()), (Status::Success, 50));
        for (record, offset) in records.iter().zip(0..) {
            assert_eq!(record.sample().unwrap().location, Location { code_object: number, offset });
        }
        assert_eq!(table.remove(object.base, object.size), Some(object));
    }
}

#[test]
fn hammer_host_trap() {
    on_every_device(hammer::<HostTrapRecord>);
}

#[test]
fn hammer_stochastic() {
    on_every_device(hammer::<StochasticRecord>);
}

#[test]
fn code_objects_host_trap() {
    on_every_device(code_objects_come_and_go::<HostTrapRecord>);
}

#[test]
fn code_objects_stochastic() {
    on_every_device(code_objects_come_and_go::<StochasticRecord>);
}
