//! Iteration multiplexing: a single run, in which each launch of a kernel reads the next group of
//! counters. A launch takes the counters that it lacks from the others of its round.

use foldhash::HashMap;

use super::{Dispatch, Recorded};

impl Recorded {
    /// `policy` is the option's value: `kernel`, or `kernel_launch_params` if launches of different
    /// sizes took turns separately.
    pub(super) fn fill_multiplexed(&mut self, policy: &str) {
        let order = self.launch_order();
        self.fill_within(&order, |d| (d.kernel, d.gpu, d.shape));
        let mut warning =
            "the counters were multiplexed: each launch has some from other launches \
                           of its kernel"
                .to_owned();
        if policy == "kernel" && self.fill_within(&order, |d| (d.kernel, d.gpu, [0; 3])) {
            warning += ", even from ones of another size, so its figures are rough";
        }
        self.warnings.push(warning);
    }

    /// Fills gaps from the launches that have the same key, and tells whether it filled any.
    fn fill_within(
        &mut self,
        order: &[usize],
        key: fn(&Dispatch) -> (usize, u64, [u64; 3]),
    ) -> bool {
        let mut groups: HashMap<_, Vec<usize>> = HashMap::default();
        for &row in order {
            groups.entry(key(&self.dispatches[row])).or_default().push(row);
        }
        let mut has_filled = false;
        for values in self.columns.iter_mut().flatten() {
            for rows in groups.values() {
                has_filled |= fill(values, rows);
            }
        }
        has_filled
    }
}

/// A counter that is first read at the n-th launch is read at the n-th of every round, so a
/// launch takes the last value that was read up to n launches after it.
fn fill(values: &mut [f64], rows: &[usize]) -> bool {
    let Some(turn) = rows.iter().position(|&row| !values[row].is_nan()) else { return false };
    let (mut latest, mut has_filled) = (f64::NAN, false);
    for (position, &row) in rows.iter().enumerate() {
        if let Some(&ahead) = rows.get(position + turn).filter(|&&ahead| !values[ahead].is_nan()) {
            latest = values[ahead];
        }
        if values[row].is_nan() {
            (values[row], has_filled) = (latest, true);
        }
    }
    has_filled
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launch_takes_the_value_of_its_round_and_an_unfinished_round_that_of_the_last() {
        let gap = f64::NAN;
        let mut values = [gap, gap, 1.0, gap, gap, 2.0, gap];
        assert!(fill(&mut values, &[0, 1, 2, 3, 4, 5, 6]));
        assert_eq!(values, [1.0, 1.0, 1.0, 2.0, 2.0, 2.0, 2.0]);
        assert!(!fill(&mut [gap, gap], &[0, 1]));
    }
}
