//! How a message becomes bytes: a kind, a head of fixed fields, and a tail of free length.

/// The most that the fixed fields of one message may take.
pub const MAX_HEAD_BYTES: usize = 192;

/// The longest tail: room for the largest TLS record (RFC 8446, 5.2).
pub const MAX_TAIL_BYTES: usize = 17 * 1024;

/// The messages that travel in one direction of a channel. Declare one with [`protocol!`].
///
/// [`protocol!`]: crate::protocol!
pub trait Protocol: Sized {
    /// Writes the fields, and returns the kind and the number of bytes written.
    fn encode(&self, head: &mut [u8; MAX_HEAD_BYTES]) -> (u8, usize);

    /// Returns the message and the number of bytes that its fields took.
    fn decode(kind: u8, bytes: &[u8]) -> Option<(Self, usize)>;
}

/// Declares the messages of one direction of a channel, each with a kind number.
///
/// A field may have any type that is `Copy` and zerocopy's `IntoBytes + Immutable + TryFromBytes`,
/// so `bool` and `repr(u8)` enums are validated on arrival.
#[macro_export]
macro_rules! protocol {
    (
        $(#[$meta:meta])*
        $visibility:vis enum $name:ident {
            $(
                $(#[$variant_meta:meta])*
                $kind:literal => $variant:ident
                $({ $($(#[$field_meta:meta])* $field:ident: $type:ty),* $(,)? })?
            ),* $(,)?
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $visibility enum $name {
            $($(#[$variant_meta])* $variant $({ $($(#[$field_meta])* $field: $type),* })?),*
        }

        $(const _: () = assert!(0 $($(+ size_of::<$type>())*)? < $crate::MAX_HEAD_BYTES);)*

        #[allow(unused_mut, unused_variables)]
        impl $crate::Protocol for $name {
            #[inline]
            fn encode(&self, head: &mut [u8; $crate::MAX_HEAD_BYTES]) -> (u8, usize) {
                match *self {
                    $(Self::$variant $({ $($field),* })? => {
                        let mut at = 0;
                        $($($crate::field::write(&$field, head, &mut at);)*)?
                        ($kind, at)
                    })*
                }
            }

            #[inline]
            fn decode(kind: u8, bytes: &[u8]) -> Option<(Self, usize)> {
                match kind {
                    $($kind => {
                        let mut at = 0;
                        let message = Self::$variant
                            $({ $($field: $crate::field::read(bytes, &mut at)?),* })?;
                        Some((message, at))
                    })*
                    _ => None,
                }
            }
        }
    };
}

/// What [`protocol!`] expands to.
pub mod field {
    use zerocopy::{Immutable, IntoBytes, TryFromBytes};

    #[inline]
    pub fn write<T: IntoBytes + Immutable>(value: &T, head: &mut [u8], at: &mut usize) {
        head[*at..*at + size_of::<T>()].copy_from_slice(value.as_bytes());
        *at += size_of::<T>();
    }

    #[inline]
    pub fn read<T: TryFromBytes>(bytes: &[u8], at: &mut usize) -> Option<T> {
        let value = T::try_read_from_bytes(bytes.get(*at..*at + size_of::<T>())?).ok()?;
        *at += size_of::<T>();
        Some(value)
    }
}
