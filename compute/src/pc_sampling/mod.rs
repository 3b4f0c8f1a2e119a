//! PC samples: which instruction of a kernel waits, and why.
