//! Turns polled values into the counters and readings of the recording.

use super::{
    Quantity, Subject, Value,
    gpu_numbers::{GpuNumbers, Place, PolledGpu},
};
use crate::Ids;
use foldhash::HashMap;
use rocsys_trace_schema::{Counter, CounterId, Device, Nanos, ProcessId, Reading, Recorder};
use std::mem;

/// A quantity, its subject, and the position among that subject's places.
type Key = (&'static Quantity, Subject, usize);

pub(super) struct Counters {
    /// The machine's counters are shown under it.
    first_process: ProcessId,
    known: HashMap<Key, (CounterId, Counter)>,
    numbers: GpuNumbers,
    /// For each GPU, where its tracks are shown.
    places: Vec<Vec<Place>>,
    are_places_stale: bool,
}

impl Counters {
    pub(super) fn new(first_process: ProcessId) -> Self {
        let (known, numbers, places, are_places_stale) = Default::default();
        Self { first_process, known, numbers, places, are_places_stale }
    }

    pub(super) fn has_gpu(&self) -> bool {
        self.known.keys().any(|key| matches!(key.1, Subject::Gpu(_)))
    }

    pub(super) fn add_gpus(&mut self, gpus: Vec<PolledGpu>) {
        self.are_places_stale |= !gpus.is_empty();
        self.numbers.gpus.extend(gpus);
    }

    pub(super) fn describe_gpus(&mut self, process: ProcessId, devices: &[Device]) {
        self.are_places_stale |= self.numbers.describe(process, devices);
    }

    /// If GPUs were found or renumbered, moves their counters, earlier readings included, to where
    /// they now belong, and returns the positions of the GPUs that some process knows by one of the
    /// `chosen` numbers.
    pub(super) fn renumber(&mut self, chosen: &Ids, recorder: &mut Recorder) -> Vec<usize> {
        if !mem::take(&mut self.are_places_stale) {
            return Vec::new();
        }
        self.places = self.numbers.places();
        for (&key, (id, known)) in &mut self.known {
            let counter = counter(key, self.first_process, &self.places);
            if let Some(counter) = counter.filter(|counter| counter != known) {
                recorder.update_counter(*id, counter.clone());
                *known = counter;
            }
        }
        let is_chosen = |place: &Place| {
            place.process.is_some() && place.indices.iter().any(|&index| chosen.contains(index))
        };
        (0..self.places.len()).filter(|&gpu| self.places[gpu].iter().any(is_chosen)).collect()
    }

    pub(super) fn record(&mut self, time: Nanos, value: Value, recorder: &mut Recorder) {
        let (quantity, subject, value) = value;
        let place_count = match subject {
            Subject::Gpu(gpu) => self.places[gpu].len(),
            Subject::Process(_) | Subject::Thread(..) | Subject::Cpu(_) => 1,
        };
        for key in (0..place_count).map(|place| (quantity, subject, place)) {
            if self.known.get(&key).is_none_or(|(id, _)| !recorder.has_counter(*id))
                && let Some(counter) = counter(key, self.first_process, &self.places)
            {
                if self.known.len() == self.known.capacity() {
                    self.known.retain(|_, (id, _)| recorder.has_counter(*id));
                    self.known.reserve(self.known.len());
                }
                self.known.insert(key, (recorder.add_counter(counter.clone()), counter));
            }
            recorder.reading(Reading { counter: self.known[&key].0, time, value });
        }
    }

    #[cfg(test)]
    pub(super) fn as_text(gpus: Vec<PolledGpu>, values: Vec<Value>) -> Vec<String> {
        let mut numbers = GpuNumbers::default();
        numbers.gpus = gpus;
        let describe = |(quantity, subject, value)| {
            let counter = counter((quantity, subject, 0), ProcessId(0), &numbers.places());
            format!("{} = {value}", counter.unwrap().title)
        };
        values.into_iter().map(describe).collect()
    }
}

/// `None` if the GPU has no such place.
fn counter(key: Key, first_process: ProcessId, places: &[Vec<Place>]) -> Option<Counter> {
    let (quantity, subject, place) = key;
    Some(match subject {
        Subject::Process(process) => quantity.counter(process, "", None, None),
        Subject::Thread(process, tid) => {
            quantity.counter(process, &format!(" [{tid}]"), None, Some(tid))
        }
        Subject::Cpu(cpu) => quantity.counter(first_process, &format!(" [{cpu}]"), None, None),
        Subject::Gpu(gpu) => {
            let Place { process, indices, label } = places[gpu].get(place)?;
            let process = process.unwrap_or(first_process);
            quantity.counter(process, &format!(" {label}"), indices.first().copied(), None)
        }
    })
}
