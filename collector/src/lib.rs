//! Drains traced processes into a recording.
