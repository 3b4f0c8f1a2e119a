//! The 64-bit id of one instance of a counter.
//!
//! Bits 63:48 are the counter. Dimension *d*, from 1 to 7, has the six bits from 6(*d* - 1) up.
//! Dimension 0 stands for all of bits 47:0.

use super::CounterError;

const COUNTER_SHIFT: u32 = 48;
const POSITION_BITS: u32 = 6;

/// A counter's number. Numbers follow the order of the definitions file, so store names instead.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CounterId(pub u16);

impl TryFrom<u64> for CounterId {
    type Error = CounterError;

    fn try_from(value: u64) -> Result<Self, CounterError> {
        let too_large = CounterError::OutOfRange { field: "a counter id", value, max: 0xFFFF };
        u16::try_from(value).map(Self).map_err(|_| too_large)
    }
}

/// A direction in which a counter is repeated. `as u8` gives the number that ROCm uses.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
#[non_exhaustive]
pub enum Dimension {
    /// Every dimension's bits as one value.
    None,
    /// The compute die, also called XCD.
    Xcc,
    /// The I/O die.
    Aid,
    /// The shader engine within a die.
    ShaderEngine,
    /// The device.
    Agent,
    /// The shader array within an engine.
    ShaderArray,
    /// The workgroup processor within an array.
    Wgp,
    /// The instance within the block.
    Instance,
}

impl Dimension {
    /// The dimensions that have a field of their own, by number from 1.
    pub const ALL: &[Self] = &[
        Self::Xcc,
        Self::Aid,
        Self::ShaderEngine,
        Self::Agent,
        Self::ShaderArray,
        Self::Wgp,
        Self::Instance,
    ];

    /// The name used in expressions, such as `DIMENSION_XCC`.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "DIMENSION_NONE",
            Self::Xcc => "DIMENSION_XCC",
            Self::Aid => "DIMENSION_AID",
            Self::ShaderEngine => "DIMENSION_SHADER_ENGINE",
            Self::Agent => "DIMENSION_AGENT",
            Self::ShaderArray => "DIMENSION_SHADER_ARRAY",
            Self::Wgp => "DIMENSION_WGP",
            Self::Instance => "DIMENSION_INSTANCE",
        }
    }

    /// The largest position that the dimension's field holds.
    pub fn max_position(self) -> u64 {
        (1 << if self == Self::None { COUNTER_SHIFT } else { POSITION_BITS }) - 1
    }

    fn shift(self) -> u32 {
        (self as u32).saturating_sub(1) * POSITION_BITS
    }
}

/// A counter and a position in each dimension.
///
/// ```
/// use rocsys_compute::counters::{CounterId, Dimension, InstanceId};
///
/// let id = InstanceId(0).with_counter(CounterId(123)).with_position(Dimension::Xcc, 5)?;
/// assert_eq!(id, InstanceId(0x007B_0000_0000_0005));
/// assert!(id.with_position(Dimension::Xcc, 64).is_err());
/// # Ok::<(), rocsys_compute::counters::CounterError>(())
/// ```
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InstanceId(pub u64);

impl InstanceId {
    /// The counter that this is an instance of.
    pub fn counter(self) -> CounterId {
        CounterId((self.0 >> COUNTER_SHIFT) as u16)
    }

    /// The same positions, of another counter.
    #[must_use]
    pub fn with_counter(self, counter: CounterId) -> Self {
        Self(self.position(Dimension::None) | u64::from(counter.0) << COUNTER_SHIFT)
    }

    /// The position in one dimension.
    pub fn position(self, dimension: Dimension) -> u64 {
        self.0 >> dimension.shift() & dimension.max_position()
    }

    /// This id with one position replaced and every other field left alone.
    pub fn with_position(self, dimension: Dimension, position: u64) -> Result<Self, CounterError> {
        let max = dimension.max_position();
        if position > max {
            return Err(CounterError::OutOfRange { field: dimension.name(), value: position, max });
        }
        Ok(Self(self.without(dimension).0 | position << dimension.shift()))
    }

    pub(super) fn without(self, dimension: Dimension) -> Self {
        Self(self.0 & !(dimension.max_position() << dimension.shift()))
    }
}

/// The reading of one counter instance, for one dispatch on one device.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Record {
    /// Which instance of which counter was read.
    pub id: InstanceId,
    /// The reading.
    pub value: f64,
}

impl Record {
    /// The counter that was read.
    pub fn counter(&self) -> CounterId {
        self.id.counter()
    }

    /// The instance's position in one dimension.
    pub fn position(&self, dimension: Dimension) -> u64 {
        self.id.position(dimension)
    }
}
