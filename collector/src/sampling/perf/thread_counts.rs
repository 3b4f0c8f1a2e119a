//! Turns the values of CPU counters into each thread's increases, and checks that they add up.
//!
//! The kernel keeps a value for each thread, CPU and counter. A sample reads those of its own CPU,
//! and a thread that ends reports all of them. The launched thread alone reports nothing as it ends,
//! so it gets what is left of the program's totals.

use super::record::CounterValues;
use crate::{polling::CpuEvent, sampling::Event};
use foldhash::HashMap;
use rocsys_trace_schema::Nanos;

pub(super) struct ThreadCounts {
    counters: Vec<&'static CpuEvent>,
    launched_pid: u32,
    launched_thread_end: Option<Nanos>,
    /// By tid, then by the positions of the CPU and the counter.
    last_values: HashMap<u32, HashMap<(usize, usize), u64>>,
    /// For each counter, the sum of the increases so far.
    charged: Vec<u64>,
    /// Neither counts the launched thread.
    threads_started: usize,
    threads_ended: usize,
    final_values: usize,
    /// A value falls when a thread takes over the main thread's id by calling `exec`.
    has_fallen: bool,
}

impl ThreadCounts {
    pub(super) fn new(counters: Vec<&'static CpuEvent>, launched_pid: u32) -> Self {
        Self {
            charged: vec![0; counters.len()],
            counters,
            launched_pid,
            launched_thread_end: None,
            last_values: HashMap::default(),
            threads_started: 0,
            threads_ended: 0,
            final_values: 0,
            has_fallen: false,
        }
    }

    /// Takes note of threads that start and end.
    pub(super) fn follow(&mut self, time: Nanos, event: &Event) {
        match *event {
            Event::Forked { pid: tid, .. } | Event::ThreadStarted { tid, .. } => {
                self.threads_started += 1;
                self.last_values.remove(&tid);
            }
            Event::ThreadEnded { tid, .. } if tid == self.launched_pid => {
                self.launched_thread_end.get_or_insert(time);
            }
            Event::ThreadEnded { .. } => self.threads_ended += 1,
            _ => {}
        }
    }

    /// `cpu` is the position of the CPU whose values these are. They must come in order of time.
    pub(super) fn add(&mut self, time: Nanos, cpu: usize, read: &CounterValues) -> Event {
        let &CounterValues { pid, tid, first_counter, is_final, ref values } = read;
        let last_values = self.last_values.entry(tid).or_default();
        let mut increases = Vec::new();
        for (counter, &value) in (first_counter..).zip(values) {
            let last = match is_final {
                true => last_values.remove(&(cpu, counter)),
                false => last_values.insert((cpu, counter), value),
            };
            self.has_fallen |= last > Some(value);
            let increase = value.saturating_sub(last.unwrap_or(0));
            self.charged[counter] += increase;
            if increase > 0 || !is_final {
                increases.push((self.counters[counter], increase));
            }
        }
        if last_values.is_empty() {
            self.last_values.remove(&tid);
        }
        self.final_values += usize::from(is_final);
        Event::Counted { pid, tid, time, increases }
    }

    /// Takes the program's totals on each CPU. Gives the last increases of the launched thread, or
    /// else says what is missing.
    pub(super) fn finish(self, totals: &[Vec<u64>]) -> Result<Option<Event>, String> {
        let mut rest = Vec::new();
        let mut is_consistent = !self.has_fallen;
        for (position, (&counter, &charged)) in self.counters.iter().zip(&self.charged).enumerate()
        {
            let total: u64 = totals.iter().map(|counts| counts[position]).sum();
            is_consistent &= total >= charged;
            rest.extend((total > charged).then(|| (counter, total - charged)));
        }
        let due = self.threads_started * totals.len() * self.counters.len();
        match self.launched_thread_end.filter(|_| self.final_values == due) {
            _ if !is_consistent => Err("the threads' CPU counters do not add up to the \
                program's, which happens if a thread other than the main one calls exec"
                .to_owned()),
            _ if rest.is_empty() => Ok(None),
            Some(time) => {
                let pid = self.launched_pid;
                Ok(Some(Event::Counted { pid, tid: pid, time, increases: rest }))
            }
            None => {
                let amounts = rest.iter().map(|(it, amount)| format!("{amount} of {}", it.name()));
                let is_running =
                    self.launched_thread_end.is_none() || self.threads_ended < self.threads_started;
                let cause = match self.final_values {
                    _ if is_running => "some were still running when the recording ended",
                    0 => "this kernel does not report it as a thread ends, which Linux 6.19 does",
                    _ => "too many threads ended at once",
                };
                Err(format!(
                    "the CPU counters lack what followed the last sample of some threads, the main \
                     one included ({}): {cause}",
                    Vec::from_iter(amounts).join(", ")
                ))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Thread 7 is the launched one. Thread 8 is sampled on both of two CPUs.
    fn sampled_run() -> ThreadCounts {
        let mut counts = ThreadCounts::new(vec![CpuEvent::named("faults").unwrap()], 7);
        counts.follow(1, &Event::ThreadStarted { pid: 7, tid: 8, index: None });
        let increases = [(7, 0, 5), (8, 0, 10), (8, 1, 3), (8, 0, 14), (8, 0, 14)]
            .map(|(tid, cpu, value)| add(&mut counts, tid, cpu, value, false));
        assert_eq!(increases, [5, 10, 3, 4, 0].map(Some));
        counts.follow(9, &Event::ThreadEnded { pid: 7, tid: 7 });
        counts
    }

    fn add(to: &mut ThreadCounts, tid: u32, cpu: usize, value: u64, is_final: bool) -> Option<u64> {
        let read = CounterValues { pid: 7, tid, first_counter: 0, is_final, values: vec![value] };
        let Event::Counted { increases, .. } = to.add(2, cpu, &read) else { panic!() };
        increases.first().map(|it| it.1)
    }

    #[test]
    fn the_launched_thread_gets_what_the_others_have_not_reported() {
        let mut counts = sampled_run();
        assert_eq!(add(&mut counts, 8, 0, 20, true), Some(6));
        assert_eq!(add(&mut counts, 8, 1, 3, true), None);
        let increases = vec![(counts.counters[0], 2)];
        let rest = Event::Counted { pid: 7, tid: 7, time: 9, increases };
        assert_eq!(counts.finish(&[vec![26], vec![4]]), Ok(Some(rest)));
    }

    #[test]
    fn what_a_thread_did_not_report_is_missing_and_goes_to_no_other() {
        let loss = sampled_run().finish(&[vec![26], vec![4]]).unwrap_err();
        assert!(loss.contains("(8 of page-faults): some were still running"), "{loss}");
        let mut counts = sampled_run();
        counts.follow(9, &Event::ThreadEnded { pid: 7, tid: 8 });
        assert!(counts.finish(&[vec![26], vec![4]]).unwrap_err().contains("Linux 6.19"));
    }

    #[test]
    fn a_value_that_falls_makes_the_totals_inexact() {
        let mut counts = sampled_run();
        add(&mut counts, 7, 0, 1, false);
        assert!(counts.finish(&[vec![26], vec![4]]).unwrap_err().contains("do not add up"));
    }
}
