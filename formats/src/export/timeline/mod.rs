//! What the Perfetto and Chrome writers share: tracks and annotations, as rocprof-sys names them.

mod annotations;
mod system_ids;
mod tracks;

pub(crate) use annotations::{
    Annotation, Annotator, FIXED_KEYS, Key, TRUST_SLICE, trust_annotations,
};
pub(crate) use system_ids::SystemIds;
pub(crate) use tracks::{Track, Tracks};
