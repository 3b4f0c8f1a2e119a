//! The event model and the recording format of rocsys.
//!
//! The collector appends to a recording through a [`Recorder`]. Everything else opens it as a
//! [`Recording`], reads the facts in its [`Run`], and replays its events into a [`Sink`].
//!
//! This is the inside of the commands, and no interface for other programs. What lasts is the
//! file format, which `docs/recording.md` describes.
#![forbid(unsafe_code)]

mod arrows;
mod excerpt;
mod model;
pub mod python;
mod recent_calls;
mod recording;
pub mod redaction;
mod room;
mod run_directory;
pub mod sorter;
pub mod varint;

pub use arrows::{ArrowEnd, WithArrows};
pub use excerpt::{Census, Excerpt, Thinning};
pub use model::{
    CounterId, Nanos, ProcessId, ThreadId,
    event::{
        Direction, Ending, FILL_NAME, Frame, GpuWork, KernelResources, KernelShape, Operation,
        Reading, Sample, SampleClock, graph_name, graph_named,
    },
    event_type::{EventType, EventTypeId, Field, Roles, ValueType},
    histogram::Histogram,
    launch_costs::LaunchCosts,
    name::{Name, NameCache},
    run::{Counter, Device, Exit, Host, Origin, Process, Run, Thread, Totals, Unrecorded},
    sink::Sink,
    slice::{Arg, Description, Extent, Link, Slice, SliceId, Value},
    snapshot::{Reason, SlowRule, SlowSlice, SlowSubject, Snapshot},
    trust::{Incident, Survivor, ThrottledSite, Trust, UntracedProcess},
    wait::{Wait, WaitKind},
    whereabouts::{Call, CallPurpose, ThreadWhereabouts, Whereabouts},
    whole_run::{
        NameTotal, ProcessSteps, StepSource, StepTimes, Stretch, Sums, TimedStep, WholeRun,
        without_number,
    },
};
pub use recent_calls::RecentCalls;
pub use recording::{
    Details, Keep, Label, LastDefinition, OpenSliceFacts, Progress, Recorder, Recording,
    RecordingError, Selection, SnapshotPlan, StepProgress, Storage, Text, WriteFailure,
    parts_folder,
};
pub use room::Room;
pub use run_directory::RunDirectory;
