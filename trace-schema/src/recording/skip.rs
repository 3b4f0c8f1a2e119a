//! Passes over the parts of entries that a sink does not want. Each function gives what follows.

use super::{operation_tag, value_tag};
use crate::varint::Skipper;

#[inline(never)]
pub(super) fn args(bytes: &[u8], count: u64) -> Option<&[u8]> {
    let mut numbers = Skipper::new(bytes);
    for _ in 0..count {
        numbers.skip::<1>()?;
        match numbers.peek()? {
            value_tag::EXTENT => numbers.skip::<4>()?,
            _ => numbers.skip::<2>()?,
        }
    }
    bytes.get(numbers.passed()..)
}

/// From after its time.
#[inline(never)]
pub(super) fn gpu_work(bytes: &[u8]) -> Option<&[u8]> {
    let mut numbers = Skipper::new(bytes);
    numbers.skip::<7>()?;
    let has_launch = numbers.peek()? != 0;
    if has_launch {
        numbers.skip::<4>()?
    } else {
        numbers.skip::<1>()?
    }
    match numbers.peek()? {
        operation_tag::KERNEL | operation_tag::FILL => numbers.skip::<2>()?,
        operation_tag::SHAPED_KERNEL => numbers.skip::<9>()?,
        operation_tag::KERNEL_WITH_RESOURCES => {
            numbers.skip::<9>()?;
            numbers.skip::<4>()?
        }
        operation_tag::COPY => numbers.skip::<5>()?,
        _ => return None,
    }
    bytes.get(numbers.passed()..)
}
