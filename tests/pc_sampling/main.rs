//! The PC sample parser and `rocsys-compute pc-samples`.

mod buffer;
mod command;
mod json;
mod multi_gpu;
mod parser;
mod plain_decoder;
