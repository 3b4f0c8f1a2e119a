//! The categories of events that users can turn on and off.

use crate::{
    Settings,
    table::{DISABLE_CATEGORIES, ENABLE_CATEGORIES},
    upstream::ABSENT_CATEGORIES,
    value::{Syntax, Value, choose, words},
};
use anyhow::Result;

const ROCM: &[&str] = &["rocm"];
const GPU_WORK: &[&str] = &["rocm", "rocm_hip_stream"];
const POLLED: &[&str] = &["process_sampling"];
const POLLED_GPU: &[&str] = &["process_sampling", "amd_smi"];

/// Each category, with the groups that contain it. Users name a group as they do a category.
const CATEGORIES: &[(&str, &[&str])] = &[
    ("host", &[]),
    ("user", &[]),
    ("rocm_marker_api", ROCM),
    ("rocm_hip_api", ROCM),
    ("rocm_hsa_api", ROCM),
    ("rocm_rccl_api", &["rocm", "rccl"]),
    ("cuda_api", ROCM),
    ("pytorch", &[]),
    ("pytorch_module", &["pytorch"]),
    ("pytorch_memory", &["pytorch"]),
    ("mpi", &[]),
    ("ompt", &["rocm_ompt_api"]),
    ("kokkos", &[]),
    ("pthread", &[]),
    ("python", &[]),
    ("python_gc", &["python"]),
    ("rocm_kernel_dispatch", GPU_WORK),
    ("rocm_memory_copy", GPU_WORK),
    ("timer_sampling", &["sampling"]),
    ("device_busy_gfx", POLLED_GPU),
    ("device_busy_umc", POLLED_GPU),
    ("device_busy_mm", POLLED_GPU),
    ("device_temp", POLLED_GPU),
    ("device_power", POLLED_GPU),
    ("device_memory_usage", POLLED_GPU),
    ("thread_hardware_counter", &[]),
    ("cpu_frequency", POLLED),
    ("process_physical_memory", POLLED),
    ("process_virtual_memory", POLLED),
    ("process_memory_hwm", POLLED),
    ("process_context_switch", POLLED),
    ("process_page_fault", POLLED),
    ("process_user_cpu_time", POLLED),
    ("process_kernel_cpu_time", POLLED),
];

/// The names of all categories, and then those of all groups.
pub fn names() -> Vec<&'static str> {
    let mut names: Vec<_> = CATEGORIES.iter().map(|(name, _)| *name).collect();
    for group in CATEGORIES.iter().flat_map(|(_, groups)| *groups) {
        if !names.contains(group) {
            names.push(group);
        }
    }
    names
}

/// Categories and groups as a user listed them, with those that only upstream has.
#[derive(Clone, Debug)]
pub struct CategoryList(Vec<&'static str>);

impl CategoryList {
    fn covers(&self, category: &str, groups: &[&str]) -> bool {
        self.0.iter().any(|name| *name == category || groups.contains(name))
    }
}

impl Value for CategoryList {
    type Limits = ();

    fn syntax() -> Syntax {
        Syntax::AnyOf { names: names(), ignored: ABSENT_CATEGORIES }
    }

    fn parse(text: &str, (): ()) -> Result<Self> {
        let names = names();
        let listed = words(text).map(|word| choose(word, &names, ABSENT_CATEGORIES));
        listed.collect::<Result<_>>().map(Self)
    }

    fn spelling(&self, _text: &str) -> String {
        self.0.join(",")
    }
}

impl Settings {
    /// The categories that `ENABLE_CATEGORIES` and `DISABLE_CATEGORIES` leave out.
    pub fn hidden_categories(&self) -> Vec<&'static str> {
        let (enabled, disabled) = (&self[ENABLE_CATEGORIES], &self[DISABLE_CATEGORIES]);
        let is_hidden = |(name, groups): &&(&str, &[&str])| {
            disabled.covers(name, groups) || !(enabled.0.is_empty() || enabled.covers(name, groups))
        };
        CATEGORIES.iter().filter(is_hidden).map(|(name, _)| *name).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(enabled: &str, disabled: &str) -> Vec<&'static str> {
        let mut settings = Settings::default();
        settings.set(ENABLE_CATEGORIES, enabled).unwrap();
        settings.set(DISABLE_CATEGORIES, disabled).unwrap();
        let hidden = settings.hidden_categories();
        CATEGORIES.iter().map(|it| it.0).filter(|name| !hidden.contains(name)).collect()
    }

    #[test]
    fn a_group_stands_for_its_categories_and_disabling_wins() {
        assert_eq!(shown("", "").len(), CATEGORIES.len());
        assert_eq!(
            shown("", "ROCM process-sampling pytorch thread_hardware_counter"),
            [
                "host",
                "user",
                "mpi",
                "ompt",
                "kokkos",
                "pthread",
                "python",
                "python_gc",
                "timer_sampling"
            ]
        );
        assert_eq!(
            shown("mpi,rocm_hip_stream", "rocm_memory_copy"),
            ["mpi", "rocm_kernel_dispatch"]
        );
    }

    #[test]
    fn enabling_only_a_category_of_upstream_shows_nothing() {
        assert_eq!(shown("numa", ""), [""; 0]);
    }
}
