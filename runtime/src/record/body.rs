//! Makes the types of record bodies from the table in `kinds.rs`.

use super::Kind;

/// The program emitted the record, so dropping it is a loss. The rest are bookkeeping.
pub(super) const EVENT: u8 = 1 << 0;
/// The record matters only to its own thread, so it need not be ordered among other threads'.
pub(super) const THREAD_LOCAL: u8 = 1 << 1;

/// The fixed part of a record of one kind.
pub trait Body: Copy {
    const KIND: Kind;
    /// An array of the body's size.
    type Words: AsRef<[u64]> + IntoIterator<Item = u64>;

    fn words(self) -> Self::Words;

    /// Splits the body off the front of `bytes`; `None` if they are too short.
    fn read(bytes: &[u8]) -> Option<(Self, &[u8])>;
}

/// A type that can be a field of a body.
///
/// # Safety
/// It must have no padding, and any bits must be a valid value of it.
pub(super) unsafe trait Integers {}

// SAFETY: it is an integer.
unsafe impl Integers for u8 {}
// SAFETY: it is an integer.
unsafe impl Integers for u32 {}
// SAFETY: it is an integer.
unsafe impl Integers for u64 {}
// SAFETY: an array adds no padding to its items.
unsafe impl<T: Integers, const N: usize> Integers for [T; N] {}

pub(super) const fn size_of_field<T: Integers>() -> usize {
    size_of::<T>()
}

/// Declares [`Kind`], a [`Body`] of the same name for each kind, and `AnyBody`.
macro_rules! record_kinds {
    ($(
        $(#[$about:meta])*
        $name:ident $(: $($flag:ident)|+)? { $($(#[$note:meta])* $field:ident: $type:ty),* $(,)? }
    )*) => {
        /// Counts the kinds from 1, so that memory that was never written is no record.
        #[repr(u8)]
        enum Number { _None, $($name,)* }

        /// What a record says. The type of the same name is its body.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub enum Kind { $($name = Number::$name as u8,)* }

        impl Kind {
            #[inline(always)]
            pub(super) fn from_code(code: u8) -> Option<Self> {
                match code {
                    $(_ if code == Self::$name as u8 => Some(Self::$name),)*
                    _ => None,
                }
            }

            #[inline(always)]
            pub(super) fn flags(self) -> u8 {
                match self { $(Self::$name => 0 $($(| $flag)+)?,)* }
            }
        }

        /// The body of a record of any kind.
        #[derive(Clone, Copy, Debug)]
        pub enum AnyBody { $($name($name),)* }

        impl AnyBody {
            #[inline(always)]
            pub(super) fn read(kind: Kind, bytes: &[u8]) -> Option<(Self, &[u8])> {
                match kind {
                    $(Kind::$name => {
                        let (body, rest) = <$name as super::Body>::read(bytes)?;
                        Some((Self::$name(body), rest))
                    })*
                }
            }
        }

        $(
            $(#[$about])*
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
            #[repr(C)]
            pub struct $name { $($(#[$note])* pub $field: $type,)* }

            const _: () = {
                let fields_len = 0 $(+ super::body::size_of_field::<$type>())*;
                assert!(size_of::<$name>() == fields_len, "a body must have no padding");
                assert!(fields_len.is_multiple_of(8), "a body must be whole words");
            };

            impl super::Body for $name {
                const KIND: Kind = Kind::$name;
                type Words = [u64; size_of::<$name>() / 8];

                #[inline(always)]
                fn words(self) -> Self::Words {
                    // SAFETY: it is integers with no padding, and `transmute` checks the size.
                    unsafe { core::mem::transmute::<Self, Self::Words>(self) }
                }

                #[inline(always)]
                fn read(bytes: &[u8]) -> Option<(Self, &[u8])> {
                    let (body, rest) = bytes.split_at_checked(size_of::<Self>())?;
                    // SAFETY: the bytes are as long as the body, for which any bits are valid.
                    Some((unsafe { body.as_ptr().cast::<Self>().read_unaligned() }, rest))
                }
            }
        )*
    };
}

pub(super) use record_kinds;
