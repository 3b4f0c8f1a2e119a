//! Reads what a counter pass of `rocprofv3` leaves: a set of CSV files for each process.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;

use super::application::files_ending_in;
use super::pass_table::Launch;
use super::rocprofv3_agents::{Agent, read_agents};
use crate::Result;
use crate::input::{CsvFile, Row};

const COUNTERS_SUFFIX: &str = "counter_collection.csv";
/// In the order of [`Launch::resources`]. Older versions lack some.
const RESOURCES: [&str; 6] = [
    "Workgroup_Size",
    "LDS_Block_Size",
    "Scratch_Size",
    "VGPR_Count",
    "Accum_VGPR_Count",
    "SGPR_Count",
];

#[derive(Default)]
pub(super) struct PassOutput {
    pub counters: Vec<String>,
    pub rows: Vec<Launch>,
    /// Those that ran a kernel, by GPU id.
    pub agents: BTreeMap<u64, Agent>,
}

pub(super) fn read_pass(directory: &Path) -> Result<PassOutput> {
    let mut output = PassOutput::default();
    let mut columns = HashMap::default();
    for path in files_ending_in(directory, COUNTERS_SUFFIX)? {
        if path.metadata().is_ok_and(|file| file.len() > 0) {
            output.read_process(&path, &mut columns)?;
        }
    }
    let width = output.counters.len();
    output.rows.iter_mut().for_each(|launch| launch.values.resize(width, f64::NAN));
    Ok(output)
}

fn sibling(counters: &Path, suffix: &str) -> PathBuf {
    let name = counters.file_name().unwrap_or_default().to_string_lossy();
    counters.with_file_name(name.replace(COUNTERS_SUFFIX, suffix))
}

impl PassOutput {
    fn read_process(&mut self, path: &Path, columns: &mut HashMap<String, usize>) -> Result<()> {
        let agents = read_agents(&sibling(path, "agent_info.csv"))?;
        let mut file = CsvFile::open(path, "Counter_Name")?;
        let mut reader = LaunchReader::new(&file, &agents)?;
        let (name, value) = (file.require("Counter_Name")?, file.require("Counter_Value")?);
        let mut launches: BTreeMap<u64, Launch> = BTreeMap::new();
        while let Some(row) = file.next_row()? {
            let launch = match launches.entry(row.integer(reader.dispatch)?) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(reader.read(row)?),
            };
            self.agents.entry(launch.gpu).or_insert_with(|| agents[launch.gpu as usize].clone());
            let counter = row.text(name);
            let column = columns.get(&*counter).copied().unwrap_or_else(|| {
                columns.insert(counter.to_string(), self.counters.len());
                self.counters.push(counter.into_owned());
                self.counters.len() - 1
            });
            launch.values.resize(launch.values.len().max(column + 1), f64::NAN);
            let reading =
                row.number(value)?.ok_or_else(|| row.cell_error(value, "which is empty"))?;
            // Rows that repeat a counter are its instances.
            let sum = &mut launch.values[column];
            *sum = if sum.is_nan() { reading } else { *sum + reading };
        }
        self.rows.extend(launches.into_values());
        Ok(())
    }
}

/// Reads what the rows of one launch have in common.
struct LaunchReader<'a> {
    agents: &'a [Agent],
    dispatch: usize,
    agent: usize,
    kernel: usize,
    grid: usize,
    resources: [Option<usize>; 6],
    times: Times,
    /// Shared by consecutive launches of one kernel.
    last_name: Arc<str>,
}

/// Where a launch's start and end are.
enum Times {
    Columns((usize, usize)),
    /// Older versions have them only in the kernel trace.
    ByDispatch(HashMap<u64, (u64, u64)>),
}

impl<'a> LaunchReader<'a> {
    fn new(file: &CsvFile, agents: &'a [Agent]) -> Result<Self> {
        Ok(Self {
            agents,
            dispatch: file.require("Dispatch_Id")?,
            agent: file.require("Agent_Id")?,
            kernel: file.require("Kernel_Name")?,
            grid: file.require("Grid_Size")?,
            resources: RESOURCES.map(|title| file.column(title)),
            times: match time_columns(file) {
                Ok(columns) => Times::Columns(columns),
                Err(_) => Times::ByDispatch(read_times(&sibling(file.path(), "kernel_trace.csv"))?),
            },
            last_name: "".into(),
        })
    }

    fn read(&mut self, row: Row<'_>) -> Result<Launch> {
        let node = row.text(self.agent).trim_start_matches("Agent").trim().parse().ok();
        let Some(gpu) = self.agents.iter().position(|agent| Some(agent.node) == node) else {
            return Err(row.cell_error(self.agent, "which is no GPU of agent_info.csv"));
        };
        if *self.last_name != row.text(self.kernel) {
            self.last_name = row.text(self.kernel).into();
        }
        let times = match &self.times {
            Times::Columns(columns) => times(row, *columns)?,
            Times::ByDispatch(all) => *all
                .get(&row.integer(self.dispatch)?)
                .ok_or_else(|| row.cell_error(self.dispatch, "which is not in kernel_trace.csv"))?,
        };
        let mut resources = [0; 6];
        for (resource, column) in resources.iter_mut().zip(self.resources) {
            *resource = column.map_or(Ok(0), |column| row.integer(column))?;
        }
        Ok(Launch {
            kernel: self.last_name.clone(),
            gpu: gpu as u64,
            grid: row.integer(self.grid)?,
            resources,
            times: Some(times),
            values: Vec::new(),
        })
    }
}

fn time_columns(file: &CsvFile) -> Result<(usize, usize)> {
    Ok((file.require("Start_Timestamp")?, file.require("End_Timestamp")?))
}

fn times(row: Row<'_>, (start, end): (usize, usize)) -> Result<(u64, u64)> {
    match (row.integer(start)?, row.integer(end)?) {
        (started, ended) if started <= ended => Ok((started, ended)),
        _ => Err(row.cell_error(end, "which is before the start")),
    }
}

fn read_times(path: &Path) -> Result<HashMap<u64, (u64, u64)>> {
    let mut file = CsvFile::open(path, "Dispatch_Id")?;
    let (dispatch, columns) = (file.require("Dispatch_Id")?, time_columns(&file)?);
    let mut all = HashMap::default();
    while let Some(row) = file.next_row()? {
        all.insert(row.integer(dispatch)?, times(row, columns)?);
    }
    Ok(all)
}
