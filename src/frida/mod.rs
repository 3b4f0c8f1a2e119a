//! What probing a live process needs of the machine: a Python with Frida, and leave to attach.

mod driver;
pub mod yama;

pub use driver::{Driver, PATIENCE};
