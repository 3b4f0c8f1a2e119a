//! Adds function and loop probes to x86-64 ELF files and live processes.
