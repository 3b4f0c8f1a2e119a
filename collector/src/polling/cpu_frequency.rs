//! The clock rates of CPUs.

use super::{PollingPlan, Quantity, Source, Subject, Value, reread_number};
use crate::Ids;
use std::fs::{self, File};

static FREQUENCY: Quantity =
    Quantity { name: "cpu_frequency", title: "CPU Frequency", unit: "MHz" };

pub(super) enum Frequencies {
    /// A file for each CPU, in kHz.
    Cpufreq(Vec<(u32, File)>),
    /// Virtual machines have no cpufreq driver, and give frequencies only in `/proc/cpuinfo`.
    Cpuinfo(Ids),
}

impl Frequencies {
    pub(super) fn find(plan: &PollingPlan) -> Option<Self> {
        if plan.cpus.is_empty() {
            return None;
        }
        let entries = fs::read_dir(plan.sysfs_root.join("devices/system/cpu"));
        let files = entries.into_iter().flatten().flatten().filter_map(|entry| {
            let cpu = entry.file_name().to_str()?.strip_prefix("cpu")?.parse().ok()?;
            plan.cpus.contains(cpu).then_some(())?;
            Some((cpu, File::open(entry.path().join("cpufreq/scaling_cur_freq")).ok()?))
        });
        let mut files: Vec<_> = files.collect();
        files.sort_by_key(|&(cpu, _)| cpu);
        Some(if files.is_empty() { Self::Cpuinfo(plan.cpus.clone()) } else { Self::Cpufreq(files) })
    }
}

impl Source for Frequencies {
    fn poll(&mut self, values: &mut Vec<Value>) {
        let value = |(cpu, megahertz)| (&FREQUENCY, Subject::Cpu(cpu), megahertz);
        match self {
            Self::Cpufreq(files) => {
                let read = |(cpu, file): &(u32, File)| Some((*cpu, reread_number(file)? / 1e3));
                values.extend(files.iter().filter_map(read).map(value));
            }
            Self::Cpuinfo(cpus) => {
                let listing = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
                values.extend(listed(&listing).filter(|&(cpu, _)| cpus.contains(cpu)).map(value));
            }
        }
    }
}

fn listed(cpuinfo: &str) -> impl Iterator<Item = (u32, f64)> {
    cpuinfo.split("\n\n").filter_map(|cpu| {
        let field = |name| {
            let mut fields = cpu.lines().filter_map(|line| line.split_once(':'));
            Some(fields.find(|(key, _)| key.trim() == name)?.1.trim())
        };
        Some((field("processor")?.parse().ok()?, field("cpu MHz")?.parse().ok()?))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::polling::{poll_as_text, test_plan};

    #[test]
    fn chosen_cpus_are_read_in_megahertz() {
        let root = tempfile::tempdir().unwrap();
        let mut plan = test_plan(
            root.path(),
            &[
                ("devices/system/cpu/cpu0/cpufreq/scaling_cur_freq", b"1500000\n"),
                ("devices/system/cpu/cpu12/cpufreq/scaling_cur_freq", b"3700500\n"),
            ],
        );
        plan.cpus = Ids(vec![2..=20]);
        let readings = poll_as_text(Frequencies::find(&plan).unwrap());
        assert_eq!(readings, ["CPU Frequency [12] (S) = 3700.5"]);
    }

    #[test]
    fn cpuinfo_gives_each_processor_its_own_rate() {
        let cpuinfo = "processor\t: 0\ncpu MHz\t\t: 2596.1\n\nprocessor\t: 3\ncpu MHz\t\t: 800\n\n";
        assert_eq!(listed(cpuinfo).collect::<Vec<_>>(), [(0, 2596.1), (3, 800.0)]);
    }
}
