//! The rank of a process that PyTorch's launchers started inside the run.

use super::{environment, writer};
use crate::record;

/// Call when the process first communicates, since its children have the same variables and are
/// not ranks.
pub(crate) fn announce_from_environment() -> Option<()> {
    let number = |name| str::from_utf8(environment::variable(name)?).ok()?.parse::<u32>().ok();
    let rank = number(c"RANK").filter(|_| number(c"WORLD_SIZE") > Some(1))?;
    writer::emit(record::Rank { rank: rank.into() }, &[]).then_some(())
}
