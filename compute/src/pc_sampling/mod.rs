//! PC samples: which instruction of a kernel waits, and why.
//!
//! A GPU interrupts running waves or takes snapshots of them, and writes a 64-byte sample for each.
//! [`Parser`] turns buffers of them into [records](Record) that name the dispatch and the code
//! object, in memory that the caller supplies.
//!
//! ```
//! use rocsys_compute::pc_sampling::{Architecture, CodeObject, HostTrapRecord, Parser, Record};
//!
//! let slots: [[u64; 8]; 3] = [
//!     [6, 0, 64, 3, 0, 1, 0, 42],     // dispatch 42 is packet 3 of a queue of 64
//!     [5, 1, 1, 0, 0, 0, 0, 0],       // one sample follows
//!     [0x1010, 0, 0, 0, 0, 0, 0, 3],  // a wave of packet 3 is at address 0x1010
//! ];
//! let buffer: Vec<u8> = slots.as_flattened().iter().flat_map(|w| w.to_le_bytes()).collect();
//!
//! let parser = Parser::new();
//! parser.code_objects().insert(CodeObject { id: 7, base: 0x1000, size: 0x100 });
//! let mut records: Vec<HostTrapRecord> = Vec::new();
//! parser.parse(Architecture::Gfx9, &buffer, &mut records)?;
//!
//! let sample = records[0].sample().unwrap();
//! assert_eq!(sample.dispatch.id, 42);
//! assert_eq!((sample.location.code_object, sample.location.offset), (7, 0x10));
//! # Ok::<(), rocsys_compute::pc_sampling::ParseError>(())
//! ```

mod code_objects;
mod correlation;
mod decode;
mod hardware;
mod lanes;
mod lookup;
mod parser;
mod record;
mod vector;

pub use code_objects::{CodeObject, CodeObjectTable};
pub use correlation::{CorrelationMap, TrapId};
pub use decode::SLOT_BYTES;
pub use hardware::{
    Architecture, InstructionType, Method, StallReason, UnknownArchitecture, UnknownMethod,
};
pub use parser::{Fault, ParseError, Parser, Sink, Status, Summary};
pub use record::{Dispatch, HostTrapRecord, Location, Record, Sample, StochasticRecord, WaveState};
