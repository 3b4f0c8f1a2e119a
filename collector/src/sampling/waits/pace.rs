//! How long the watcher sleeps between passes: least when the program is held up by short blocks,
//! since it then has a CPU to spare and only many looks can tell those blocks apart.

use crate::clock::own_cpu_time;
use rocsys_trace_schema::Nanos;

const MILLISECOND: Nanos = 1_000_000;
/// A program that neither blocks nor wakes for this long is steady.
const STEADY_AFTER: Nanos = 100 * MILLISECOND;
/// The averages below forget at this rate.
const MEMORY: f64 = 50e6;
/// The most of one CPU that the watcher takes, while the program does and does not keep one busy.
const BUSY_SHARE: f64 = 0.02;
const WAITING_SHARE: f64 = 0.08;

pub(super) struct Pace {
    period: Nanos,
    last_pass: Nanos,
    last_change: Nanos,
    /// How many CPUs the program has kept busy lately.
    load: f64,
    own_cpu_time: Nanos,
    /// The CPU time that a pass has taken lately.
    cost: f64,
    random: u64,
}

impl Pace {
    /// `period` is that of sampling.
    pub(super) fn new(period: Nanos, now: Nanos) -> Self {
        let period = period.clamp(3 * MILLISECOND, 50 * MILLISECOND);
        let own_cpu_time = own_cpu_time();
        Self {
            period,
            last_pass: now,
            last_change: now,
            load: 0.0,
            own_cpu_time,
            cost: 0.0,
            random: 1,
        }
    }

    /// `cpu_time` is what the program has used, or waited for, since the last pass.
    pub(super) fn after_pass(&mut self, now: Nanos, has_changes: bool, cpu_time: Nanos) -> Nanos {
        let elapsed = (now - std::mem::replace(&mut self.last_pass, now)) as f64;
        self.load = (self.load * MEMORY + cpu_time as f64) / (MEMORY + elapsed);
        let before = std::mem::replace(&mut self.own_cpu_time, own_cpu_time());
        // One pass that finds many new threads must not keep the next ones away for long.
        let cost = ((self.own_cpu_time - before) as f64).min(2.0 * self.cost + MILLISECOND as f64);
        self.cost += (cost - self.cost) / 16.0;
        if has_changes {
            self.last_change = now;
        }
        let (is_busy, is_steady) = (self.load > 0.9, now - self.last_change > STEADY_AFTER);
        let wanted = match (is_busy, is_steady) {
            // A look can take the CPU from the program, so it gets fewer the longer it only computes.
            (true, true) => {
                ((now - self.last_change) / 20).clamp(self.period * 3, self.period * 12)
            }
            (false, false) => self.period / 3,
            _ => self.period,
        };
        let affordable = self.cost / if is_busy { BUSY_SHARE } else { WAITING_SHARE };
        // At a fixed interval, the looks could keep step with a loop of the program's.
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        wanted.max(affordable as Nanos) / 100 * (75 + (self.random >> 33) % 50)
    }
}
