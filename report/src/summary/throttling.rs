//! Keeps the totals of throttled functions and loops from passing for whole ones.

use super::{Accuracy, Kind, Region};
use foldhash::HashMap;
use rocsys_trace_schema::ThrottledSite;
use std::cmp::Reverse;

/// Adds the calls that have no slice to the counts and totals, and marks those. `sites` has each
/// name once.
pub(super) fn add_unrecorded_calls(regions: &mut [Region], sites: &[ThrottledSite]) {
    let sites: HashMap<&str, _> = sites.iter().map(|site| (&*site.name, site)).collect();
    for region in regions.iter_mut().filter(|it| matches!(it.kind, Kind::Function | Kind::Loop)) {
        let Some(site) = sites.get(&*region.name) else { continue };
        let timing = &mut region.timing;
        timing.count = timing.count.saturating_add(site.unrecorded_calls);
        timing.total_ns = timing.total_ns.saturating_add(site.unrecorded_ns.unwrap_or(0));
        region.accuracy = site.unrecorded_ns.map_or(Accuracy::Partial, |_| Accuracy::Estimated);
    }
    regions.sort_by_key(|region| Reverse(region.timing.total_ns));
}
