mod collectives;
mod findings;
mod gpu;
mod graphs;
mod merging;
mod messages;
mod openmp;
mod operators;
mod outputs;
mod pauses;
mod python;
mod ranks;
mod steps;
mod stored;
mod totals;
mod waits;

use super::*;
use crate::{
    analyses::{
        gpus::{Activity, Gpu},
        regions::Region,
    },
    document::Finding,
    made_up::{Made, MadeUp, US},
};
use rocsys_trace_schema::{EventTypeId, Exit, Nanos};

fn summarise(run: Made) -> Summary {
    stored::assert_results_change_nothing(&run);
    Summary::of(&run.recordings, &|_| {}).unwrap()
}

fn region<'a>(summary: &'a Summary, name: &str) -> &'a Region {
    summary.reports.regions.regions.iter().find(|region| &*region.name == name).expect(name)
}

fn findings(summary: &Summary) -> Vec<Finding> {
    summary.document(Detail::Brief).findings().into_iter().cloned().collect()
}

fn causes(summary: &Summary) -> Vec<&'static str> {
    findings(summary).iter().map(|finding| finding.cause).collect()
}

fn json(summary: &Summary) -> String {
    let mut out = Vec::new();
    render::write_json(&summary.document(Detail::Brief), &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

fn csv(summary: &Summary) -> String {
    let mut out = Vec::new();
    render::write_csv(summary.document(Detail::Brief), &mut out).unwrap();
    String::from_utf8(out).unwrap()
}
