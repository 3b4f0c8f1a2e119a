//! The event model, the recording format and the trace writers of rocsys.
