mod findings;
mod gpu;
mod outputs;
mod pauses;
mod ranks;
mod totals;

use super::*;
use crate::made_up::{Made, MadeUp, US};
use rocsys_trace_schema::EventTypeId;

fn summarise(run: Made) -> Summary {
    Summary::of(&run.recordings, &mut |_| {}).unwrap()
}

fn region<'a>(summary: &'a Summary, name: &str) -> &'a Region {
    summary.regions.iter().find(|region| region.name == name).expect(name)
}

fn causes(summary: &Summary) -> Vec<&str> {
    summary.findings.iter().map(|finding| finding.cause).collect()
}
