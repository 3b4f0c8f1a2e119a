//! The hosts, processes, threads and GPUs of a database, by the ids of their rows.

use super::{Fault, Tables, read_producer};
use crate::import::{rocprofv3::set_command, trace::Trace};
use foldhash::HashMap;
use rocsys_trace_schema::{Device, Host, ProcessId, ThreadId};
use std::collections::BTreeMap;

/// The variables in which launchers give the rank and the number of ranks, innermost first.
const RANK_VARIABLES: [[&str; 2]; 3] = [
    ["RANK", "WORLD_SIZE"],
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
    ["PMI_RANK", "PMI_SIZE"],
];

#[derive(Default)]
pub(super) struct Places {
    /// Whether rocsys wrote the database.
    pub is_ours: bool,
    pub processes: HashMap<i64, ProcessId>,
    pub threads: HashMap<i64, ThreadId>,
    /// The indexes of the agents that are GPUs.
    pub gpus: HashMap<i64, u32>,
}

impl Places {
    pub(super) fn read(tables: &Tables<'_>, trace: &mut Trace) -> Result<Self, Fault> {
        let mut hosts = BTreeMap::new();
        let query = "select id, hostname, machine_id, system_name, \"release\", version, hardware_name \
                     from <info_node>";
        tables.for_each(query, |row| {
            let [name, machine_id, system, release, version, hardware] =
                [1, 2, 3, 4, 5, 6].map(|column| row.text(column).into_owned());
            let host =
                Host { name, machine_id, system, release, version, hardware, ..Host::default() };
            hosts.insert(row.number(0), host);
            Ok(())
        })?;
        let first_host = match tables.position {
            0 => hosts.values().next().cloned().unwrap_or_default(),
            _ => trace.origin.host.clone(),
        };
        let mut places =
            Self { is_ours: read_producer(tables, first_host, trace)?, ..Self::default() };
        places.read_processes(tables, trace)?;
        let query = "select id, pid, type_index, absolute_index, name, product_name, extdata, nid \
                     from <info_agent> where type = 'GPU'";
        tables.for_each(query, |row| {
            let mut device = Device {
                index: row.number(2) as u32,
                node: row.number(3) as u32,
                architecture: row.text(4).into(),
                product: row.text(5).into(),
                uuid: row.json(6).get("rocsys_uuid").text().into(),
                ..Device::default()
            };
            // A recording has one host name, so the GPUs of other hosts are told apart by their UUIDs.
            let host = hosts.get(&row.number(7)).filter(|it| it.name != trace.origin.host.name);
            if let Some(host) = host.filter(|_| device.uuid.is_empty()) {
                device.uuid = format!("{}:{}", host.name, device.index);
            }
            places.gpus.insert(row.number(0), device.index);
            if let Some(process) = places.processes.get(&row.number(1)) {
                trace.places.processes[process.index()].devices.push(device);
            }
            Ok(())
        })?;
        Ok(places)
    }

    fn read_processes(&mut self, tables: &Tables<'_>, trace: &mut Trace) -> Result<(), Fault> {
        let mut keys = HashMap::default();
        tables.for_each(
            "select id, pid, ppid, command, environment, extdata from <info_process>",
            |row| {
                // Processes of different hosts can have one pid, which is the lower half of the key.
                let count = trace.places.processes.len() as i64;
                let key = count << 32 | i64::from(row.number(1) as u32);
                let id = trace.places.process(key)?;
                keys.insert(row.number(0), key);
                self.processes.insert(row.number(0), id);
                set_command(trace, id, row.text(3).split_whitespace().map(String::from).collect());
                let (environment, extra) = (row.json(4), row.json(5));
                let place = RANK_VARIABLES.iter().find_map(|[rank, count]| {
                    Some((environment.get(rank).unsigned()?, environment.get(count).unsigned()?))
                });
                let process = &mut trace.places.processes[id.index()];
                process.parent_pid = row.number(2) as u32;
                process.rank = extra.get("rank").unsigned().or(place.map(|(rank, _)| rank));
                if self.is_ours {
                    process.name = extra.get("name").text().into();
                }
                let origin = &mut trace.origin;
                if count == 0 {
                    (origin.rank, origin.rank_count) =
                        (process.rank, place.map(|(_, count)| count));
                    environment.for_each_member(|name, value| {
                        origin
                            .environment
                            .insert(String::from_utf8_lossy(name).into(), value.text().into());
                    });
                } else if process.rank != origin.rank {
                    origin.rank = None;
                }
                Ok(())
            },
        )?;
        tables.for_each("select id, pid, tid, name from <info_thread>", |row| {
            let Some(&process) = keys.get(&row.number(1)) else { return Ok(()) };
            let thread = trace.places.thread(process, row.number(2))?;
            let label = Some(row.text(3).into_owned()).filter(|name| !name.is_empty());
            trace.places.threads[thread.index()].label = label;
            self.threads.insert(row.number(0), thread);
            Ok(())
        })
    }
}
