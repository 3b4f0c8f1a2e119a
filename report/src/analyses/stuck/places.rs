//! Puts into words where a thread was.

use crate::text::base_name;
use crate::{analyses::quoted, names::shorten_names};
use rocsys_trace_schema::{
    CallPurpose, Frame, ThreadWhereabouts, Whereabouts,
    python::{self, Owner},
};

/// Outermost first.
pub(super) fn frames<'a>(
    process: &'a Whereabouts,
    thread: &'a ThreadWhereabouts,
) -> impl DoubleEndedIterator<Item = &'a Frame> + Clone {
    thread.stack.iter().filter_map(|&position| process.frames.get(position as usize))
}

/// Such as `solver.c:42 (exchange)` or `poll (libc.so.6)`.
pub(super) fn describe(frame: &Frame) -> String {
    let function = shorten_names(&[&frame.function], 60).concat();
    let mark = if frame.guessed { "?" } else { "" };
    match frame {
        _ if frame.is_python() => python::place(&frame.file, frame.line, &frame.function) + mark,
        Frame { line: 1.., .. } => {
            format!("{}:{} ({function}){mark}", base_name(&frame.file), frame.line)
        }
        _ if frame.function.starts_with(base_name(&frame.module)) => function + mark,
        _ => format!("{function} ({}){mark}", base_name(&frame.module)),
    }
}

/// The innermost frame of the user's Python, or else of the program's own file or source lines.
pub(super) fn own_place(process: &Whereabouts, thread: &ThreadWhereabouts) -> Option<String> {
    let stack = frames(process, thread);
    let owner = |frame: &&Frame| python::owner(&frame.file, &frame.function);
    let in_python =
        stack.clone().filter(|it| it.is_python()).max_by_key(|it| owner(it).max(Owner::Framework));
    let first = process.threads.first().and_then(|main| frames(process, main).next());
    let is_program = |module: &str| {
        base_name(module) == process.name
            || first.is_some_and(|it| it.function == "_start" && it.module == module)
    };
    let is_system = |path: &str| ["/usr/", "/lib", "/opt/"].iter().any(|it| path.starts_with(it));
    let is_own = |frame: &&Frame| {
        let is_own_file = is_program(&frame.module) || frame.line > 0 && !is_system(&frame.module);
        is_own_file && !frame.file.starts_with("/usr/") && frame.function != "_start"
    };
    in_python.or_else(|| stack.rev().find(is_own)).map(describe)
}

pub(super) fn outermost_library(
    process: &Whereabouts,
    thread: &ThreadWhereabouts,
) -> Option<String> {
    let starts_threads = |file: &str| {
        ["libc.", "libc-", "libpthread", "libstdc++", "["].iter().any(|it| file.starts_with(it))
    };
    frames(process, thread)
        .map(|it| base_name(&it.module))
        .find(|it| !starts_threads(it))
        .map(str::to_owned)
}

pub(super) fn state_words(state: &str) -> String {
    match state {
        "running" | "blocked" => state,
        "sleep" => "sleeping",
        "lock" => "waiting for a lock",
        "condition" => "waiting for another thread",
        "join" => "waiting for a thread to end",
        "child" => "waiting for a child process",
        "read" => "waiting to read",
        "write" => "waiting to write",
        "poll" => "waiting for input",
        "device" => "waiting for a device",
        "signal" => "stopped or waiting for a signal",
        _ => return format!("blocked ({state})"),
    }
    .to_owned()
}

/// Such as ``in `MPI_Recv` for a message from rank 0 with tag 7, at solver.c:42 (exchange)``.
pub(super) fn doing(process: &Whereabouts, thread: &ThreadWhereabouts) -> String {
    let mut text = match &thread.call {
        None => state_words(&thread.state),
        Some(call) if call.purpose == CallPurpose::Poll => {
            format!("polling {} in vain", quoted(&call.name))
        }
        Some(call) => format!("in {}", quoted(&call.name)),
    };
    if let Some(call) = &thread.call
        && let Some(peer) = call.peer
        && call.purpose != CallPurpose::Other
    {
        let sends = call.purpose == CallPurpose::Send;
        text += &format!(
            " {} rank {peer}",
            if sends { "with a message to" } else { "for a message from" }
        );
        if call.comm != Some(rocsys_trace_schema::Call::WORLD) {
            text += " of its communicator";
        }
        text.extend(call.tag.map(|tag| format!(" (tag {tag})")));
    }
    text.extend(own_place(process, thread).map(|place| format!(" at {place}")));
    text
}
