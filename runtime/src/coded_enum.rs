//! Enums that travel through a ring as one byte.

/// Declares an enum that `as u8` encodes and `from_code` decodes.
macro_rules! coded_enum {
    ($(#[$about:meta])* pub enum $name:ident { $($(#[$note:meta])* $variant:ident),* $(,)? }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub enum $name { $($(#[$note])* $variant,)* }

        impl $name {
            #[inline(always)]
            pub fn from_code(code: u8) -> Option<Self> {
                match code {
                    $(_ if code == Self::$variant as u8 => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}
