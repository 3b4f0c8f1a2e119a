//! The GPUs among a process's facts.

use rocsys_runtime::record::{HOST_AGENT, Record};
use rocsys_trace_schema::{Device, Process};

/// A device whose node is not known yet.
const NO_NODE: u32 = u32::MAX;

pub(super) fn device_at(facts: &mut Process, index: u32) -> &mut Device {
    let place =
        facts.devices.iter().position(|device| device.index == index).unwrap_or_else(|| {
            facts.devices.push(Device { index, node: NO_NODE, ..Device::default() });
            facts.devices.len() - 1
        });
    &mut facts.devices[place]
}

/// A node that the runtime did not describe gets the first index that has none.
pub(super) fn device_of_node(facts: &mut Process, node: u32) -> u32 {
    if let Some(device) = facts.devices.iter().find(|device| device.node == node) {
        return device.index;
    }
    let is_free = |index: &u32| facts.device(*index).is_none_or(|device| device.node == NO_NODE);
    let index = (0..).find(is_free).unwrap_or(0);
    device_at(facts, index).node = node;
    index
}

/// Takes the runtime's description of a GPU or of the host.
pub(super) fn describe(record: &Record<'_>, facts: &mut Process) -> Option<()> {
    let ([index, node], text) = record.words()?;
    if index == HOST_AGENT {
        facts.host_node = facts.host_node.min(node as u32);
        return Some(());
    }
    let device = device_at(facts, index as u32);
    device.node = node as u32;
    let fields = [&mut device.architecture, &mut device.product, &mut device.uuid];
    let text = String::from_utf8_lossy(text);
    fields.into_iter().zip(text.lines()).for_each(|(field, line)| *field = line.into());
    Some(())
}
