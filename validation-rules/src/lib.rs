//! Checks databases and traces against rule files.
